import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer

from finer_core.text.segments import find_words
from finer_core.text.windows import Windower

KANA = ["[UNK]", "[CLS]", "[SEP]", "きのう", "##ミナセ", "##さん", "##は", "ミ", "は", "田", "中"]
notes = st.lists(
    st.sampled_from(["word ", "Vask14", ". Stable", "\n\n", "きのうミナセさんは", "ผู้ป่วย", "\\n", "\xad"])
    | st.text(),
    max_size=60,
).map("".join)


def _pairs():
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(["きのうミナセ word"] * 3, vocab_size=270, show_progress=False)
    return tokenizer


TOKENIZERS = {
    "pieces": BertWordPieceTokenizer({piece: n for n, piece in enumerate(KANA)}, lowercase=False),
    "bytes": _pairs(),
}


@pytest.fixture(scope="module", params=TOKENIZERS)
def context(request):
    return Windower(TOKENIZERS[request.param].to_str(), layout="context", max_tokens=32)


def words(text, tokenizer="pieces"):
    windows = Windower(TOKENIZERS[tokenizer].to_str(), layout="context").split(text)
    return [text[start:end] for window in windows for start, end in window.words[window.keep].tolist()]


@given(notes)
def test_every_visible_character_is_owned_once_by_a_window_that_fits(context, text):
    windows = context.split(text)
    owned = [n for window in windows for span in window.words[window.keep].tolist() for n in range(*span)]
    visible = {n for span in find_words(text)[1].tolist() for n in range(*span)}
    assert owned == sorted(set(owned))
    assert {text[n] for n in visible ^ set(owned)} <= set("\xad\u200c\u200d")
    for window in windows:
        assert len(window.input_ids) <= 32
        assert (np.diff([*window.first_pieces, len(window.input_ids)]) > 0).all()


@given(notes, st.integers(1, 40))
def test_how_far_it_reads_ahead_changes_no_window(context, text, block):
    def described(windows):
        return [(w.input_ids.tolist(), w.first_pieces.tolist(), w.words.tolist(), w.keep) for w in windows]

    assert described(context.windows(text, block=block)) == described(context.windows(text, block=10**6))


@pytest.mark.parametrize("gap", ["\n", "\n\n", "\r\r\n", "\n\n\n   "])
def test_no_line_break_changes_what_the_model_reads(context, gap):
    text = "Seen by Sgt. Price at the bedside: rest. " * 9
    ids = [[w.input_ids.tolist() for w in context.split(note)] for note in (text, text.replace(" ", gap))]
    assert ids[0] == ids[1]


def test_every_word_has_context_on_both_sides_whatever_ends_its_sentence(tokenizer_json):
    _, *middle, _ = Windower(tokenizer_json, layout="context").split("Stable.\n\n" * 300)
    assert middle
    assert all(w.keep.start >= 15 and len(w.words) - w.keep.stop >= 15 for w in middle)


@pytest.mark.parametrize(
    "marked",
    ["2022|Helen", "3|Él", "Vask|14", "RN|Helen", "Vask|Ward", "12|ZOLLER", "by|\\n|Helen", "Vask|さ|ん"],
)
def test_a_lost_space_still_ends_a_word(marked):
    assert words(marked.replace("|", "")) == marked.split("|")


@pytest.mark.parametrize(
    "word", ["p53", "10mg", "IgG", "HER2", "CD34", "MacDonald", "ACEs", "Zoe\u0308", "zel\xadvamol"]
)
def test_codes_and_names_stay_whole(word):
    assert words(word) == [word]


def test_a_backslash_takes_no_initial_where_line_breaks_are_real():
    assert words("HOSP\\rsmith\nby\\nHelen") == ["HOSP", "\\", "rsmith", "by", "\\n", "Helen"]
    assert words("by\\nhelen\n") == ["by", "\\n", "helen"]


def test_a_script_without_spaces_is_cut_where_its_tokenizer_cuts_it():
    assert words("きのうミナセさんは田中") == ["きのう", "ミナセ", "さん", "は", "田", "中"]
    assert words("はヌミ") == ["は", "ヌ", "ミ"]
    assert words("ผู้ป่วย", "bytes") == ["ผู้", "ป่", "ว", "ย"]
