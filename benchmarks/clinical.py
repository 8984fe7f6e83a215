"""Measure assertion, codes and de-identification: `python -m benchmarks.clinical $FINER_CORPORA --out FILE`.

Each step's figures go into FILE as it ends, and a step that is there already is skipped. See
docs/benchmarks-clinical.md.
"""

import argparse
import json
from pathlib import Path

import finer_core  # noqa: F401  (switches telemetry off, so it comes before ONNX Runtime)
from benchmarks.clinicalbench import accuracy, cost
from benchmarks.clinicalbench.setting import Setting
from finer_core.files import write_atomic

STEPS = {
    "assertion": accuracy.assertion,
    "sections": accuracy.sections,
    "codes": accuracy.codes,
    "identifiers": accuracy.identifiers,
    "vocabulary": cost.vocabulary,
    "overhead": cost.overhead,
    "length": cost.length,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="the folder of public corpora")
    parser.add_argument("--out", type=Path, default=Path("runs/clinical.json"))
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--tune", action="store_true", help="score the development splits")
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--peer-python", help="with negspacy, Presidio, scikit-learn and en_core_web_sm")
    parser.add_argument("--medspacy-python", help="with medspaCy, which needs NumPy 1")
    given = parser.parse_args()
    setting = Setting(given.corpora, given.tune, given.model, given.peer_python, given.medspacy_python)
    for step in given.steps:
        results = json.loads(given.out.read_bytes()) if given.out.exists() else {}
        if (name := step + ", development" * given.tune) not in results:
            results[name] = STEPS[step](setting)
            write_atomic(given.out, json.dumps(results, indent=1).encode() + b"\n")
        print(name, json.dumps(results[name]), flush=True)


if __name__ == "__main__":
    main()
