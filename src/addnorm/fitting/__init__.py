"""`fit`: from a table to a trained, scored and saved model."""

from addnorm.fitting.flow import fit

__all__ = ["fit"]
