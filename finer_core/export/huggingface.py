"""Import a Hugging Face token classifier: `python -m finer_core.export.huggingface MODEL STORE VERSION`."""

import re
import sys
from pathlib import Path

import numpy as np

from finer_core.errors import FinerError
from finer_core.export.exporter import export_release
from finer_core.release.manifest import Release
from finer_core.release.store import ReleaseStore
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, BaseCheckpoint

_TAG = re.compile(r"(?:([BIESLU])[-_])?(.+)", re.DOTALL)
_NEVER = -1e4  # the bias of a row that the model does not have


def import_classifier(checkpoint: BaseCheckpoint, store: ReleaseStore, version: str) -> Release:
    """Export a token classifier to `store`, with its head in FINER's row order.

    IO, IOB1, BIO, BIOES and BILOU tags are understood.
    """
    weights = checkpoint.tensors()
    labels, sources = _arrange(_tags(checkpoint, len(weights.get(HEAD_BIAS, ()))))
    weight = np.concatenate([weights[HEAD_WEIGHT], np.zeros_like(weights[HEAD_WEIGHT][:1])])
    bias = np.append(weights[HEAD_BIAS], np.float32(_NEVER))
    weights |= {HEAD_WEIGHT: weight[sources], HEAD_BIAS: bias[sources]}
    # A config does not tell IOB1 from BIO, and reading IOB1 strictly would lose most of its entities.
    return export_release(
        store, checkpoint=checkpoint, weights=weights, labels=labels, version=version, inside_begins=True
    )


def _tags(checkpoint: BaseCheckpoint, rows: int) -> list[str]:
    kinds = checkpoint.config.get("architectures") or ["ForTokenClassification"]
    if not rows or not any(kind.endswith("ForTokenClassification") for kind in kinds):
        raise FinerError(
            f"{checkpoint.folder}: not a token classifier. Choose a model that was trained to tag entities."
        )
    named = checkpoint.config.get("id2label") or {}
    tags = [str(named.get(str(row)) or "") for row in range(rows)]
    if "O" not in tags or "" in tags:
        raise FinerError(
            f"{checkpoint.folder}/config.json: id2label must name each of the {rows} labels, and one of them "
            "O. Put in the tags that the model was trained with, such as O, B-DRUG and I-DRUG."
        )
    return tags


def _arrange(tags: list[str]) -> tuple[Labels, list[int]]:
    """Return the types, and the model's rows for each label in turn, padded with -1 to equal groups."""
    parsed = {row: match.groups() for row, tag in enumerate(tags) if (match := _TAG.fullmatch(tag))}
    labels = Labels(tuple(sorted({name for row, (_, name) in parsed.items() if tags[row] != "O"})))
    groups: list[list[int]] = [[] for _ in range(len(labels))]
    for row, (prefix, name) in parsed.items():
        label = OUTSIDE if tags[row] == "O" else labels.begin(name) + (prefix not in ("B", "S", "U"))
        groups[label].append(row)
    size = max(map(len, groups))
    return labels, [row for group in groups for row in group + [-1] * (size - len(group))]


if __name__ == "__main__":
    try:
        import_classifier(BaseCheckpoint(Path(sys.argv[1])), ReleaseStore(Path(sys.argv[2])), sys.argv[3])
    except (FinerError, OSError) as error:
        sys.exit(str(error))
