"""The `Model` classes, and `load`, which opens a saved model."""

from addnorm.model.base import Model
from addnorm.model.loading import load
from addnorm.store.migrations.pickles import add_aliases

add_aliases()

__all__ = ["Model", "load"]
