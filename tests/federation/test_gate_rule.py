import math
from fractions import Fraction

import pytest

from finer_core.errors import FinerError, MemoryShortage
from finer_core.federation.gate import Bar, GateRules, judge, raise_bars, sample_others
from finer_core.federation.pairing import sign_test
from finer_core.text.scoring import Counts
from finer_core.text.spans import Document, Span


def note(mentions, *, covers=None, repeated=False):
    """Words of ten characters: so many mentions of each type, and as many unmarked words again."""
    types = [name for name, count in mentions.items() for _ in range(count)]
    text = "".join(f"{0 if repeated else n:09} " for n in range(2 * len(types)))
    spans = tuple(Span(10 * n, 10 * n + 9, name) for n, name in enumerate(types))
    return Document("", text, spans, frozenset(mentions if covers is None else covers))


def finds(*, wrong=0, **shares):
    """A model that finds, of each type, the mentions between two shares, and so many wrong spans."""

    def found(note):
        spans = [Span(len(note.text) - 10 * n - 10, len(note.text) - 10 * n - 1, "A") for n in range(wrong)]
        for name, share in shares.items():
            own = [span for span in note.spans if span.type == name]
            first, last = share if isinstance(share, tuple) else (0, share)
            spans += own[round(first * len(own)) : round(last * len(own))]
        return spans

    return found


class Site:
    def __init__(self, holdout, others=(), **models):
        self.sides, self.models, self.asked = {"holdout": holdout, "others": others}, models, set()

    def notes(self, side):
        return self.sides[side]

    def found(self, release, side):
        self.asked.add(side)
        if release not in self.models:
            raise FinerError("pruned")
        return [self.models[release](note) for note in self.sides[side]]

    def judged(self, types="A", *, bars=None, counts=None, **rules):
        bars = {name: Bar("old", counts or Counts()) for name in (types if bars is None else bars)}
        judgement = judge("new", list(types), bars, self, GateRules(**rules))
        return {check.type: check.status for check in judgement.checks} | {"all": judgement.overall.status}


@pytest.mark.parametrize(("worse", "better"), [(0, 0), (6, 0), (8, 2), (3, 9), (560, 440)])
def test_the_sign_test_is_the_exact_binomial_tail(worse, better):
    tosses = worse + better
    exact = Fraction(sum(math.comb(tosses, heads) for heads in range(worse, tosses + 1)), 2**tosses)
    assert sign_test(worse, better) == pytest.approx(float(exact))


@pytest.mark.parametrize(
    ("mentions", "new", "old", "status"),
    [
        pytest.param(6, finds(), finds(A=1), "failed", id="six mentions of one note are all lost"),
        pytest.param(5, finds(A=0.2), finds(A=1), "unverified", id="four may be chance"),
        pytest.param(19, finds(A=1), finds(A=1), "unverified", id="too few to verify"),
        pytest.param(1000, finds(A=0.86), finds(A=0.9), "passed", id="within the tolerance"),
        pytest.param(1000, finds(A=0.84), finds(A=0.9), "failed", id="beyond the tolerance"),
        pytest.param(1000, finds(A=0.9, wrong=500), finds(A=0.9), "failed", id="F1 alone falls"),
        pytest.param(50, finds(A=0.48), finds(A=0.6), "failed", id="six lost, none gained"),
        pytest.param(50, finds(A=(0.3, 0.78)), finds(A=0.6), "passed", id="the same counts, by turnover"),
    ],
)
def test_the_hold_out_decides_by_the_mentions_on_which_two_models_differ(mentions, new, old, status):
    assert Site([note({"A": mentions})], new=new, old=old).judged()["A"] == status


def test_a_phrase_that_a_note_repeats_counts_once():
    holdout = [note({"A": 40}, repeated=True)]
    assert Site(holdout, new=finds(A=0.75), old=finds(A=1)).judged()["A"] == "passed"


def test_losses_too_small_for_any_type_fail_all_types_together():
    new, old = (finds(**dict.fromkeys("ABCD", share)) for share in (0.4, 1))
    statuses = Site([note(dict.fromkeys("ABCD", 5))], new=new, old=old).judged("ABCD")
    assert statuses == dict.fromkeys("ABCD", "unverified") | {"all": "failed"}


