"""Planning and training: `fit`, `pretrain`, `compare` and `inspect`. Start with the training flow in `flow.py`."""
