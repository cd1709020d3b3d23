"""A table with dates as time series: their frequency, their columns, their values and their calendar."""
