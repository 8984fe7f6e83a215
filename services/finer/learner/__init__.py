"""A hospital's learner: keeps its examples, joins rounds, and gates what the tagger serves."""