@pytest.mark.parametrize("covers", ["AB", "B"], ids=["annotated", "only as the bar finds it"])
@pytest.mark.parametrize(("share", "status"), [(0.4, "failed"), (0.7, "passed")])
def test_with_no_hold_out_the_other_notes_refuse_a_ruined_type(covers, share, status):
    others = [note({"A": 30, "B": 300}, covers=covers)]
    statuses = Site([], others, new=finds(A=share, B=1), old=finds(A=1, B=1)).judged("AB")
    assert statuses == {"A": status, "B": "passed", "all": "passed"}


def test_the_other_notes_are_not_tagged_when_the_hold_out_can_tell():
    site = Site([note({"A": 30})], [note({"A": 30})], new=finds(A=1), old=finds(A=1))
    assert (site.judged(), site.asked) == ({"A": "passed", "all": "passed"}, {"holdout"})


@pytest.mark.parametrize(
    ("others", "new", "status"),
    [
        pytest.param([note({"A": 2})], finds(), "failed", id="no entity"),
        pytest.param([note({"A": 2}, covers="B")], finds(), "failed", id="none of a type not annotated here"),
        pytest.param([note({"A": 500})], finds(A=0.02, wrong=400), "failed", id="a few right by chance"),
        pytest.param([note({"A": 30})], finds(A=0.3), "passed", id="a weak start"),
        pytest.param([], finds(), "unverified", id="a site with no notes"),
    ],
)
def test_a_first_model_must_find_something(others, new, status):
    assert Site([], others, new=new).judged(bars="")["all"] == status


def test_a_new_type_that_is_never_found_is_unverified_and_a_missing_one_fails():
    site = Site([note({"A": 30, "B": 30, "C": 1})], new=finds(A=1), old=finds(A=1))
    assert site.judged("AB", bars="A") == {"A": "passed", "B": "unverified", "all": "passed"}
    assert site.judged("A", bars="AC")["C"] == "failed"


@pytest.mark.parametrize(("share", "status"), [(0.5, "failed"), (0.85, "passed")])
def test_a_bar_that_is_gone_is_held_to_by_its_counts(share, status):
    assert Site([note({"A": 60})], new=finds(A=share)).judged(counts=Counts(45, 45, 50))["A"] == status


def test_a_bar_that_does_not_fit_in_memory_for_now_is_not_taken_for_gone():
    def old(_):
        raise MemoryShortage("out of memory")

    with pytest.raises(MemoryShortage):
        Site([note({"A": 60})], new=finds(A=1), old=old).judged()


def test_a_tolerance_of_100_refuses_nothing():
    site = Site([note({"A": 100})], new=finds(), old=finds(A=1))
    assert site.judged(tolerance=100) == {"A": "unverified", "all": "unverified"}


@pytest.mark.parametrize(("share", "against"), [(0.3, False), (0.05, True)])
def test_a_type_that_is_not_annotated_here_speaks_against_a_model_only_if_it_is_all_but_gone(share, against):
    site = Site([], [note({"A": 100}, covers="B")], new=finds(A=share), old=finds(A=1))
    (check,) = judge("new", "A", {"A": Bar("old", Counts())}, site, GateRules()).checks
    assert (check.status, check.speaks_against) == ("failed", against)


def test_a_model_that_keeps_none_of_a_few_mentions_is_refused():
    assert Site([note({"A": 3})], new=finds(wrong=1), old=finds(A=1)).judged()["all"] == "failed"


@pytest.mark.parametrize("covers", ["A", "B"])
def test_small_falls_do_not_lower_the_bar_of_a_site_with_no_hold_out(covers):
    shares = {"1": 1, "2": 0.7, "3": 0.45}
    site, bars, statuses = (
        Site([], [note({"A": 100}, covers=covers)], **{n: finds(A=s) for n, s in shares.items()}),
        {},
        [],
    )
    for name in shares:
        checks = judge(name, "A", bars, site, GateRules()).checks
        bars = raise_bars(bars, name, "A", checks)
        statuses.append(checks[0].status)
    assert statuses == ["passed" if covers == "A" else "unverified", "passed", "failed"]


def test_the_sample_of_other_notes_is_bounded_and_has_every_coverage():
    notes = [note({"A": 100}) for _ in range(1000)] + [rare := note({"B": 100})]
    sample = sample_others(notes)
    assert rare in sample and 50 < len(sample) < 100
