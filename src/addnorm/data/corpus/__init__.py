"""Raw text for pre-training: streaming it, caching its tokens, and drawing masked examples."""
