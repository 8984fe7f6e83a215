"""Differential privacy at a site: its budget, and the attestations of what it has spent."""
