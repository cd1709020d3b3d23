"""Pre-training BERT on raw text: masked LM and next-sentence prediction."""
