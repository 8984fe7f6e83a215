"""Verify, load, warm and check a release, choosing its device and precision."""

from dataclasses import replace

import numpy as np

from finer_core.errors import FinerError, MemoryShortage
from finer_core.inference.batches import most_windows
from finer_core.inference.cuda import cuda_problem
from finer_core.inference.engine import Engine
from finer_core.inference.options import Device, EngineOptions
from finer_core.inference.session import Session
from finer_core.release.manifest import PACKED, TOKENIZER, Precision, Release, precisions_of
from finer_core.text.decode import Logits, softmax
from finer_core.text.windows import Windower

# Invented, and varied in length and subject, so that most taggers find something in it.
_PROBE = """Patient: Maren Okafor-Lind
MRN: 4471-220-918
Seen on 14 March 2021 by Dr. Tobias Quorn at St. Brendan's Hospital, Leeds (tel. 0113 555 0142).
A 67-year-old woman with type 2 diabetes, atrial fibrillation and chronic kidney disease presented with three
days of fever, productive cough and pleuritic chest pain. CT of the thorax showed a 2.4 cm mass in the right
lower lobe. Biopsy confirmed adenocarcinoma; the tumor cells expressed EGFR and p53 but not HER2.
Haemoglobin was 9.8 g/dL. She takes metformin 500 mg twice daily and warfarin, and cisplatin was started.
In mice, VEGF induced the growth of endothelial cells in liver tissue. No known allergies.
Paciente de 45 años, natural de Sevilla, que ingresa por dolor abdominal.
"""
_LOWER: dict[Device, Precision] = {"cpu": "int8", "cuda": "fp16"}
# The share of a word's probability that a lower precision may move to other labels, on average and at most.
_MEAN_SHIFT, _WORST_SHIFT = 0.02, 0.4


def load_engine(release: Release, options: EngineOptions, *, packed: bool = False) -> Engine:
    """Verify a release's files, and load it ready to tag.

    Raises FinerError if it is damaged or cannot run here. The same release, options and host always give the
    same graph. With the precision fp16, `packed` holds it to the packed graph that `auto` took earlier.
    """
    release.verify()
    engine = _choose(release, options, held_to_packed=packed)
    engine.session.open_lanes()
    return engine


def _choose(release: Release, options: EngineOptions, *, held_to_packed: bool) -> Engine:
    device, reasons = choose_device(options)
    tokenizer = (release.folder / TOKENIZER).read_text(encoding="utf-8")
    windower = Windower(tokenizer, layout=release.manifest.windows, max_tokens=release.manifest.max_tokens)

    def load(precision: Precision, options: EngineOptions, *, packed: bool = False) -> Engine:
        return Engine(release, windower, Session(release, device, precision, options, packed=packed), reasons)

    if options.precision != "auto":
        return _ready(load(options.precision, options, packed=held_to_packed))
    lower = _LOWER[device]
    if lower not in precisions_of(release.manifest.graph):
        reasons += (
            f"{lower} not taken: release {release.version} is a stock export, which has no such graph",
        )
        return _ready(load("fp32", options))
    # No graph is kept while the next one loads, so that a swap holds two models and no more.
    expected = _probe(load("fp32", options.model_copy(update={"batch_tokens": 0})))
    for packed in (True, False) if device == "cuda" and PACKED in release.files else (False,):
        name = f"packed {lower}" if packed else lower
        try:
            return _checked(load(lower, options, packed=packed), expected, name)
        except MemoryShortage:  # it may pass, and the gate and the tagger must come to the same graph
            raise
        except FinerError as error:
            reasons += (f"{name} not taken: {error}",)
    return _ready(load("fp32", options))


def choose_device(options: EngineOptions) -> tuple[Device, tuple[str, ...]]:
    """Return the device, and why `auto` passed over the GPU if it did.

    Raises FinerError if the options conflict, or need a GPU that cannot be used.
    """
    if (options.device, options.precision) in (("cpu", "fp16"), ("cuda", "int8")):
        raise FinerError(
            f"precision {options.precision} does not run on device {options.device}: fp16 is for cuda "
            "and int8 for cpu. Change one, or leave the precision at auto."
        )
    if options.device == "cpu" or options.precision == "int8":
        return "cpu", ()
    if (problem := cuda_problem()) is None:
        return "cuda", ()
    if options.device == "cuda" or options.precision == "fp16":
        raise FinerError(
            f"CUDA is needed but cannot be used: {problem}. To run on the CPU, set the device and the "
            "precision to auto."
        )
    return "cpu", (f"cuda not taken: {problem}",)


def probability_shift(found: Logits, expected: Logits) -> tuple[bool, str]:
    """Return whether a lower precision's logits are near enough to fp32's, and the distance in words."""
    shift = np.abs(softmax(found) - softmax(expected)).sum(axis=1) / 2
    measured = (
        f"probabilities differ from fp32 by {shift.mean():.4f} on average and {shift.max():.4f} at most"
    )
    return bool(shift.mean() <= _MEAN_SHIFT and shift.max() <= _WORST_SHIFT), measured


def _ready(engine: Engine) -> Engine:
    _run_largest_batch(engine)
    _probe(engine)
    return engine


def _checked(lower: Engine, expected: Logits, name: str) -> Engine:
    """Refuse a lower precision that strays from fp32, or lets a window's neighbours change its logits."""
    _run_largest_batch(lower)
    found = _probe(lower)
    near, measured = probability_shift(found, expected)
    if not near:
        raise FinerError(measured)
    with lower.session.explaining("failed on a test note"):
        alone = [lower.session.run([window])[0] for window in lower.windower.split(_PROBE)]
    if not np.array_equal(np.concatenate(alone), found):
        raise FinerError("on this host a sentence's logits depend on the rest of its batch")
    return replace(lower, reasons=(*lower.reasons, f"{name} taken: {measured}"))


def _run_largest_batch(engine: Engine) -> None:
    """On a GPU, run the batch that takes most memory: many short windows, each padded to full width."""
    session = engine.session
    if session.device == "cuda" and engine.release.manifest.graph == "tuned":
        with session.explaining("failed on its largest batch"):
            session.run(engine.windower.split("a") * most_windows(session.batch_tokens))


def _probe(engine: Engine) -> Logits:
    windows = engine.windower.split(_PROBE)
    with engine.session.explaining("failed on a test note"):
        logits = engine.logits(windows)
    if logits[0].shape[1] != len(engine.release.labels):
        raise FinerError(
            f"{engine.release.folder}: the graph's labels are not the manifest's. Export the model again."
        )
    engine.entities(windows, logits)
    return np.concatenate(logits)
