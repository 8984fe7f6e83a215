"""Export weights as ONNX graphs, without torch."""
