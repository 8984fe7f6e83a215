"""FINER's algorithms. Internal: the supported Python API is `finer.client`."""

import os

# Both libraries read their switch once, at import, so it has to be set before anything imports them.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
