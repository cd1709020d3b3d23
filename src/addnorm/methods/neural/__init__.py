"""What the methods that train a network share."""
