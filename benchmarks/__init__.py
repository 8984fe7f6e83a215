"""Benchmarks. A package, because Opacus installs one of this name that would otherwise be found first."""
