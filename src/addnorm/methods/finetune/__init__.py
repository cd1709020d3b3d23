"""Fine-tuning BERT on labelled texts, entities or answers."""
