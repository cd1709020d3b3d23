"""Making a trained model smaller, for `export --int8` and `export --max-size`."""
