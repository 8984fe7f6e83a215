"""A site's quantising and masking, its bytes, and the unmasking, beside the release's and Flower's.

    python benchmarks/secure_sum.py [--json] [--flower PYTHON]
    python benchmarks/secure_sum.py --sites 100 --shares 15 --parameters 4000000 --repeats 1

Times are CPU seconds of one thread. The release's code comes from git's history.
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
from finer_core.federation.bound import DEFAULT_BOUND
from finer_core.federation.change import encode_change
from finer_core.federation.narrow import narrowed
from finer_core.federation.published import encode_weights
from finer_core.federation.quantiser import Quantiser
from finer_core.secagg.aggregator import AggregatorSum
from finer_core.secagg.messages import SiteMessage
from finer_core.secagg.parameters import SumParameters
from finer_core.secagg.site import SiteSum
from finer_core.text.labels import Labels
from finer_core.trust.signatures import SigningKey
from finer_core.weights.model import Model
from finer_core.weights.recipe import Recipe

FLOWER = "flwr==1.42.0"
TENSORS = 40
RELEASED = "c0cfe14"
_CHANGE = 0.01  # its standard deviation
_RECIPE = Recipe(learning_rate=6e-4)  # whose 16-bit range holds such a change
# The release's own benchmark, on the same clock as this one.
_IN_THE_RELEASE = """
import json, runpy, sys, time
time.perf_counter = time.process_time
measure = runpy.run_path("benchmarks/secure_sum.py")["measure_finer"]
sites, size, measure.__globals__["REPEATS"] = map(int, sys.argv[1:])
print(json.dumps(measure(sites, size)))
"""
_ID = "0" * 32  # as long as an instruction's


def measure_finer(sites: int, size: int, repeats: int, *, bits: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    trained = {str(n): np.float32(_CHANGE) * random.standard_normal(size, np.float32) for n in range(TENSORS)}
    start = Model(Labels(("TYPE",)), {name: np.full(size, 0, np.float32) for name in trained})
    quantiser = Quantiser(sites=sites, max_weight=1000)
    if bits == 16:
        quantiser = narrowed(quantiser, _RECIPE, has_teacher=False)
    sums = [_one_sum(quantiser, start, trained) for _ in range(repeats)]
    return {name: float(np.median([one[name] for one in sums])) for name in sums[0]}


def _one_sum(quantiser: Quantiser, start: Model, trained: dict[str, Any]) -> dict[str, float]:
    sites, length = quantiser.sites, update_length(start, quantiser)
    keys = {f"site-{n}": SigningKey() for n in range(sites)}
    cohort = {name: key.public for name, key in keys.items()}
    terms = SumParameters(attempt=_ID, cohort=cohort, max_colluders=1, length=length, binding=b"bench")
    members, aggregator = {name: SiteSum(terms, name, keys[name]) for name in keys}, AggregatorSum(terms)
    sent, masking = 0, []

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
        started = time.process_time()
        vector = encode_update(
            start, trained, weight=1000, covers=("TYPE",), quantiser=quantiser, bound=DEFAULT_BOUND
        )
        masked = members[name].mask(delivery, vector)
        sent += sum(len(pb.UploadRequest(instruction_id=_ID, chunk=c).SerializeToString()) for c in masked)
        masking.append(time.process_time() - started)
        aggregator.add_input(name, masked.__iter__)
    survivors = aggregator.close_inputs()
    sent += receive("confirmation", {name: site.confirm(survivors) for name, site in members.items()})
    request = aggregator.close_confirmations()
    revealed: dict[str, SiteMessage] = {name: site.unmask(request) for name, site in members.items()}
    started = time.process_time()
    sent += receive("revealed", revealed)
    model, steps = apply_update(start, aggregator.finish(), contributors=sites, quantiser=quantiser)
    unmasking, mean = time.process_time() - started, model.tensors
    fetched = sum(map(len, encode_change(model, steps))) if steps else len(encode_weights(model))
    parameters = sum(tensor.size for tensor in trained.values())
    return {
        "unmask_seconds": unmasking,
        "mask_seconds": float(np.median(masking)),
        "bytes_per_parameter": sent / sites / parameters,
        "download_bytes_per_parameter": fetched / parameters,
        "largest_error": max(float(np.abs(mean[name] - trained[name]).max()) for name in trained),
    }


def measure_released(sites: int, size: int, repeats: int) -> Any:
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "archive", RELEASED], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        command = [sys.executable, "-c", _IN_THE_RELEASE, *map(str, (sites, size, repeats))]
        environment = os.environ | {"PYTHONPATH": f"{tree}:{tree}/services"}
        return json.loads(subprocess.check_output(command, cwd=tree, env=environment))


def measure_flower(python: Path, sites: int, shares: int, size: int, repeats: int) -> Any:
    script = Path(__file__).parent / "sumbench" / "flower.py"
    command = [str(part) for part in (python, "-P", script, sites, shares, TENSORS, size, repeats)]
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
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shares", type=int, help="an odd number below --sites, for Flower's SecAgg+")
    parser.add_argument("--flower", type=Path, metavar="PYTHON", help="an interpreter that has flwr")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    sites, size, repeats = options.sites, options.parameters // TENSORS, options.repeats
    if options.shares and not (2 < options.shares < sites and options.shares % 2):
        parser.error("--shares must be odd, at least 3 and below --sites")
    flower = measure_flower(options.flower or install_flower(), sites, options.shares or sites, size, repeats)
    finer = measure_finer(sites, size, repeats, bits=16)
    columns = {
        "finer": finer,
        "finer_32_bits": measure_finer(sites, size, repeats, bits=32),
        "released": measure_released(sites, size, repeats),
        "flower": flower,
    }
    if max(column["largest_error"] for column in columns.values()) > _CHANGE / 20:
        sys.exit("A sum came out wrong, so its time means nothing.")
    result = {
        "sites": sites,
        "parameters": size * TENSORS,
        "mask_speedup": flower["mask_seconds"] / finer["mask_seconds"],
        "unmask_speedup": flower["unmask_seconds"] / finer["unmask_seconds"],
        "bytes_per_parameter": finer["bytes_per_parameter"],
    }
    if options.json:
        print(json.dumps(result | columns))
        return
    titles = ("16 bits", "32 bits", RELEASED, f"Flower {flower['version']}")
    print(" " * 30 + "".join(f"{title:>15}" for title in titles))
    for name in finer:
        cells = (f"{column[name]:.5g}" if name in column else "" for column in columns.values())
        print(f"{name:<30}" + "".join(f"{cell:>15}" for cell in cells))
    print(f"Masking is {result['mask_speedup']:.1f}x as fast, and unmasking {result['unmask_speedup']:.1f}x.")


if __name__ == "__main__":
    main()
