"""One whole round of a real `finer aggregator run`, over gRPC and mutual TLS, with sites that do not train.

    python -m benchmarks.secure_sum_scale --sites 5 --encoder google-bert/bert-base-cased
    python -m benchmarks.secure_sum_scale --sites 100 --dropping 33 --lora-rank 24

The sites are threads of this process, each a learner's own half of the protocol. Those that drop out do so
after dealing their shares, which costs the aggregator most. Prints one JSON object. Needs Linux.
"""

import argparse
import json
import re
import socket
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.sumbench.sites import CHANGE, TYPE, Updates, found, take_part
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime.children import Child, start_child, stop_children
from finer_core.federation.averaging import update_length
from finer_core.weights.model import grow

_LONGEST_SECONDS = 900


def measure(folder: Path, options: argparse.Namespace) -> dict[str, object]:
    with socket.create_server(("127.0.0.1", 0)) as held:
        address = f"127.0.0.1:{held.getsockname()[1]}"
    home, sites = found(folder, address, options.sites, encoder=options.encoder, lora_rank=options.lora_rank)
    start = grow(home.registry.load(home.registry.latest().ref), [TYPE])
    updates, stop = Updates(start), threading.Event()
    with (folder / "log").open("wb") as log:
        child = start_child(["aggregator", "run", "--dir", home.folder], output=log)
    try:
        while b"listening" not in (folder / "log").read_bytes():
            if child.poll() is not None:
                raise SystemExit((folder / "log").read_text())
            time.sleep(0.1)
        process = psutil.Process(child.pid)
        idle, busy = process.memory_info().rss, sum(process.cpu_times()[:2])
        for n, site in enumerate(sites):
            arguments = (site, updates, stop, n < options.dropping)
            threading.Thread(target=take_part, args=arguments, daemon=True).start()
        seconds = _run_round(home, child)
        busy = sum(process.cpu_times()[:2]) - busy
        status = Path(f"/proc/{child.pid}/status").read_text()
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    finally:
        stop.set()
        stop_children([child], seconds=20)

    card, size = home.registry.latest(), 4 * update_length(start)
    published = home.registry.load(card.ref).tensors
    if max(np.abs(published[name] - before - CHANGE).max() for name, before in start.tensors.items()) > 1e-5:
        raise SystemExit("The published model is not the mean of the updates.")
    return {
        "sites": options.sites,
        "contributors": card.contributors,
        "parameters": size // 4,
        "round_seconds": seconds,
        "aggregator_cpu_seconds": busy,
        "idle_megabytes": idle / 1e6,
        "peak_megabytes": peak / 1e6,
        "peak_vectors": peak / size,
    }


def _run_round(home: AggregatorDirectory, child: Child) -> float:
    number, started = home.rounds.request("operator"), time.monotonic()
    while (round := home.rounds.get(number)) is None or not round.ended_at:
        if child.poll() is not None:
            raise SystemExit(f"The aggregator ended with status {child.returncode}.")
        if time.monotonic() > started + _LONGEST_SECONDS:
            raise SystemExit("The round did not end.")
        time.sleep(0.2)
    if round.state != "published":
        raise SystemExit(round.detail)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sites", type=int, default=5)
    parser.add_argument("--dropping", type=int, default=0)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--lora-rank", type=int, default=0)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(Path(folder), parser.parse_args())))


if __name__ == "__main__":
    main()
