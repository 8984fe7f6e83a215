version: v2
modules:
  - path: proto
lint:
  use: [STANDARD, COMMENTS]
  # TagStream carries the same messages as Tag, so that callers can switch between the two.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/finer/v1/tagging.proto]
    RPC_REQUEST_STANDARD_NAME: [proto/finer/v1/tagging.proto]
    RPC_RESPONSE_STANDARD_NAME: [proto/finer/v1/tagging.proto]
breaking:
  use: [FILE]
