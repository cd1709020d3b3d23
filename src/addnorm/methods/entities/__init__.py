"""Finding entities by scoring spans: with BERT's top layers trained, or from few examples on a frozen BERT."""
