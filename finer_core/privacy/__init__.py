"""Differential privacy's settings and accounting. The training is in `finer_core.learning.private`."""
