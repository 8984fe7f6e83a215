"""A module with a `FORMAT` for each format, and what they share. `detection.FORMATS` lists them."""
