"""Structured logs on standard error: one JSON object a line, with no exception's own words."""

import json
import logging
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from finer.runtime.failures import describe

_logger = logging.getLogger("finer")
_encode = json.JSONEncoder(default=str).encode
_process: dict[str, object] = {}


def info(event: str, **fields: object) -> None:
    """Log `event`, a fixed phrase, with its fields. Neither may hold note text."""
    _logger.info(event, extra={"fields": fields})


def access(**fields: object) -> None:
    """Log a `request` line as `info` would, without `logging`, which is a tenth of a short call's cost."""
    with suppress(OSError):
        sys.stderr.write(f"{_encode(_heading('info', time.time()) | {'event': 'request'} | fields)}\n")


def warning(event: str, **fields: object) -> None:
    """Log `event` as a warning, with its fields. Neither may hold note text."""
    _logger.warning(event, extra={"fields": fields})


def failure(event: str, error: BaseException, **fields: object) -> None:
    """Log `event` as an error, with a description of `error` that holds no note text."""
    _logger.error(event, extra={"fields": {**fields, "error": describe(error)}})


def _heading(level: str, created: float) -> dict[str, object]:
    when = datetime.fromtimestamp(created, UTC).isoformat(timespec="milliseconds")
    return {"time": when, "level": level, **_process}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = _heading(record.levelname.lower(), record.created)
        if record.name == _logger.name:
            line |= {"event": record.msg, **getattr(record, "fields", {})}
        else:
            # A library may format its input into a message, so only the message's origin is kept.
            line |= {"event": "library message", "logger": record.name}
            line["source"] = f"{record.filename}:{record.lineno}"
        if record.exc_info and record.exc_info[1]:
            line["error"] = describe(record.exc_info[1])
        return _encode(line)


def start_logging(service: str) -> None:
    """Send this process's logs, warnings and uncaught exceptions through the formatter above."""
    _process["service"] = service
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
    sys.excepthook = lambda _kind, error, _trace: failure("process failed", error)
    threading.excepthook = lambda args: failure("thread failed", args.exc_value or Exception())
