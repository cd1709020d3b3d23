"""The encoder-decoder Transformer, trained on sentence pairs."""
