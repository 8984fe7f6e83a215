from itertools import count

from finer_core.federation.sampling import count_words, round_notes
from finer_core.text.spans import Document, Span


def notes(number, mentioning=None, covers=("OLD", "RARE")):
    spans = (Span(0, 4, mentioning),) if mentioning else ()
    return [Document(str(n), "word " * 10, spans, frozenset(covers)) for n in range(number)]


def mentioning(chosen, name):
    return sum(span.type == name for note in chosen for span in note.spans)


def test_a_long_history_is_cut_to_the_bound_with_new_and_rare_types_first():
    history = [*notes(2000, "OLD"), *notes(2000), *notes(4, "RARE"), *notes(20, "NEW", covers=["NEW"])]
    rounds = [round_notes(history, (), taught={"OLD", "RARE"}, max_words=1000, seed=seed) for seed in (0, 1)]
    for chosen in rounds:
        assert count_words(chosen) == 1000 and len(set(map(id, chosen))) == 100
        assert (mentioning(chosen, "NEW"), mentioning(chosen, "RARE")) == (20, 4)
        assert sum(not note.spans for note in chosen) > 10
    assert len(set(map(id, rounds[0])) & set(map(id, rounds[1]))) < 40


def test_notes_within_the_bound_are_all_read_in_their_order():
    history = notes(100, "OLD")
    for bound in (0, 1000):
        assert round_notes(history, (), taught=(), max_words=bound, seed=0) == history


def test_unannotated_words_match_those_of_new_types_and_no_more_are_read():
    read = count()
    endless = (notes(1, covers=())[0] for _ in read)
    annotated = [*notes(50, "OLD"), *notes(7, "NEW", covers=["NEW"])]

    chosen = round_notes(annotated, endless, taught={"OLD", "RARE"}, max_words=0, seed=0)
    assert sum(not note.types for note in chosen) == next(read) == 7
    for taught in ((), {"OLD", "RARE", "NEW"}):
        assert round_notes(annotated, endless, taught=taught, max_words=0, seed=0) == annotated
