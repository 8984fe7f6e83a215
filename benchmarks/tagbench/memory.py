"""The tagger's peak memory under heavy loads at its default limits, and what short calls get meanwhile.

The model is the tests' tiny one, so that a million windows take a minute and the memory is the service's own.
"""

import random
import string
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import grpc

from benchmarks.tagbench.process import Tagger, running_tagger
from benchmarks.tagbench.setting import Figures, Setting, percentiles
from finer.runtime.channels import TO_TAGGER
from finer.v1 import tagging_pb2 as pb
from tests.serving.models import KNOWN, lexicon_release

_TAG, _STREAM = "/finer.v1.TaggingService/Tag", "/finer.v1.TaggingService/TagStream"
_OWN_CONNECTION = (*TO_TAGGER, ("grpc.use_local_subchannel_pool", 1))
_ENTITY = "中"  # a word by itself, which the model does not know and takes for a name
_MILLION = 1_000_000
_SECONDS = 900

_Channel = Any  # gRPC's type stubs have no form for methods that take and give bytes


@dataclass(frozen=True)
class Load:
    """`calls` callers on `connections` connections, each of which sends `message` in the way of `caller`."""

    caller: Callable[[_Channel, bytes, threading.Barrier], str]
    message: Callable[[], bytes]
    calls: int = 1
    connections: int = 1


def measure(_: Setting, load: Load) -> Figures:
    message, done, together = load.message(), threading.Event(), threading.Barrier(load.calls)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        release = lexicon_release(folder, "1", KNOWN | {"[UNK]": "B-NAME"})  # type: ignore[no-untyped-call]
        tagger = stack.enter_context(running_tagger(release.folder, "--insecure", "--device", "cpu"))
        own, *loaded = (stack.enter_context(_connect(tagger)) for _ in range(1 + load.connections))
        for channel in (own, *loaded):
            channel.unary_unary(_TAG)(_request("Quorn"), timeout=60, wait_for_ready=True)
        idle, started = tagger.memory_mb(), time.monotonic()
        tagger.reset_peak_memory()
        pool = stack.enter_context(ThreadPoolExecutor(load.calls + 2))
        stack.callback(done.set)
        short = [pool.submit(_short_calls, channel, done) for channel in (own, loaded[0])]
        calls = [
            pool.submit(load.caller, loaded[n % len(loaded)], message, together) for n in range(load.calls)
        ]
        outcomes = Counter(call.result() for call in calls)
        done.set()
        return {
            "idle_mb": round(idle),
            "peak_over_idle_mb": round(tagger.memory_mb("VmHWM") - idle),
            "seconds": round(time.monotonic() - started, 1),
            "outcomes": outcomes,
            "short_calls": short[0].result(),
            "short_calls_on_a_loaded_connection": short[1].result(),
        }


def _connect(tagger: Tagger) -> _Channel:
    return grpc.insecure_channel(tagger.address, _OWN_CONNECTION)


def _short_calls(channel: _Channel, done: threading.Event) -> Figures:
    """Up to twenty a second, without retries."""
    outcomes, seconds, message = Counter[str](), list[float](), _request("Seen by Oriel Vask.")
    while not (seconds and done.wait(0.05)):
        started = time.perf_counter()
        outcomes[_outcome(partial(channel.unary_unary(_TAG), message, timeout=30))] += 1
        seconds.append(time.perf_counter() - started)
    return percentiles(seconds) | outcomes


def _outcome(call: Callable[[], bytes]) -> str:
    try:
        codes = {result.error_code for result in pb.TagResponse.FromString(call()).results}
    except grpc.RpcError as error:
        return str(error.code().name)
    return pb.ErrorCode.Name(max(codes)) if any(codes) else "OK"


def _request(*texts: str, **options: Any) -> bytes:
    return pb.TagRequest(documents=[pb.Document(text=text) for text in texts], **options).SerializeToString()


def _unary(channel: _Channel, message: bytes, together: threading.Barrier) -> str:
    together.wait()
    return _outcome(partial(channel.unary_unary(_TAG), message, timeout=_SECONDS))


def _streamed(channel: _Channel, message: bytes, together: threading.Barrier) -> str:
    together.wait()
    return _outcome(partial(next, channel.stream_stream(_STREAM)(iter([message]), timeout=_SECONDS)))


def _streamed_later(channel: _Channel, message: bytes, together: threading.Barrier) -> str:
    """All streams are open and have had an answer before any sends the message."""
    ready = threading.Event()

    def messages() -> Iterator[bytes]:
        yield _request("Quorn")
        ready.wait(_SECONDS)
        yield message

    next(answers := channel.stream_stream(_STREAM)(messages(), timeout=_SECONDS))
    together.wait()
    ready.set()
    return _outcome(partial(next, answers))


def _never_reading(channel: _Channel, message: bytes, together: threading.Barrier) -> str:
    """Sends for a minute."""
    together.wait()
    call = channel.stream_stream(_STREAM)(cycle([message]), timeout=_SECONDS)
    time.sleep(60)
    return "open" if call.cancel() else str(call.code().name)


def _never_reading_unary(channel: _Channel, message: bytes, together: threading.Barrier) -> str:
    """Begins a Tag call twice a second for a minute."""
    together.wait()
    calls = []
    for _ in range(120):
        calls.append(channel.unary_stream(_TAG)(message, timeout=_SECONDS))
        time.sleep(0.5)
    for call in calls:
        call.cancel()
    return "sent"


def _rare_words() -> bytes:
    """No word twice, and a token to a letter."""
    letters = random.Random(0).choices(string.ascii_lowercase, k=_MILLION)
    letters[::15] = " " * len(letters[::15])
    return _request("".join(letters))


def _over_long() -> bytes:
    return _request("🙂" + "a" * (60 * _MILLION))


def _redacted() -> bytes:
    """Quick to tag, with an answer as long as the request."""
    return _request("Quorn" + "\u3000" * (_MILLION - 5), redaction=pb.REDACTION_MASK)


LOADS = {
    "windows": Load(_unary, lambda: _request("。" * _MILLION)),
    "unread": Load(_never_reading, _redacted, calls=16),
    "over-long": Load(_unary, _over_long, calls=24),
    "four-notes": Load(_unary, lambda: _request("word " * (_MILLION // 5)), calls=4),
    "tokens": Load(_unary, _rare_words, calls=4),
    "entities": Load(_unary, lambda: _request(_ENTITY * _MILLION, _ENTITY * _MILLION), calls=2),
    "many-requests": Load(_unary, lambda: _request(*["。" * 4] * 1024), calls=120),
    "many-notes": Load(_unary, lambda: _request("") * (30 * _MILLION), calls=24),
    "unread-entities": Load(_never_reading, lambda: _request(_ENTITY * 100_000), calls=16, connections=16),
    "unread-64": Load(_never_reading, _redacted, calls=64, connections=8),
    "unread-unary": Load(_never_reading_unary, _redacted, calls=4, connections=4),
    "over-long-connections": Load(_unary, _over_long, calls=24, connections=24),
    "over-long-streams": Load(_streamed, _over_long, calls=24),
    "over-long-streams-connections": Load(_streamed, _over_long, calls=24, connections=24),
    "over-long-later": Load(_streamed_later, _over_long, calls=24),
    "over-long-later-connections": Load(_streamed_later, _over_long, calls=24, connections=24),
}
