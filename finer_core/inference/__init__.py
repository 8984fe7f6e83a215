"""Running a release on ONNX Runtime."""
