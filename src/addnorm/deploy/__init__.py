"""Networks as ONNX graphs. Only `graph` imports torch."""
