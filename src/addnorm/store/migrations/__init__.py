"""Upgrading what earlier releases stored, as it is read. No other code knows an earlier format."""
