"""Reads a site's table of concepts: a code, a name, synonyms, and optionally an OMOP concept id."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from finer_core.decoding import BOM, find_encoding
from finer_core.errors import FinerError

_HEADINGS = {
    "code": ("code", "conceptcode", "id", "cui"),
    "name": ("name", "conceptname", "display", "term"),
    "synonyms": ("synonyms", "synonym"),
    "omop_id": ("omopid", "omopconceptid", "conceptid"),
}
_TITLE_ROWS = 20
_REMEDY = "Save it as CSV with the headings code,name,synonyms."


class Row(NamedTuple):
    """A concept's code, its names with the preferred one first, and its OMOP concept id or 0."""

    code: str
    names: list[str]
    omop_id: int


def read_rows(path: Path) -> Iterator[Row]:
    """Yield a table's rows. Without a heading row, its first three columns are code, name and synonyms."""
    with path.open("rb") as file:
        encoding, _ = find_encoding(file, None, place=path)
        file.seek(0)
        text = io.TextIOWrapper(file, encoding, newline="")
        sample = [line.lstrip(BOM) for line in islice(text, _TITLE_ROWS)]
        delimiter, first, columns = _layout(sample, path)
        text.seek(0)
        lines = (line.lstrip(BOM) for line in text)
        # Between tabs, a name such as 2"-deoxy is written bare.
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=delimiter != "\t")
        try:
            for cells in reader:
                if reader.line_num > first and any(cell.strip(" \x1a") for cell in cells):
                    yield from _row(cells, columns, f"{path} line {reader.line_num}", headed=first > 0)
        except (csv.Error, UnicodeError):
            raise FinerError(
                f"{path} line {reader.line_num}: not valid CSV. Close every quoted cell."
            ) from None


def _layout(sample: list[str], path: Path) -> tuple[str, int, dict[str, int]]:
    """Return the separator, the line of the heading row or 0, and the column of each field."""
    for number, line in enumerate(sample, 1):
        for delimiter in "\t,;":
            columns = _columns(line.split(delimiter))
            if {"code", "name"} <= columns.keys():
                return delimiter, number, columns | {"width": len(line.split(delimiter))}
    filled = [line for line in sample if line.strip()]
    if not filled or not all("\t" in line for line in filled):
        raise FinerError(f"{path}: has neither a heading row nor tabs between its cells. {_REMEDY}")
    return "\t", 0, {"code": 0, "name": 1, "synonyms": 2}


def _columns(cells: list[str]) -> dict[str, int]:
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    return {
        field: names.index(n) for field, known in _HEADINGS.items() for n in reversed(known) if n in names
    }


def _row(cells: list[str], columns: dict[str, int], place: str, *, headed: bool) -> Iterator[Row]:
    def cell(field: str) -> str:
        value = cells[columns[field]].strip() if columns.get(field, len(cells)) < len(cells) else ""
        return value[2:-1] if value.startswith('="') and value.endswith('"') else value

    if headed and _columns(cells).keys() >= {"code", "name"}:  # files joined with `cat` repeat it
        return
    if any(map(str.strip, cells[columns.get("width", len(cells)) :])):
        raise FinerError(f"{place}: has more cells than the heading. Quote a name that holds the separator.")
    if not (cell("code") and cell("name")):
        raise FinerError(f"{place}: lacks its code or its name. Fill it in, or take the row out.")
    if "\t" in cell("name") + cell("synonyms"):
        raise FinerError(
            f"{place}: has a tab in a name. Take it out, or close a quote that an earlier line opened."
        )
    if re.fullmatch(r"\d[.,]\d+E\+\d+", cell("code")):
        raise FinerError(f"{place}: a spreadsheet has rounded its code. Export the column as text.")
    omop_id = cell("omop_id").removesuffix(".0") or "0"
    if not (omop_id.isascii() and omop_id.isdigit() and len(omop_id) <= 10 and int(omop_id) < 2**31):
        raise FinerError(f"{place}: its OMOP concept id is not a whole number below 2^31. Correct it.")
    names = [cell("name"), *filter(None, map(str.strip, cell("synonyms").split("|")))]
    yield Row(cell("code"), names, int(omop_id))
