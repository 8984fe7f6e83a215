"""The aggregator as a node sees it: the gRPC client, and local copies of what it publishes."""
