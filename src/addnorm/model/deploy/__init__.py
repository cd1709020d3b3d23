"""Writing, quantising and running ONNX graphs. Only `graph` imports torch."""
