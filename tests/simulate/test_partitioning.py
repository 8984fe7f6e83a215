from collections import Counter

import pytest

from finer.simulate.partitioning import partition, sentences, task_types
from finer.simulate.results import score_step
from finer.simulate.scenario import Scenario
from finer_core.errors import FinerError
from finer_core.text.spans import Document, Entity, Span
from tests.learning.tiny import NAMES, notes

POOL = notes(200)


def dealt(documents=POOL, **settings):
    scenario = Scenario(**{"first": 2, "step": 2} | settings)
    return partition(documents, task_types(scenario, NAMES), scenario)


def ids(stage):
    return [document.id for held in stage.holdings.values() for document in held]


def test_types_go_alphabetically_and_the_last_task_takes_what_is_left():
    assert task_types(Scenario(first=1, step=2), "dcab") == [("a",), ("b", "c"), ("d",)]


def test_slices_are_disjoint_sized_by_their_types_and_annotated_for_them_alone():
    stages = dealt(step=1, sites=1)
    assert [len(ids(stage)) for stage in stages] == [100, 50, 50]
    assert len({name for stage in stages for name in ids(stage)}) == 200
    for stage in stages:
        (held,) = stage.holdings.values()
        assert {document.types for document in held} == {frozenset(stage.types)}
        assert {span.type for document in held for span in document.spans} == set(stage.types)


def test_a_sentence_goes_to_the_task_of_its_rarest_type():
    rare = [d for d in notes(40, seed=1, mentioning=("AGE", "SIGN")) if len({s.type for s in d.spans}) == 2]
    stages = dealt([*notes(150, mentioning=("AGE",)), *rare[:5]], sites=1)
    assert {document.id for document in rare[:5]} <= set(ids(stages[1]))


def test_sites_join_with_each_task_and_annotate_half_of_its_types():
    first, second = dealt()
    assert [len(held) for held in first.holdings.values()] == [60] * 10
    assert {held[0].types for held in first.holdings.values()} == {frozenset({"AGE", "CITY"})}
    assert Counter(name for held in second.holdings.values() for name in held[0].types) == {
        "DRUG": 7,
        "SIGN": 7,
    }
    assert {len(held) for held in dealt(step=1)[1].holdings.values()} == {15}


def test_partial_first_changes_only_the_first_tasks_coverage():
    whole, partial = dealt(), dealt(partial_first=True)
    assert {len(held[0].types) for held in partial[0].holdings.values()} == {1}
    assert (ids(partial[0]), partial[1]) == (ids(whole[0]), whole[1])


@pytest.mark.parametrize("seed", range(5))
def test_every_type_has_a_site_however_little_each_covers(seed):
    (stage,) = dealt(first=4, sites=3, coverage=0.1, partial_first=True, seed=seed)
    assert set().union(*(held[0].types for held in stage.holdings.values())) == set(NAMES)


def test_disjoint_holdings_share_no_sentence():
    stage = dealt(holding="disjoint", slicing="random")[0]
    assert len(ids(stage)) == len(set(ids(stage))) == 100


def test_slicing_by_mentions_gives_a_task_every_sentence_with_its_type():
    stage = dealt(first=1, step=1, sites=1, slicing="mentions")[2]
    assert set(ids(stage)) == {d.id for d in POOL if any(span.type == "DRUG" for span in d.spans)}


def test_a_corpus_too_small_for_its_tasks_is_refused():
    with pytest.raises(FinerError, match="too small"):
        dealt(POOL[:2], first=1, step=1)


def test_notes_are_cut_into_sentences_but_never_through_a_span():
    text = "Seen today. Lives at Elm Road. Flat 2 now.\nGave zelvamol."
    spans = (Span(21, 37, "PLACE"), Span(48, 56, "DRUG"))
    parts = list(sentences(Document("a", text, spans, frozenset({"PLACE", "DRUG"}))))
    assert "".join(part.text for part in parts) == text
    marked = [[part.text[span.start : span.end] for span in part.spans] for part in parts]
    assert marked == [[], ["Elm Road. Flat 2"], ["zelvamol"]]


def test_a_step_scores_the_types_seen_so_far_and_counts_their_confusions():
    spans = (Span(0, 1, "A"), Span(2, 3, "A"), Span(4, 5, "B"), Span(6, 7, "LATER"))
    found = [Entity(0, 1, "A", 1), Entity(2, 3, "B", 1), Entity(6, 7, "B", 1)]
    step = score_step(
        [Document("", "a a b c", spans, frozenset({"A", "B", "LATER"}))], [found], [("A",), ("B",)]
    )
    assert step.confusion == {"A": {"A": 1, "B": 1}, "B": {"": 1}, "": {"B": 1}}
    assert (step.micro_f1, step.macro_f1, step.first_task_micro_f1) == (33.33, 33.33, 66.67)
