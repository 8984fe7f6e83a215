"""A hospital's node: it stores annotated notes, takes part in rounds, and decides what the tagger serves."""
