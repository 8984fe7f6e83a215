"""Text handling that training, the gate and the tagger share: windows, labels, decoding and scoring."""
