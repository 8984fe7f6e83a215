"""Trains, exports and serves a model on the GPU, to settle what only a real one can show."""

import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from finer.doctor.findings import Finding, fail, ok, warn
from finer.runtime.failures import one_line
from finer_core.export.exporter import export_release
from finer_core.inference.engine import Engine
from finer_core.inference.loading import load_engine, probability_shift
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import find_entities
from finer_core.learning.private import PrivateTrainer
from finer_core.learning.trainer import LocalTrainer
from finer_core.privacy.accounting import Mechanism
from finer_core.privacy.config import DEFAULT_RECIPE
from finer_core.release.manifest import Release
from finer_core.release.store import ReleaseStore
from finer_core.text.scoring import score
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import Model, full_weights, initial_model, with_types
from finer_core.weights.recipe import NEW_FEDERATION, Recipe, for_a_budget, for_an_encoder

_LEAST_F1 = 50  # on the very notes that trained: sound arithmetic gets far more, and broken next to none
_PRIVATE_UNITS, _TIMED_SECONDS = 8, 3
_REPORT = "If the cause is not on this host, report this output, and until then set the device to cpu."


def gpu_check(base: BaseCheckpoint, notes: Sequence[Document], options: EngineOptions) -> Iterator[Finding]:
    """Train `base` on synthetic `notes`, then check and time its tagging, on the device of `options`."""
    yield ok("gpu", f"checking it with the base model in {base.folder}")
    yield from _tried("gpu_private", lambda: _private_step(base, notes, options.device))
    yield from _tried("gpu_training", lambda: _train_and_tag(base, notes, options))


def _tried(check: str, run: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    """Yield a check's findings, or its failure in the library's own words: no real note is in play."""
    try:
        yield from run()
    except Exception as error:
        yield fail(check, one_line(f"{type(error).__name__}: {str(error).strip()}"), _REPORT)


def _start(base: BaseCheckpoint, notes: Sequence[Document], recipe: Recipe) -> Model:
    types = sorted({span.type for note in notes for span in note.spans})
    return with_types(initial_model(base, recipe), types)


def _private_step(base: BaseCheckpoint, notes: Sequence[Document], device: str) -> Iterator[Finding]:
    start = _start(base, notes, recipe := for_a_budget(Recipe(**NEW_FEDERATION)))
    tensors = PrivateTrainer(base, device=device).train(
        [[note] for note in notes[:_PRIVATE_UNITS]],
        model=start,
        teacher=None,
        recipe=recipe,
        private=DEFAULT_RECIPE,
        mechanism=Mechanism(noise=1.0, sampling_rate=1.0, steps=1),
    )
    if all(np.isfinite(tensor).all() for tensor in tensors.values()):
        yield ok("gpu_private", "a step under differential privacy ran, and its weights are finite")
    else:
        yield fail("gpu_private", "a step under differential privacy gave NaN or infinity", _REPORT)


def _train_and_tag(
    base: BaseCheckpoint, notes: Sequence[Document], options: EngineOptions
) -> Iterator[Finding]:
    recipe = for_an_encoder(Recipe(**NEW_FEDERATION), width=base.hidden_size)
    start, began = _start(base, notes, recipe), time.perf_counter()
    tensors = LocalTrainer(base, device=options.device).train(
        notes, model=start, teacher=None, recipe=recipe, seed=0
    )
    seconds = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        release = export_release(
            ReleaseStore(Path(folder)),
            checkpoint=base,
            weights=full_weights(base, replace(start, tensors=tensors)),
            labels=start.labels,
            windows=recipe.windows,
            version="gpu-check",
        )
        expected = yield from _learned(release, notes, seconds)
        yield from _tried("gpu_tagging", lambda: _tagging(load_engine(release, options), notes, expected))


def _learned(release: Release, notes: Sequence[Document], seconds: float) -> Generator[Finding, None, Engine]:
    """Score the model in fp32 on the CPU, and return that engine, which is the reference for the GPU's."""
    reference = load_engine(release, EngineOptions(device="cpu", precision="fp32"))
    f1 = score(zip(notes, find_entities(reference, [note.text for note in notes]), strict=True)).micro_f1
    found = f"{seconds:.0f} s of training on {len(notes)} synthetic notes gave an F1 of {f1:.1f} on them"
    yield ok("gpu_training", found) if f1 >= _LEAST_F1 else fail("gpu_training", found, _REPORT)
    return reference


def _tagging(engine: Engine, notes: Sequence[Document], reference: Engine) -> Iterator[Finding]:
    session, texts = engine.session, [note.text for note in notes]
    graph = f"{'packed ' * session.packed}{session.precision} on {session.device}"
    if passed_over := [reason for reason in engine.reasons if " not taken: " in reason]:
        yield warn(
            "gpu_graph", f"{graph}; {'; '.join(passed_over)}", "Nothing is needed, but tagging is slower."
        )
    else:
        yield ok("gpu_graph", graph)

    windows = [
        window for text in (*texts, " ".join(texts[:20]), "a") for window in engine.windower.split(text)
    ]
    together = engine.logits(windows)
    near, measured = probability_shift(np.concatenate(together), np.concatenate(reference.logits(windows)))
    remedy = "Set the tagger's precision to fp32, and check again."
    yield ok("gpu_accuracy", measured) if near else fail("gpu_accuracy", measured, remedy)

    alone = (session.run([window])[0] for window in windows)
    changed = sum(not np.array_equal(*pair) for pair in zip(alone, together, strict=True))
    found = f"{changed} of {len(windows)} windows get other logits in a batch than alone"
    yield fail("gpu_batches", found, remedy) if changed else ok("gpu_batches", found)

    passes, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < _TIMED_SECONDS:
        engine.logits(windows)
        passes += 1
    rate = passes * sum(len(window.input_ids) for window in windows) / seconds
    yield ok("gpu_speed", f"the model reads {rate:,.0f} tokens a second, without splitting, decoding or gRPC")
