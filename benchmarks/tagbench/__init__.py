"""The parts of benchmarks/tagging.py."""
