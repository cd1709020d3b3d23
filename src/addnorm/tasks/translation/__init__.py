"""Text to text, from paired examples. Only `lesson` and `decoding` import torch."""
