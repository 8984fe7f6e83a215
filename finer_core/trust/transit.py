"""Reading the small text files that people pass around, whatever mail clients and editors did to them."""

import json
from pathlib import Path

from finer_core.errors import FinerError

MAX_FILE_BYTES = 4 << 20


def read_text_file(path: Path) -> bytes:
    """The content of a file that was ASCII when written, and may since have become UTF-16 or gained a BOM."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FinerError(
            f"{path}: cannot be read ({error.strerror}). Check the path and its owner."
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise FinerError(f"{path}: over {MAX_FILE_BYTES >> 20} MiB, so not the right file. Check the path.")
    text = data.decode(json.detect_encoding(data), errors="replace")
    # A second BOM, or the end-of-file mark of DOS tools.
    return text.strip("\ufeff\x1a").encode()
