"""Which release the tagger serves: the gate, promotion, the incumbent and repairs."""
