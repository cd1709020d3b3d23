"""Table columns: their types, their numeric features, validation splits and leak checks."""
