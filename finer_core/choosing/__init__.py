"""Chooses the notes that are worth annotating."""
