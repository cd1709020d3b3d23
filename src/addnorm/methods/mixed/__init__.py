"""Text beside other columns: BERT learns to correct a table ensemble's logits."""
