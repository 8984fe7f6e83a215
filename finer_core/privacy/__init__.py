"""Differential privacy's terms and arithmetic. The training is in `finer_core.learning.private`."""
