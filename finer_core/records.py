"""Typed records and their one canonical encoding, for whatever is stored, hashed or signed."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from finer_core.errors import FinerError


def canonical(value: object) -> bytes:
    """Encode JSON data so that equal values give equal bytes: sorted keys, no spaces, ASCII, no NaN."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode("ascii")


def sha256_hex(data: bytes) -> str:
    """Return the SHA-256 of `data`, as 64 lower-case hex digits."""
    return hashlib.sha256(data).hexdigest()


def _explain(error: ValidationError) -> str:
    """Say which fields are wrong and why. Pydantic's own message would quote their values."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'content'}: {problem['msg'].removeprefix('Value error, ')}"
        for problem in error.errors(include_input=False, include_url=False)[:5]
    )


@contextmanager
def refusing(before: str, after: str) -> Iterator[None]:
    """Turn a ValidationError into a FinerError that says what is wrong, between two texts."""
    try:
        yield
    except ValidationError as error:
        raise FinerError(before + _explain(error) + after) from None


def added_field(default: object, **constraints: Any) -> Any:
    """Declare a field that is newer than its record's first release.

    It is left out of the encoding while it has its default, so that earlier releases still read the record.
    The default must therefore mean what those releases do, and can never change.
    """
    return Field(default, exclude_if=lambda value: value == default, **constraints)


class Record(BaseModel):
    """An immutable value with a canonical JSON form, in which bytes are hex.

    Fields hold tuples, never sets, whose order is not canonical. A record that is stored on its own declares
    `format: Literal[1] = 1`. A released record gains a field only through `added_field`. Verify a signature
    against the bytes received, not against a new encoding.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        ser_json_bytes="hex",
        val_json_bytes="hex",
        hide_input_in_errors=True,
    )

    def encode(self) -> bytes:
        """Return the record as canonical JSON, the form that is stored, hashed and signed."""
        return canonical(self.model_dump(mode="json"))

    @classmethod
    def decode(cls, data: bytes, *, place: object) -> Self:
        """Parse JSON that came from `place`, a path or a few words. Raises FinerError if invalid."""
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            problems = [(p["loc"], p["type"]) for p in error.errors()]
            only_unknown_fields = {kind for _, kind in problems} == {"extra_forbidden"}
            if (("format",), "literal_error") in problems or only_unknown_fields:
                raise FinerError(
                    f"{place}: written in a format that this release of FINER does not know. Upgrade FINER."
                ) from None
            raise FinerError(
                f"{place}: not a valid {cls.__name__} ({_explain(error)}). "
                "Check that it is the right file, or get a fresh copy."
            ) from None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and `decode` a file."""
        return cls.decode(path.read_bytes(), place=path)

    @classmethod
    def read_if_whole(cls, path: Path) -> Self | None:
        """Read a file that can be made again. Returns None if it is missing or damaged."""
        with suppress(FileNotFoundError, FinerError):
            return cls.read(path)
        return None
