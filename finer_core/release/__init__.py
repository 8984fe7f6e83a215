"""Releases on disk, and the store that a learner writes and a tagger follows."""
