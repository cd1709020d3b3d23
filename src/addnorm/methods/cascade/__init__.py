"""A cascade: an n-gram model answers first, and another model takes the rows that it is unsure of."""
