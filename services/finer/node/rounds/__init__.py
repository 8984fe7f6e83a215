"""The site's half of a round: check-in, polls, training and the steps of the secure sum."""
