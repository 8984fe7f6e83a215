"""Turn weights into a release."""

from datetime import UTC, datetime

import numpy as np

from finer_core.errors import FinerError
from finer_core.export.encoder import Affine, read_encoder
from finer_core.export.graph import build_graph
from finer_core.export.tensors import TensorFile
from finer_core.files import file_hash
from finer_core.release.manifest import (
    FILES,
    MANIFEST,
    PRECISIONS,
    TENSORS,
    TOKENIZER,
    Release,
    ReleaseManifest,
    graph_file,
)
from finer_core.release.store import ReleaseStore
from finer_core.text.labels import Labels
from finer_core.text.windows import MAX_TOKENS
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, BaseCheckpoint, Weights


def export_release(
    store: ReleaseStore,
    *,
    checkpoint: BaseCheckpoint,
    weights: Weights,
    labels: Labels,
    folded: frozenset[str] = frozenset(),
    version: str,
    task: int = 0,
    inside_begins: bool = False,
) -> Release:
    """Add a release to `store` without promoting it. A version that is there already is refused."""
    for name, tensor in weights.items():
        if not np.isfinite(tensor).all():
            raise FinerError(f"model {version}: {name} holds NaN or infinity. Use an earlier model.")
    encoder = read_encoder(checkpoint, weights)
    head = Affine(weights[HEAD_WEIGHT], weights[HEAD_BIAS])
    if len(head.bias) % len(labels):
        raise FinerError(f"model {version}: its head has {len(head.bias)} rows for {len(labels)} labels.")
    with store.adding(version) as folder:
        (folder / TOKENIZER).write_text(checkpoint.tokenizer_json, encoding="utf-8")
        with (folder / TENSORS).open("wb") as file:
            tensors = TensorFile(file)
            for precision in PRECISIONS:
                graph = build_graph(encoder, head, labels=len(labels), precision=precision, tensors=tensors)
                (folder / graph_file(precision)).write_bytes(graph.SerializeToString())
        manifest = ReleaseManifest(
            version=version,
            created=datetime.now(UTC),
            task=task,
            family=checkpoint.config["model_type"],
            layers=len(encoder.layers),
            max_tokens=min(MAX_TOKENS, len(encoder.positions)),
            types=labels.types,
            folded=tuple(sorted(folded)),
            inside_begins=inside_begins,
            files={name: file_hash(folder / name) for name in FILES},
        )
        (folder / MANIFEST).write_bytes(manifest.encode())
    return store.get(version)
