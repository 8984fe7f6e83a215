from itertools import pairwise

import pytest

from finer_core.text.segments import find_sentences, find_words


def sentences(text):
    _, words = find_words(text)
    return [
        text[words[first, 0] : words[last - 1, 1]] for first, last in pairwise(find_sentences(text, words))
    ]


@pytest.mark.parametrize("gap", ["\f", "\0", "\x85", "\u200b", "\u2005", "\xa0", "\ufeff", "\ud800"])
def test_an_invisible_character_separates_words(gap):
    assert find_words(f"Oriel{gap}Vask")[0] == ["Oriel", "Vask"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Zoe\u0301 Quorn", ["Zoe\u0301", "Quorn"]),
        ("Co-Zelvamol 2.5mg/5mL", ["Co", "-", "Zelvamol", "2", ".", "5mg", "/", "5mL"]),
        ("🙂Oriel", ["🙂", "Oriel"]),
        ("zelva\xadmol", ["zelva\xadmol"]),
        ("王伟ok", ["王", "伟", "ok"]),
    ],
)
def test_words_keep_their_accents_and_split_at_punctuation(text, words):
    assert find_words(text)[0] == words


@pytest.mark.parametrize(
    "parts",
    [
        ["Seen today.", " ", "No fever!", " ", '"Why?"', " ", "Unknown"],
        ["Seen by Dr. Vask and Mrs.\nQuorn of St. Anne, with J. R. Okafor."],
        ["Seen by Oriel\nVask on the\r\nward."],
        ["Name: Oriel Vask", "\r\n", "Date of birth: 1.2.1990", "\r", "MRN: 4471"],
        ["History", "\n \n", "none"],
        ["Plan", "\n", "- rest", "\n", "2) fluids"],
        ["P < 0 . 05 , i . e . in E . coli with vitamin D .", "\n", "p53 was not ."],
        ["发热。", "", "咳嗽"],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(parts):
    assert sentences("".join(parts)) == parts[::2]


@pytest.mark.parametrize("unit", [" ", "\n", ".", '."', "\n ", "Aa ", "a\u200d", "\u0301", ". ", "\nA"])
def test_a_long_run_of_anything_is_segmented_without_backtracking(unit):
    text = "a." + unit * 200_000  # quadratic work would outlast the test's time limit
    _, words = find_words(text)
    assert find_sentences(text, words)[-1] == len(words)
