"""FINER's processes and command line. The supported Python API is `finer.client`."""
