"""A site's quantising and masking, its bytes, and the unmasking, beside Flower's SecAgg. One thread each.

    python benchmarks/secure_sum.py [--json] [--flower PYTHON]

Without --flower, it installs Flower into an environment of its own under the temporary folder, once.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from finer.runtime.wire import to_wire
from finer.v1 import federation_pb2 as pb
from finer_core.federation.averaging import apply_update, encode_update, update_length
from finer_core.federation.quantiser import Quantiser
from finer_core.secagg.aggregator import AggregatorSum
from finer_core.secagg.messages import SiteMessage
from finer_core.secagg.parameters import SumParameters
from finer_core.secagg.site import SiteSum
from finer_core.text.labels import Labels
from finer_core.trust.signatures import SigningKey
from finer_core.weights.model import Model

FLOWER = "flwr==1.42.0"
TENSORS = 40
REPEATS = 3
_ID = "0" * 32  # as long as an instruction's


def measure_finer(sites: int, size: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    trained = {str(n): np.float32(0.01) * random.standard_normal(size, np.float32) for n in range(TENSORS)}
    start = Model(Labels(("TYPE",)), {name: np.full(size, 0, np.float32) for name in trained})
    sums = [_one_sum(sites, start, trained) for _ in range(REPEATS)]
    return {name: float(np.median([one[name] for one in sums])) for name in sums[0]}


def _one_sum(sites: int, start: Model, trained: dict[str, Any]) -> dict[str, float]:
    keys = {f"site-{n}": SigningKey() for n in range(sites)}
    cohort = {name: key.public for name, key in keys.items()}
    terms = SumParameters(
        attempt=_ID, cohort=cohort, max_colluders=1, length=update_length(start), binding=b"bench"
    )
    members, aggregator = {name: SiteSum(terms, name, keys[name]) for name in keys}, AggregatorSum(terms)
    quantiser, sent, masking = Quantiser(sites=sites, max_weight=1000), 0, []

    def receive(field: str, replies: dict[str, SiteMessage]) -> int:
        for name, reply in replies.items():
            aggregator.receive(name, reply)
        return sum(
            pb.ReplyRequest(instruction_id=_ID, **{field: to_wire(r)}).ByteSize() for r in replies.values()
        )

    sent += receive("advertisement", {name: site.advertise() for name, site in members.items()})
    key_list = aggregator.close_keys()
    sent += receive("dealt", {name: site.deal(key_list) for name, site in members.items()})
    for name, delivery in aggregator.close_shares().items():
        started = time.perf_counter()
        vector = encode_update(start, trained, weight=1000, covers=("TYPE",), quantiser=quantiser)
        masked = members[name].mask(delivery, vector)
        sent += sum(len(pb.UploadRequest(instruction_id=_ID, chunk=c).SerializeToString()) for c in masked)
        masking.append(time.perf_counter() - started)
        aggregator.add_input(name, masked.__iter__)
    survivors = aggregator.close_inputs()
    sent += receive("confirmation", {name: site.confirm(survivors) for name, site in members.items()})
    request = aggregator.close_confirmations()
    revealed: dict[str, SiteMessage] = {name: site.unmask(request) for name, site in members.items()}
    started = time.perf_counter()
    sent += receive("revealed", revealed)
    mean = apply_update(start, aggregator.finish(), contributors=sites, quantiser=quantiser).tensors
    return {
        "unmask_seconds": time.perf_counter() - started,
        "mask_seconds": float(np.median(masking)),
        "bytes_per_parameter": sent / sites / sum(tensor.size for tensor in trained.values()),
        "largest_error": max(float(np.abs(mean[name] - trained[name]).max()) for name in trained),
    }


def measure_flower(python: Path, sites: int, size: int) -> Any:
    script = Path(__file__).parent / "sumbench" / "flower.py"
    command = [str(part) for part in (python, "-P", script, sites, TENSORS, size, REPEATS)]
    environment = os.environ | {"FLWR_TELEMETRY_ENABLED": "0"}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def install_flower() -> Path:
    folder = Path(tempfile.gettempdir()) / f"finer-flower-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        sys.exit(f"{folder} belongs to another user. Pass --flower.")
    python, ready = folder / "bin" / "python", folder / FLOWER
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", FLOWER], check=True, stdout=sys.stderr)
        ready.touch()
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sites", type=int, default=10)
    parser.add_argument("--parameters", type=int, default=20_000_000)
    parser.add_argument("--flower", type=Path, metavar="PYTHON", help="an interpreter that has flwr")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    size = options.parameters // TENSORS
    flower = measure_flower(options.flower or install_flower(), options.sites, size)
    finer = measure_finer(options.sites, size)
    if max(finer["largest_error"], flower["largest_error"]) > 1e-4:
        sys.exit("A sum came out wrong, so its time means nothing.")
    result = {
        "sites": options.sites,
        "parameters": size * TENSORS,
        "mask_speedup": flower["mask_seconds"] / finer["mask_seconds"],
        "unmask_speedup": flower["unmask_seconds"] / finer["unmask_seconds"],
        "bytes_per_parameter": finer["bytes_per_parameter"],
    }
    if options.json:
        print(json.dumps(result | {"finer": finer, "flower": flower}))
        return
    print(f"{'':<22}{'FINER':>12}{'Flower ' + flower['version']:>16}")
    for name in finer:
        print(f"{name:<22}{finer[name]:>12.5g}{flower[name]:>16.5g}")
    print(f"Masking is {result['mask_speedup']:.1f}x as fast, and unmasking {result['unmask_speedup']:.1f}x.")


if __name__ == "__main__":
    main()
