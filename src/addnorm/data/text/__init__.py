"""Text: tokenizers, vocabularies, windows, and spans such as entities and answers."""
