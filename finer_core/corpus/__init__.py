"""Annotated corpora: `reading` is the way in, and `formats` has one module per format."""
