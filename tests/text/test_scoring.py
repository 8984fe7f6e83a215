import pytest

from finer_core.text.scoring import Counts, missed, score
from finer_core.text.spans import Document, Span

GOLD = (Span(0, 2, "A"), Span(3, 5, "A"), Span(6, 8, "B"))
NOTE = Document("n", "aa aa bb cc", GOLD, frozenset("ABD"))
FOUND = [Span(0, 2, "A"), Span(3, 4, "A"), Span(6, 8, "A"), Span(9, 11, "C")]


def test_only_exact_spans_of_covered_types_count():
    scores = score([(NOTE, FOUND)])
    assert scores.per_type == {"A": Counts(1, 3, 2), "B": Counts(0, 0, 1), "D": Counts()}
    assert (scores.per_type["A"].precision, scores.per_type["A"].recall) == pytest.approx((100 / 3, 50))
    assert (scores.micro_f1, scores.macro_f1, scores.only("A").micro_f1) == pytest.approx((100 / 3, 20, 40))


def test_mistakes_are_listed():
    assert missed(NOTE, FOUND) == list(GOLD[1:])


def test_nothing_scores_zero():
    assert (score([]).micro_f1, score([]).macro_f1) == (0, 0)
