"""Reading the user's files into a `Table`, and writing results back to files."""
