"""Long documents: n-grams choose the passages that matter, and another method reads only those."""
