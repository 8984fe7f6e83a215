"""What `finer evaluate` measures and prints."""
