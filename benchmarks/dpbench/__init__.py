"""Parts of the benchmark of differentially private training."""
