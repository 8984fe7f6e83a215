"""Turn weights into a release."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from finer_core.errors import FinerError
from finer_core.export.encoder import Affine, read_encoder
from finer_core.export.graph import build_graph, build_packed_graph
from finer_core.export.tensors import TensorFile
from finer_core.files import file_hash
from finer_core.programs import run_module
from finer_core.release.manifest import (
    MANIFEST,
    PACKED,
    PRECISIONS,
    TENSORS,
    TOKENIZER,
    Graph,
    Release,
    ReleaseManifest,
    files_of,
    graph_file,
)
from finer_core.release.store import ReleaseStore
from finer_core.text.labels import Labels
from finer_core.text.windows import WindowLayout
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, BaseCheckpoint, Weights
from finer_core.weights.classifier import write_tensors
from finer_core.weights.families import PostNorm, layer_of


def export_release(
    store: ReleaseStore,
    *,
    checkpoint: BaseCheckpoint,
    weights: Weights,
    labels: Labels,
    windows: WindowLayout,
    folded: frozenset[str] = frozenset(),
    version: str,
    task: int = 0,
    inside_begins: bool = False,
) -> Release:
    """Add a release to `store` without promoting it. A version that is there already is refused."""
    for name, tensor in weights.items():
        if not np.isfinite(tensor).all():
            raise FinerError(f"model {version}: {name} holds NaN or infinity. Use an earlier model.")
    config = checkpoint.config
    if config.get("position_embedding_type", "absolute") != "absolute" or config.get("is_decoder"):
        raise FinerError(
            f"{checkpoint.folder}: config.json describes a decoder, or positions that transformers no longer "
            "computes. Choose another model."
        )
    if (rows := len(weights[HEAD_BIAS])) % len(labels):
        raise FinerError(f"model {version}: its head has {rows} rows for {len(labels)} labels.")
    names = checkpoint.family.tuned(config)
    graph: Graph = "tuned" if names else "stock"
    with store.adding(version) as folder:
        (folder / TOKENIZER).write_text(checkpoint.tokenizer(windows), encoding="utf-8")
        if names:
            layers = _write_tuned(folder, checkpoint, names, weights, labels)
        else:
            layers = _write_stock(folder, checkpoint, weights, labels)
        manifest = ReleaseManifest(
            version=version,
            created=datetime.now(UTC),
            task=task,
            family=config["model_type"],
            layers=layers,
            max_tokens=checkpoint.max_tokens,
            types=labels.types,
            folded=tuple(sorted(folded)),
            inside_begins=inside_begins,
            files={
                name: file_hash(folder / name) for name in (*files_of(graph), *([PACKED] if names else ()))
            },
            windows=windows,
            graph=graph,
        )
        (folder / MANIFEST).write_bytes(manifest.encode())
    return store.get(version)


def _write_tuned(
    folder: Path, checkpoint: BaseCheckpoint, names: PostNorm, weights: Weights, labels: Labels
) -> int:
    """Write FINER's own graphs, and return the number of layers."""
    encoder, head = read_encoder(checkpoint, names, weights), Affine(weights[HEAD_WEIGHT], weights[HEAD_BIAS])
    with (folder / TENSORS).open("wb") as file:
        tensors = TensorFile(file)
        for precision in PRECISIONS:
            graph = build_graph(encoder, head, labels=len(labels), precision=precision, tensors=tensors)
            (folder / graph_file(precision)).write_bytes(graph.SerializeToString())
        packed = build_packed_graph(encoder, head, labels=len(labels), tensors=tensors)
        (folder / PACKED).write_bytes(packed.SerializeToString())
    return len(encoder.layers)


def _write_stock(folder: Path, checkpoint: BaseCheckpoint, weights: Weights, labels: Labels) -> int:
    """Have torch export transformers' own model, and return the number of layers."""
    with tempfile.TemporaryDirectory(dir=folder) as work:
        write_tensors(Path(work), checkpoint, weights, [str(row) for row in range(len(weights[HEAD_BIAS]))])
        arguments, failure = (work, len(labels), folder), f"{checkpoint.folder}: its stock export failed"
        run_module("finer_core.export.stock", *arguments, needs=("torch", "transformers"), failure=failure)
    return len({layer_of(name) for name in weights} - {None})
