"""Adapters that turn the formats of annotation tools and NLP libraries into an ordinary `Table`, one per file."""
