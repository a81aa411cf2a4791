"""Weights from other toolkits, and ONNX for other runtimes."""
