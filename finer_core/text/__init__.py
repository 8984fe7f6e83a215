"""Text as training, the gate and the tagger all see it."""
