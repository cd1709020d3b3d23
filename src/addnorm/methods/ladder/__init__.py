"""The ladder for texts: n-grams, a linear head on frozen layers, and fine-tuning, as far as held-out rows ask."""
