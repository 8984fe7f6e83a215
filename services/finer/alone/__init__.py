"""Training on one machine, with no federation."""
