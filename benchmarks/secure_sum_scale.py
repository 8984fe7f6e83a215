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
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from benchmarks.sumbench.sites import CHANGE, TYPE, Updates, found, take_part
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.node.remote.client import AggregatorClient
from finer.node.remote.model_cache import ModelCache
from finer.node.storage.directory import NodeDirectory
from finer.runtime.children import Child, start_child, stop_children
from finer_core.weights.model import grow

_LONGEST_SECONDS = 900


def measure(folder: Path, options: argparse.Namespace) -> dict[str, object]:
    with socket.create_server(("127.0.0.1", 0)) as held:
        address = f"127.0.0.1:{held.getsockname()[1]}"
    home, sites = found(
        folder,
        address,
        options.sites,
        encoder=options.encoder,
        lora_rank=options.lora_rank,
        bits=options.bits,
    )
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
        fetched = _fetch(home, sites[-1])
    finally:
        stop.set()
        stop_children([child], seconds=20)

    card, parameters = home.registry.latest(), sum(tensor.size for tensor in start.tensors.values())
    published = home.registry.load(card.ref).tensors
    if (
        max(np.abs(published[name] - before - CHANGE).max() for name, before in start.tensors.items())
        > CHANGE / 20
    ):
        raise SystemExit("The published model is not the mean of the updates.")
    return {
        "sites": options.sites,
        "contributors": card.contributors,
        "parameters": parameters,
        "upload_bytes_per_parameter": updates.vector_bytes / parameters,
        "download_bytes_per_parameter": fetched / parameters,
        "round_seconds": seconds,
        "aggregator_cpu_seconds": busy,
        "idle_megabytes": idle / 1e6,
        "peak_megabytes": peak / 1e6,
        "peak_vectors": peak / updates.vector_bytes,
    }


def _fetch(home: AggregatorDirectory, site: NodeDirectory) -> int:
    """Have a site that holds model 0 get the new model, and return the bytes that it downloaded."""
    sizes = []

    class Counting(AggregatorClient):
        def weights(self, version: int, path: Path, *, max_bytes: int) -> None:
            super().weights(version, path, max_bytes=max_bytes)
            sizes.append(path.stat().st_size)

        def change(self, version: int, path: Path, *, max_bytes: int) -> None:
            super().change(version, path, max_bytes=max_bytes)
            sizes.append(path.stat().st_size)

    with closing(Counting(site.settings.aggregator, site.identity.tls())) as client:
        models = ModelCache(site, home.base_model(), lambda: client)
        models.load(models.card(0))
        sizes.clear()
        models.load(models.card(1))
    return sum(sizes)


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
    parser.add_argument("--bits", type=int, choices=(16, 32), default=16)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(Path(folder), parser.parse_args())))


if __name__ == "__main__":
    main()
