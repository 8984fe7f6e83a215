"""`finer doctor`: what will not work on this host, and the remedy."""
