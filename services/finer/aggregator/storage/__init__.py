"""What the aggregator keeps in its folder: state.sqlite, the models' weights and a pending sum."""
