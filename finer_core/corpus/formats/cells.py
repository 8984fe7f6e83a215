"""Splits a line into its cells, and undoes what a spreadsheet adds."""

import csv
import re


def split_cells(line: str, separator: str) -> list[str]:
    """Split a CoNLL line into its cells."""
    if separator != "\t":
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return [line]
    elif "\t" in line.strip() or line.startswith("\t"):
        cells = [cell for n, cell in enumerate(line.split("\t")) if n == 0 or cell.strip()]
        if '"' in line:
            cells = _unquoted(cells)
    else:
        return line.split()
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def tabbed_cells(line: str) -> list[str]:
    """Split a row at tabs, so that an empty cell keeps its place, and undo what a spreadsheet adds."""
    cells = [cell.strip() for cell in line.strip().split("\t")] if line.strip() else []
    if cells and cells[0].startswith('"'):
        # Every cell is quoted, the empty ones too.
        cells = [cell[1:-1].replace('""', '"') if cell[:1] == cell[-1:] == '"' else cell for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        return cells
    return _unquoted(cells) if '"' in line else cells


def _unquoted(cells: list[str]) -> list[str]:
    """Undo a spreadsheet's quoting, which it applies to every cell or to those with a quote or a comma."""
    quoted = [len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells]
    return [
        cell[1:-1].replace('""', '"') if has and (all(quoted) or re.search(r'""|[,;]', cell[1:-1])) else cell
        for cell, has in zip(cells, quoted, strict=True)
    ]
