"""A real federation on loopback, and the synthetic notes that it learns from."""
