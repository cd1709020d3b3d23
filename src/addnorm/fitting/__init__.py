"""The jobs that train: `fit`, `pretrain` and `compare`."""

from addnorm.fitting.comparing import compare
from addnorm.fitting.flow import fit
from addnorm.fitting.pretraining import pretrain

__all__ = ["compare", "fit", "pretrain"]
