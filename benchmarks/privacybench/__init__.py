"""The parts of the benchmark of private training."""
