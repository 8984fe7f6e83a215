import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from finer_core.text import pieces
from finer_core.text.segments import WORD, context_word

PARTS = [*" \n\r\t\xa0\0\xad\u0301.-1", "  ", "word", "RNHelen", "2022", "\\n", "urse", "é", "🙂", "x" * 30]


@pytest.fixture(scope="module")
def reader(tokenizer_json):
    return pieces.PieceReader(Tokenizer.from_str(tokenizer_json), 8)


@given(st.lists(st.sampled_from(PARTS), max_size=60).map("".join), st.integers(1, 200))
def test_reading_by_chunks_finds_the_words_of_the_whole_text(reader, text, size):
    for pattern in (WORD, context_word(text)):
        blocks = list(reader.blocks(text, pattern, size))
        words = [tuple(word) for block in blocks for word in block.words.tolist()]
        assert words == [match.span() for match in pattern.finditer(text)]
        assert sum((block.tokens & 1).sum() for block in blocks) == len(words)
        assert [block.last for block in blocks] == [block is blocks[-1] for block in blocks]


def test_it_remembers_only_so_many_chunks_and_no_long_one(tokenizer_json, monkeypatch):
    monkeypatch.setattr(pieces, "_CACHED", 10)
    reader = pieces.PieceReader(Tokenizer.from_str(tokenizer_json), 8)
    (block,) = reader.blocks(" ".join([*map(str, range(25)), "x" * 100]), WORD, 1000)
    assert len(block.words) == 26
    assert list(reader._chunks[WORD]) == ["20", "21", "22", "23", "24"]
