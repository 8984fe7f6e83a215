"""Local training: the network, the objectives and the entropy signal. Needs torch."""
