"""Verify, load, warm and check a release, choosing its device and precision."""

from dataclasses import replace

import numpy as np

from finer_core.errors import FinerError
from finer_core.inference.engine import Engine
from finer_core.inference.options import Device, EngineOptions
from finer_core.inference.session import Session, cuda_problem
from finer_core.release.manifest import TOKENIZER, Precision, Release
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


def load_engine(release: Release, options: EngineOptions) -> Engine:
    """Verify a release's files, and load it ready to tag.

    Raises FinerError if it is damaged or cannot run here. The same release, options and host always give the
    same graph.
    """
    release.verify()
    engine = _choose(release, options)
    engine.session.open_lanes()
    return engine


def _choose(release: Release, options: EngineOptions) -> Engine:
    device, reasons = choose_device(options)
    tokenizer = (release.folder / TOKENIZER).read_text(encoding="utf-8")
    windower = Windower(tokenizer, layout=release.manifest.windows, max_tokens=release.manifest.max_tokens)

    def load(precision: Precision) -> tuple[Engine, Logits]:
        engine = Engine(release, windower, Session(release, device, precision, options), reasons)
        return engine, _warm(engine)

    if options.precision != "auto":
        return load(options.precision)[0]
    full, expected = load("fp32")
    try:
        lower, found = load(_LOWER[device])
        reason = _compare(lower, found, expected)
    except FinerError as error:
        return replace(full, reasons=(*reasons, f"{_LOWER[device]} not taken: {error}"))
    return replace(lower, reasons=(*reasons, reason))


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


def _warm(engine: Engine) -> Logits:
    windows = engine.windower.split(_PROBE)
    place = f"{engine.release.folder}, in {engine.session.precision} on {engine.session.device}"
    try:
        logits = engine.logits(windows)
    except Exception as error:  # ONNX Runtime's errors share no base class; the text is our own
        raise FinerError(f"{place}: failed on a test note: {error}") from None
    if logits[0].shape[1] != len(engine.release.labels):
        raise FinerError(f"{place}: the graph's labels are not the manifest's. Export the model again.")
    engine.entities(windows, logits)
    return np.concatenate(logits)


def _compare(lower: Engine, found: Logits, expected: Logits) -> str:
    """Refuse a lower precision that strays from fp32, or lets a window's neighbours change its logits."""
    shift = np.abs(softmax(found) - softmax(expected)).sum(axis=1) / 2
    measured = (
        f"probabilities differ from fp32 by {shift.mean():.4f} on average and {shift.max():.4f} at most"
    )
    if shift.mean() > _MEAN_SHIFT or shift.max() > _WORST_SHIFT:
        raise FinerError(measured)
    (alone,) = lower.logits(lower.windower.split(_PROBE)[:1])
    if not np.array_equal(alone, found[: len(alone)]):
        raise FinerError("on this host a sentence's logits depend on the rest of its batch")
    return f"{lower.session.precision} taken: {measured}"
