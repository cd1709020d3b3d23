"""Training a sentence encoder on pairs, so that a text finds its partner."""
