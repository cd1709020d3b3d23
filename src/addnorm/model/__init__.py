"""`Model`, and `load`, which opens a saved one."""

from addnorm.model.base import Model
from addnorm.model.loading import load

__all__ = ["Model", "load"]
