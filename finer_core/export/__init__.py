"""Weights to ONNX graphs, without torch."""
