"""Model weights as numpy arrays, for the processes that have no torch."""
