"""Trained models: what they can do, and how they are opened."""

from addnorm.model.base import Model
from addnorm.model.loading import load

__all__ = ["Model", "load"]
