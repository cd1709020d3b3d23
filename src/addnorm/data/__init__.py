"""Reading the user's files, and turning their cells into arrays and tokens."""
