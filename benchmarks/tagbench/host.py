"""What feeding a model costs the host: the server's CPU time around a model that takes none."""

import asyncio
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import cycle, islice
from pathlib import Path

import grpc
import numpy as np
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer

from benchmarks.tagbench.process import Tagger, running_tagger
from benchmarks.tagbench.setting import Figures, Setting
from finer.v1 import tagging_pb2 as pb
from finer_core.corpus.reading import read_corpus
from finer_core.files import file_hash
from finer_core.release.manifest import MANIFEST, PRECISIONS, TENSORS, TOKENIZER, files_of, graph_file
from finer_core.text.labels import Labels
from finer_core.text.windows import Windower, word_labels

_TYPES = 12
_ROUNDS = 5
_CALLS = {"sentence": 3000, "note": 1000, "16 notes": 100}
_AS_ON_A_GPU = ("--device", "cpu", "--precision", "fp32", "--threads", 1, "--batch-tokens", 2048)


def host(setting: Setting) -> Figures:
    """Tokens and calls for each second of the servers' CPU time, in each round. They take turns.

    A new server's first pass meets each note for the first time. In later ones it knows every word.
    """
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        model = _lookup_release(setting, Path(folder))
        servers = {f"{n} workers": _server(model, None, "--text-workers", n) for n in (1, 2)}
        servers |= {"0 workers": _server(model, None)}
        if setting.released:
            servers["released"] = _server(model, setting.released)
        running = {name: stack.enter_context(server) for name, server in servers.items()}
        for name, tagger in running.items():
            _spell(tagger, _requests(["a"], 1, 100), setting.callers)
            first = _requests(setting.texts, 1, len(setting.texts))
            figures[f"new note, {name}"] = [_spell(tagger, first, setting.callers)]
        for load, calls in _CALLS.items():
            texts = setting.sentences if load == "sentence" else setting.texts
            requests = _requests(texts, 16 if load == "16 notes" else 1, calls)
            for _ in range(_ROUNDS):
                for name, tagger in running.items():
                    figures.setdefault(f"{load}, {name}", []).append(
                        _spell(tagger, requests, setting.callers)
                    )
    return {name: _medians(rounds) for name, rounds in figures.items()}


def _server(model: Path, tree: Path | None, *flags: object) -> AbstractContextManager[Tagger]:
    path = {"PYTHONPATH": f"{tree}{os.pathsep}{tree / 'services'}"} if tree else {}
    return running_tagger(model, "--insecure", *_AS_ON_A_GPU, *flags, program=("-Pm", "finer"), env=path)


def _medians(rounds: Sequence[Figures]) -> Figures:
    return {key: round(float(np.median([each[key] for each in rounds]))) for key in rounds[0]}


def _requests(texts: Iterable[str], size: int, calls: int) -> list[bytes]:
    documents = (pb.Document(text=text) for text in cycle(texts))
    return [pb.TagRequest(documents=islice(documents, size)).SerializeToString() for _ in range(calls)]


def _spell(tagger: Tagger, requests: Sequence[bytes], callers: int) -> Figures:
    def counts() -> Sequence[float]:
        return [tagger.metric("batch_tokens_sum"), tagger.metric("entities_total")]

    before = counts()
    started = np.array([time.perf_counter(), *tagger.cpu_seconds()])
    asyncio.run(_send(tagger.address, requests, callers))
    wall, main, *workers = np.array([time.perf_counter(), *tagger.cpu_seconds()]) - started
    tokens, entities = np.subtract(counts(), before)
    return {
        "tokens_per_cpu_second": tokens / (main + sum(workers)),
        "calls_per_cpu_second": len(requests) / (main + sum(workers)),
        "tokens_per_main_cpu_second": tokens / main,
        "tokens_per_second": tokens / wall,
        "entities_per_call": entities / len(requests),
    }


async def _send(address: str, requests: Sequence[bytes], callers: int) -> None:
    """Send encoded requests and parse no answer, which leaves the server as much of the host as can be."""
    remaining = iter(requests)
    async with grpc.aio.insecure_channel(address) as channel:
        tag: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
            "/finer.v1.TaggingService/Tag"
        )

        async def caller() -> None:
            for request in remaining:
                await tag(request)

        await asyncio.gather(*(caller() for _ in range(callers)))


def _lookup_release(setting: Setting, folder: Path) -> Path:
    """Write a release whose graph only looks up each word's logits by its first piece."""
    labels, table = _lexicon(setting)
    names = ("input_ids", "positions", "lengths", "grid", "cells", "wanted")
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["input_ids", "wanted"], ["words"]),
            helper.make_node("Gather", ["table", "words"], ["logits"]),
        ],
        "lookup",
        [helper.make_tensor_value_info(name, TensorProto.INT64, None) for name in names],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(table, "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    for precision in PRECISIONS:
        (folder / graph_file(precision)).write_bytes(model.SerializeToString())
    (folder / TENSORS).write_bytes(b"\0")
    shutil.copy(setting.release.folder / TOKENIZER, folder)
    files = {name: file_hash(folder / name) for name in files_of("tuned")}
    manifest = setting.release.manifest.model_copy(
        update={"layers": 0, "types": labels.types, "files": files}
    )
    (folder / MANIFEST).write_bytes(manifest.encode())
    return folder


def _lexicon(setting: Setting) -> tuple[Labels, np.ndarray]:
    """Return the corpus's commonest types, and logits that begin an entity at each piece that mostly does."""
    documents = read_corpus(setting.corpus).documents
    common = Counter(span.type for document in documents for span in document.spans).most_common(_TYPES)
    labels = Labels(tuple(name for name, _ in common))
    tokenizer = Tokenizer.from_file(str(setting.release.folder / TOKENIZER))
    windower = Windower(tokenizer.to_str())
    seen = [
        (window.input_ids[window.first_pieces], word_labels(window, document.spans, labels))
        for document in documents
        for window in windower.split(document.text)
    ]
    pieces, rows = map(np.concatenate, zip(*seen, strict=True))
    counts = np.zeros((tokenizer.get_vocab_size(), len(labels)))
    np.add.at(counts, (pieces, rows * (rows % 2)), 1)
    return labels, 8 * np.eye(len(labels), dtype=np.float32)[counts.argmax(axis=1)]
