"""Measure the tagger: `python -m benchmarks.tagging CORPUS --out FILE`. See docs/benchmarks-tagging.md.

Each step's figures go into FILE as it ends, and a step that is there already is skipped.
"""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # so that it also runs as a script

import finer_core  # noqa: F401  (switches telemetry off, so it comes before ONNX Runtime)
from benchmarks.tagbench import accuracy, host, memory, service, throughput
from benchmarks.tagbench.setting import Figures, Setting
from finer_core.files import atomic_path, write_atomic
from finer_core.weights.checkpoint import MODEL_FILES, WINDOWS, open_checkpoint

STEPS: dict[str, Callable[[Setting], Figures]] = {
    "workload": throughput.workload,
    "pipeline-sizes": throughput.pipeline_sizes,
    "throughput": throughput.throughput,
    "student": throughput.student,
    "accuracy": accuracy.accuracy,
    "served-accuracy": accuracy.served_accuracy,
    "agreement": accuracy.agreement,
    "overhead": service.overhead,
    "host": host.host,
    "latency": service.latency,
    "swaps": service.swaps,
    "overload": service.overload,
    "note-100k": partial(service.long_note, characters=100_000),
    "note-1m": partial(service.long_note, characters=1_000_000),
    **{f"memory-{name}": partial(memory.measure, load=load) for name, load in memory.LOADS.items()},
}


def _with_windows(model: str, windows: str, work: Path) -> str:
    """A folder of links to the model's files, whose config asks for this layout."""
    checkpoint = open_checkpoint(model)
    folder = work / f"{checkpoint.digest()[:12]}-{windows}"
    if not folder.exists():
        with atomic_path(folder) as partial:
            partial.mkdir()
            (partial / "config.json").write_text(json.dumps(checkpoint.config | {WINDOWS: windows}))
            for name in MODEL_FILES:
                if name != "config.json" and (checkpoint.folder / name).exists():
                    (partial / name).symlink_to((checkpoint.folder / name).absolute())
    return str(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="notes with a sentence to a line, such as MACCROBAT")
    parser.add_argument("--out", type=Path, default=Path("runs/tagging.json"))
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--notes", type=int, default=50, help="notes in a throughput pass")
    parser.add_argument("--callers", type=int, default=8, help="callers in a throughput pass")
    parser.add_argument("--seconds", type=float, default=10, help="length of each spell of load")
    parser.add_argument("--peer-python", help="a Python with optimum-onnx, openvino and nncf")
    parser.add_argument("--released", type=Path, help="a checkout of the released commit, for `host`")
    parser.add_argument("--windows", choices=("sentences", "context"), default="sentences")
    parser.add_argument("--trained", help="a trained model, for the accuracy steps and `student`")
    parser.add_argument("--trained-test", type=Path, help="its annotated test set")
    arguments = parser.parse_args()
    arguments.model = _with_windows(arguments.model, arguments.windows, arguments.out.parent)
    setting = Setting(**{field.name: getattr(arguments, field.name) for field in fields(Setting)})
    for step in arguments.steps:
        if not (figures := setting.results.get(step)):
            figures = STEPS[step](setting)
            write_atomic(setting.out, json.dumps(setting.results | {step: figures}, indent=1).encode())
        print(step, json.dumps(figures) if figures else "skipped: see --help", flush=True)


if __name__ == "__main__":
    main()
