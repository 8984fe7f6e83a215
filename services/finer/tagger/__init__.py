"""The tagger: a transport (grpc_api) over the service, its queue (admission, batcher) and the model."""
