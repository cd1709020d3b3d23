"""Upgrading what earlier releases stored, as it is read. `formats` upgrades model folders, and `pickles` users' pickles.

An unfinished run needs its data to be upgraded, so `pipeline.legacy` does that.
"""
