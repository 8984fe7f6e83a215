"""Parquet, a few rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from finer.backfill.notes import Columns, Note, make_note
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_ROWS = 64
_BUFFER_BYTES = 1 << 20  # without a buffer, a row group's whole column is read at once


def read(source: Source, name: str, columns: Columns) -> Iterator[Note]:
    """Yield a note for each row of a Parquet file."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    row, path = 0, Path(source.place)
    with path.open("rb") as opened:
        try:
            file = ParquetFile(
                opened, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            names = file.schema_arrow.names
            text, id = columns.require(names, place=str(path))
            fields = (id, text, columns.find_patient(names), columns.find_known(names))
            wanted = [names[n] for n in set(fields) if n is not None]
            for rows in file.iter_batches(_ROWS, columns=wanted, use_threads=False):
                cells = ([None] * len(rows) if n is None else _values(rows[names[n]]) for n in fields)
                for note_id, content, patient, known in zip(*cells, strict=True):
                    row += 1
                    note = make_note(f"{name} row {row}", note_id, content, patient=patient)
                    yield columns.with_known(note, known)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise
            raise FinerError(
                f"{path}: not Parquet, or damaged or cut short after row {row}. Export or copy it again."
            ) from None


def _values(column: Any) -> list[object]:
    """Text is decoded value by value, so that a stray byte fails only its own note."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        column = column.cast(pa.large_binary())
    return [v.decode(errors="surrogateescape") if isinstance(v, bytes) else v for v in column.to_pylist()]
