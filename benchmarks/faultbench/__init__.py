"""The parts of `benchmarks.faults` and `benchmarks.soak`."""
