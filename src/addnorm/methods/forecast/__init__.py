"""Forecasts by MLPs that all series share, blended with two classical methods as a back-test decides."""
