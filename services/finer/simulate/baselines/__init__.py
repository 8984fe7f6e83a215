"""Published methods to compare with. Nodes do not offer them."""
