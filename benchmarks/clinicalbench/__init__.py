"""The steps of `benchmarks.clinical`."""
