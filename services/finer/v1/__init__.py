"""Generated from proto/finer/v1 by `make stubs`."""
