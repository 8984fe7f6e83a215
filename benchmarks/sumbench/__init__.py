"""Parts of the benchmarks of the secure sum."""
