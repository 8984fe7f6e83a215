"""The HTTP adapter of the tagging service."""
