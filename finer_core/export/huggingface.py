"""Import a Hugging Face token classifier: `python -m finer_core.export.huggingface MODEL STORE VERSION`."""

import re
from pathlib import Path

import numpy as np

from finer_core.errors import FinerError
from finer_core.export.exporter import export_release
from finer_core.programs import as_program
from finer_core.release.manifest import Release
from finer_core.release.store import ReleaseStore
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, STRICT_BIO, WINDOWS, BaseCheckpoint

_SPELLINGS = [
    re.compile(spelling.format(mark="(?P<mark>[BIMESLU])", type="(?P<type>.+)"), re.DOTALL | re.IGNORECASE)
    for spelling in ("{mark}[-_]{type}", "{type}[-_]{mark}", "{mark}(?P<type>)")
]
_USUAL_SPELLING = re.compile(r"(?P<mark>[BIESLU])[-_](?P<type>.+)", re.DOTALL)
_UNNAMED = "ENTITY"  # the type of a model whose tags are bare marks
_NEVER = -1e4  # the bias of a row that the model does not have


def import_classifier(checkpoint: BaseCheckpoint, store: ReleaseStore, version: str) -> Release:
    """Export a token classifier to `store`, with its head in FINER's row order.

    IO, IOB1, BIO, BIOES, BMES and BILOU tags are understood, with the mark before or after the type.
    """
    weights = checkpoint.tensors()
    labels, sources = _arrange(_tags(checkpoint, len(weights.get(HEAD_BIAS, ()))))
    weight = np.concatenate([weights[HEAD_WEIGHT], np.zeros_like(weights[HEAD_WEIGHT][:1])])
    bias = np.append(weights[HEAD_BIAS], np.float32(_NEVER))
    weights |= {HEAD_WEIGHT: weight[sources], HEAD_BIAS: bias[sources]}
    # Only FINER's own configs tell IOB1 from BIO, and IOB1 read strictly loses most of its entities.
    return export_release(
        store,
        checkpoint=checkpoint,
        weights=weights,
        labels=labels,
        windows="sentences" if checkpoint.config.get(WINDOWS) == "sentences" else "context",
        version=version,
        inside_begins=not checkpoint.config.get(STRICT_BIO),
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
    parsed = dict(enumerate(_parse(tags)))
    labels = Labels(tuple(sorted({name for row, (_, name) in parsed.items() if tags[row] != "O"})))
    groups: list[list[int]] = [[] for _ in range(len(labels))]
    for row, (mark, name) in parsed.items():
        label = OUTSIDE if tags[row] == "O" else labels.begin(name) + (mark not in ("B", "S", "U"))
        groups[label].append(row)
    size = max(map(len, groups))
    return labels, [row for group in groups for row in group + [-1] * (size - len(group))]


def _parse(tags: list[str]) -> list[tuple[str, str]]:
    """Return each tag's mark and type, in the one spelling that explains most of them.

    An unusual spelling counts only if it gives some type both a beginning and a continuation.
    """

    def read(spelling: re.Pattern[str]) -> list[tuple[str, str]]:
        found = ((tag, spelling.fullmatch(tag)) for tag in tags)
        return [(m["mark"].upper(), m["type"] or _UNNAMED) if m else ("", tag) for tag, m in found]

    readings = [
        reading
        for reading in map(read, _SPELLINGS)
        if any(("B", name) in reading for mark, name in reading if mark in ("I", "M"))
    ]
    return max([read(_USUAL_SPELLING), *readings], key=lambda reading: sum(bool(m) for m, _ in reading))


def main(model: str, store: str, version: str) -> None:
    """Import the classifier in the folder `model`."""
    import_classifier(BaseCheckpoint(Path(model)), ReleaseStore(Path(store)), version)


if __name__ == "__main__":
    as_program(main)
