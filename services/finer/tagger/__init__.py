"""The tagging service: transport (servicer), queue (admission, batcher) and model (follower)."""
