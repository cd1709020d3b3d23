"""Linear models: the baseline of every task with one target for each row, and the first stage of a cascade."""
