"""Writes notes for annotation tools, with people's annotations or with a model's suggestions."""
