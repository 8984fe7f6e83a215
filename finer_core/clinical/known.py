"""Finds a patient's known names and numbers in a note, in any case, order of names and spacing."""

import re
from collections.abc import Iterable, Iterator, Sequence

from finer_core.clinical.dates import spellings
from finer_core.clinical.findings import Find, Source
from finer_core.clinical.identifiers import TITLES
from finer_core.clinical.phrases import Tokens
from finer_core.limits import LABEL_CHARACTERS
from finer_core.text.spans import Known

MAX_KNOWN, _MOST_CHARACTERS = 256, 200
_SEPARATOR = 4  # characters that may lie between two parts of a value
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe"})  # Unicode takes none apart
_NO_NAMES = frozenset(title.lower() for title in (*TITLES, "MD", "RN", "Jr", "Sr", "the", "and"))


def known_fault(known: Sequence[Known]) -> str:
    """Say what is wrong with a note's known values, and the remedy. Empty if nothing is."""
    if len(known) > MAX_KNOWN or any(len(each.text) > _MOST_CHARACTERS for each in known):
        return f"`known` takes at most {MAX_KNOWN} values of {_MOST_CHARACTERS} characters. Send less."
    if not all(0 < len(each.type) <= LABEL_CHARACTERS and each.type.isprintable() for each in known):
        return "each of `known` needs a type, such as NAME. Give it one."
    return ""


def find_known(tokens: Tokens, known: Iterable[tuple[Known, bool]]) -> Iterator[Find]:
    """Yield each place where a value stands. Of one that is marked as a name, each word counts by itself."""
    whole, words, initials = dict[str, str](), dict[str, str](), set[str]()
    forms = ((type, form, is_name) for (type, text), is_name in known for form in _forms(text, is_name))
    for type, text, is_name in forms:
        parts = _letters_and_digits(text)
        whole["".join(parts)] = type
        if is_name:
            whole["".join(reversed(parts))] = type
            named = [
                *parts,
                *(
                    "".join(_letters_and_digits(word))
                    for word in (*text.split(), *text.replace("-", " ").split())
                ),
            ]
            words |= {
                word: type for word in named if word not in _NO_NAMES and (len(word) > 1 or word > "\u2e7f")
            }
            initials.update(word[0] for word in parts)
        elif len(bare := "".join(parts).lstrip("0")) >= 4:
            whole[bare] = type
    whole = {value: type for value, type in whole.items() if value not in words}
    found = [*_occurrences(tokens, whole, spaced=True), *_occurrences(tokens, words, spaced=False)]
    # "He" and "An" are names too, so a word of two letters needs its capital.
    found = [(a, b, type) for a, b, type in found if len(w := tokens.written(a, b)) > 2 or not w.islower()]
    return _joined(tokens, found, initials, "known")


def _forms(text: str, is_name: bool) -> list[str]:
    """Return a value as a record system has it, and as people shorten or respell it in notes."""
    if is_name:
        return [text, plain := text.lower().translate(_STROKED), plain.translate(_UMLAUTS)]
    if dates := spellings(text):
        return dates
    if street := re.match(r"\s*\d+\w? [^\W\d]{3,}", text):  # an address
        return [text, street[0], *(part for part in text.split(",") if len(part.strip()) > 3)]
    digits = re.sub(r"\D", "", text)
    dialled = [digits[-10:], digits[-7:]] if len(digits) >= 10 else []
    return [text, *dialled, *[digits] * (len(digits.lstrip("0")) >= 5)]


def find_again(tokens: Tokens, names: Iterable[Find]) -> Iterator[Find]:
    """Yield each place where a word of a name that was found stands again, with a capital."""
    words = {
        word: name.type
        for name in names
        for word in _letters_and_digits(tokens.text[name.start : name.end])
        if len(word) > 2 and word.isalpha() and word not in _NO_NAMES
    }
    found = [
        (n, n + 1, words[w])
        for n, w in enumerate(tokens.words)
        if w in words and not tokens.written(n).islower()
    ]
    return _joined(tokens, found, set(), "pattern")


def _letters_and_digits(text: str) -> list[str]:
    return [word for word in Tokens(text).words if word[:1].isalnum()]


def _occurrences(tokens: Tokens, values: dict[str, str], *, spaced: bool) -> Iterator[tuple[int, int, str]]:
    """Yield the runs of tokens whose letters and digits are one of `values`."""
    beginnings = {value[:length] for value in values for length in range(1, len(value) + 1)}
    for first, word in enumerate(tokens.words if values else ()):
        joined = word if word in beginnings else word.lstrip("0")
        last = first
        while joined in beginnings:
            if joined in values:
                yield first, last + 1, values[joined]
            after = last + 1
            while after - last <= _SEPARATOR and (sign := tokens.word(after)) and not sign[0].isalnum():
                after += 1
            if not tokens.word(after)[:1].isalnum():
                break
            between = tokens.text[tokens.ends[last] : tokens.starts[after]]
            if not spaced and between not in ("", "-", "'", "’"):
                break
            joined, last = joined + tokens.words[after], after


def _joined(
    tokens: Tokens, found: list[tuple[int, int, str]], initials: set[str], source: Source
) -> Iterator[Find]:
    """Yield one find for the words of a name that stand together, with any initials beside them."""

    def is_initial(index: int) -> bool:
        return (
            tokens.word(index) in initials
            and tokens.written(index).isupper()
            and tokens.word(index - 1) != "'"
        )

    runs: list[tuple[int, int, str]] = []
    for first, stop, type in sorted(found):
        if tokens.words[first].isalpha():
            before = first - 1 - (tokens.word(first - 1) == ".")
            first = before if is_initial(before) and not tokens.line_breaks(first) else first
            stop += is_initial(stop) and not tokens.line_breaks(stop)
        if runs and runs[-1][2] == type and _adjoins(tokens, runs[-1][1], first):
            runs[-1] = (min(runs[-1][0], first), max(runs[-1][1], stop), type)
        else:
            runs.append((first, stop, type))
    return (
        Find(tokens.starts[first], tokens.ends[stop - 1], type, source=source) for first, stop, type in runs
    )


def _adjoins(tokens: Tokens, stop: int, first: int) -> bool:
    if first < stop:
        return True
    near = first - stop <= 1 and tokens.words[first].isalpha()
    return near and tokens.text[tokens.ends[stop - 1] : tokens.starts[first]] in (
        "",
        " ",
        ", ",
        ",",
        "-",
        "\xa0",
    )
