"""Upgrading what earlier releases stored, as it is read.

`formats` upgrades model folders and bundles, and `pickles` opens users' pickles. An unfinished run needs its data to be
upgraded, so `pipeline.legacy` does that.
"""
