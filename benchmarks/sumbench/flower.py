"""Flower's side of the comparison, in Flower's environment: flower.py SITES SHARES TENSORS SIZE REPEATS.

With as many shares as sites it is SecAgg. With fewer it is SecAgg+, whose sites mask with their neighbours.
"""

import json
import sys
import time
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np

# The defaults of Flower's SecAggWorkflow.
CLIP, LEVELS, MODULUS, MAX_WEIGHT = 8.0, 2**22, 2**32, 1000.0


def main(sites: int, shares: int, tensors: int, size: int, repeats: int) -> None:
    client = import_module("flwr.client.mod.secure_aggregation.secaggplus_mod")
    server = import_module("flwr.server.workflow.secure_aggregation.secaggplus_workflow")
    key = client.Key
    setup = {
        key.SAMPLE_NUMBER: sites,
        key.SHARE_NUMBER: shares,
        key.THRESHOLD: 2 * shares // 3 + 1,
        key.CLIPPING_RANGE: CLIP,
        key.TARGET_RANGE: LEVELS,
        key.MOD_RANGE: MODULUS,
        key.MAX_WEIGHT: MAX_WEIGHT,
    }
    states = {n: client.SecAggPlusState(nid=n) for n in range(1, sites + 1)}
    public = {str(n): list(client._setup(state, setup).values()) for n, state in states.items()}
    inboxes: dict[int, dict[str, list[Any]]] = {
        n: {key.SOURCE_LIST: [], key.CIPHERTEXT_LIST: []} for n in states
    }
    for n, state in states.items():
        ring = {(n - 1 + step) % sites + 1 for step in range(-(shares // 2), shares // 2 + 1)}
        dealt = client._share_keys(state, {str(peer): public[str(peer)] for peer in ring})
        for holder, share in zip(dealt[key.DESTINATION_LIST], dealt[key.CIPHERTEXT_LIST], strict=True):
            inboxes[holder][key.SOURCE_LIST].append(n)
            inboxes[holder][key.CIPHERTEXT_LIST].append(share)

    random = np.random.default_rng(0)
    update = [0.01 * random.standard_normal(size, np.float32) for _ in range(tensors)]
    parameters = server.ndarrays_to_parameters(update)
    masking, unmasking, total = [], [], None
    for n, state in states.items():
        started = time.process_time()
        sent = client._collect_masked_vectors(state, inboxes[n], 1000, parameters)[key.MASKED_PARAMETERS]
        masking.append(time.process_time() - started)
        arrays = [server.bytes_to_ndarray(data) for data in sent]
        total = arrays if total is None else server.parameters_addition(total, arrays)
    masked = server.parameters_mod(total, MODULUS)

    for _ in range(repeats):
        # The calls of the workflow's `unmask_stage`, which itself needs a running Flower server.
        started = time.process_time()
        total = masked
        for n in states:
            held = (state.rd_seed_share_dict for state in states.values())
            seed = server.combine_shares([dealt[n] for dealt in held if n in dealt])
            mask = server.pseudo_rand_gen(seed, MODULUS, server.get_parameters_shape(total))
            total = server.parameters_subtraction(total, mask)
        weight, total = server.factor_extract(server.parameters_mod(total, MODULUS))
        mean = server.dequantize(total, CLIP, LEVELS)
        for tensor in mean:
            tensor -= (sites - 1) * CLIP
            tensor *= LEVELS / weight
        unmasking.append(time.process_time() - started)
    result = {
        "version": version("flwr"),
        "mask_seconds": float(np.median(masking)),
        "unmask_seconds": float(np.median(unmasking)),
        "bytes_per_parameter": sum(map(len, sent)) / (tensors * size),
        "largest_error": max(float(np.abs(a - b).max()) for a, b in zip(mean, update, strict=True)),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
