import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from finer_core.errors import FinerError
from finer_core.text.decode import decode
from finer_core.text.labels import Labels
from finer_core.text.segments import find_sentences, find_words
from finer_core.text.spans import Span
from finer_core.text.windows import Windower, word_labels
from tests.serving.models import VOCABULARY

LABELS = Labels(("DRUG", "NAME"))
notes = st.lists(
    st.sampled_from(["word ", "abcdefghijk ", ". Stable", "\n\n", "-"]) | st.text(), max_size=90
).map("".join)


def pieces(window):
    return [VOCABULARY[token] for token in window.input_ids]


@given(notes)
def test_every_word_is_owned_once_by_a_window_that_fits(windower, text):
    windows = windower.split(text)
    assert [word for w in windows for word in w.words[w.keep].tolist()] == find_words(text)[1].tolist()
    for window in windows:
        assert len(window.input_ids) <= 32
        assert window.first_pieces[0] == 1
        assert (np.diff([*window.first_pieces, len(window.input_ids) - 1]) > 0).all()


@given(notes, st.integers(1, 40))
def test_how_far_it_reads_ahead_changes_no_window(windower, text, block):
    def described(windows):
        return [(w.input_ids.tolist(), w.first_pieces.tolist(), w.words.tolist(), w.keep) for w in windows]

    whole = list(windower.windows(text, block=len(text) + 1))
    assert described(windower.windows(text, block=block)) == described(whole)
    kept = np.cumsum([0, *(len(window.words[window.keep]) for window in whole)]).tolist()
    starts = [n for n, window in zip(kept, whole, strict=False) if window.keep.start == 0]
    assert set(find_sentences(text, find_words(text)[1])[:-1]) <= set(starts)


@given(notes, st.randoms(use_true_random=False))
def test_labels_for_training_decode_to_the_spans_they_came_from(windower, text, random):
    words, spans, start = find_words(text)[1].tolist(), [], 0
    while (stop := start + random.randint(1, 40)) <= len(words):
        spans.append(Span(words[start][0], words[stop - 1][1], random.choice(LABELS.types)))
        start = stop + random.randint(0, 3)
    windows = windower.split(text)
    logits = [np.eye(5, dtype=np.float32)[word_labels(window, spans, LABELS)] * 9 for window in windows]
    assert [Span(e.start, e.end, e.type) for e in decode(windows, logits, LABELS)] == spans


def test_kept_words_of_a_long_sentence_have_context_on_both_sides(windower):
    _, *middle, _ = windower.split("word " * 200)
    assert middle
    assert all(w.keep.start >= 5 and len(w.words) - w.keep.stop >= 5 for w in middle)


def test_tokenised_and_plain_text_give_the_same_ids(windower):
    assert pieces(*windower.split("p<0.05 (i.e. low)")) == pieces(
        *windower.split("p < 0 . 05 ( i . e . low )")
    )


def test_a_literal_control_token_is_ordinary_text(windower):
    (window,) = windower.split("a [SEP] [PAD] [CLS]")
    assert not {"[SEP]", "[PAD]", "[CLS]"} & set(pieces(window)[1:-1])


def test_a_tokenizers_own_truncation_and_padding_are_switched_off(tokenizer_json):
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=20)
    (window,) = Windower(tokenizer.to_str()).split("abcde")
    assert pieces(window) == ["[CLS]", "a", "##b", "##c", "##d", "##e", "[SEP]"]


def test_a_span_inside_a_word_widens_and_an_unknown_type_is_outside(windower):
    (window,) = windower.split("torvexin10mg for gout")
    spans = [Span(0, 8, "DRUG"), Span(8, 12, "NAME"), Span(17, 21, "DISEASE")]
    assert word_labels(window, spans, LABELS).tolist() == [1, 0, 0]


def test_a_damaged_tokenizer_is_refused():
    with pytest.raises(FinerError, match="not a tokenizer"):
        Windower("{}")
