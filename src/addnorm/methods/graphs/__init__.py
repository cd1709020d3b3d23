"""Building the ONNX graphs of a bundle. `whole.py` joins the parts, each of which repeats a step of `predict`."""
