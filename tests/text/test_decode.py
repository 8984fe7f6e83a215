from itertools import product

import numpy as np
import pytest

from finer_core.text.decode import Decoder, decode
from finer_core.text.labels import Labels

LABELS = Labels(("A", "B"))  # O, B-A, I-A, B-B, I-B


def spans(windower, probabilities, text=None, **options):
    """Each word is one letter, so a span's offsets halve to word numbers."""
    windows = windower.split(text or "x " * len(probabilities))
    logits = np.log(np.array(probabilities, np.float32) + 1e-9)
    parts = np.split(logits, np.cumsum([len(window.words) for window in windows])[:-1])
    return [(e.start // 2, (e.end + 1) // 2, e.type) for e in decode(windows, parts, LABELS, **options)]


def valid(path):
    return all(
        row in (0, 1, 3) or before in (row, row - 1) for before, row in zip((0, *path), path, strict=False)
    )


@pytest.mark.parametrize("doubt", [1, 0.3])
def test_the_path_is_the_likeliest_valid_one(windower, doubt):
    rng = np.random.default_rng(0)
    paths = np.array([path for path in product(range(5), repeat=5) if valid(path)])
    for _ in range(200):
        probabilities = rng.dirichlet(np.full(5, doubt), 5)
        best = paths[probabilities[np.arange(5), paths].prod(axis=1).argmax()]
        assert spans(windower, probabilities) == spans(windower, np.eye(5)[best])


@pytest.mark.parametrize("inside_begins", [False, True])
@pytest.mark.parametrize("inside", [0, 5], ids=["short entities", "long entities"])
def test_feeding_a_few_windows_at_a_time_changes_no_entity(windower, inside_begins, inside):
    windows, rng = windower.split("x x。x。" * 100), np.random.default_rng(0)
    logits = [np.float32(rng.normal([0, 0, inside, 0, 0], 3, (len(w.words), 5))) for w in windows]
    whole = decode(windows, logits, LABELS, inside_begins=inside_begins)
    for size in (1, 2, 7):
        decoder, found = Decoder(LABELS, inside_begins=inside_begins), []
        for n in range(0, len(windows), size):
            found += decoder.feed(windows[n : n + size], logits[n : n + size], last=False)
        assert [*found, *decoder.feed([], [], last=True)] == whole
    assert len(whole) > 20


def test_two_neighbours_each_tagged_b_are_two_entities(windower):
    assert spans(windower, np.eye(5)[[1, 1, 2, 0]]) == [(0, 1, "A"), (1, 3, "A")]


def test_a_repair_at_a_windows_end_is_carried_into_the_next(windower):
    probabilities = [[0.3, 0.1, 0.6, 0, 0], [0.1, 0, 0.7, 0.2, 0]]
    assert spans(windower, probabilities, "x\n\nx") == [(1, 2, "B")]


def test_a_folded_types_mass_counts_as_outside(windower):
    probabilities = [[0.25, 0.4, 0, 0.35, 0], [0, 0, 0, 1, 0]]
    assert spans(windower, probabilities) == [(0, 1, "A"), (1, 2, "B")]
    assert spans(windower, probabilities, folded=frozenset("B")) == []


def test_io_tags_open_entities_only_when_allowed(windower):
    probabilities = np.eye(5)[[0, 2, 2, 4]] * 0.99 + [0.01, 0, 0, 0, 0]
    assert spans(windower, probabilities) == []
    assert spans(windower, probabilities, inside_begins=True) == [(1, 3, "A"), (3, 4, "B")]


def test_a_near_tie_does_not_split_an_entity_between_types(windower):
    assert spans(windower, [[0, 0.4, 0, 0.6, 0], [0, 0, 1, 0, 0]], inside_begins=True) == [(0, 2, "A")]


def test_the_score_is_the_types_mean_probability(windower):
    logits = np.log(np.array([[0.1, 0.8, 0.1, 1e-9, 1e-9], [0.3, 0.1, 0.6, 1e-9, 1e-9]], np.float32))
    (entity,) = decode(windower.split("x x"), [logits], LABELS)
    assert entity.score == pytest.approx(0.8)


def test_a_head_with_no_type_finds_nothing(windower):
    assert decode(windower.split("x x"), [np.zeros((2, 1), np.float32)], Labels(())) == []
