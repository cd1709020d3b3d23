"""The training module of a mixed model, whose training rows each get the ensemble members that never saw them."""

from dataclasses import dataclass
from typing import Any

from addnorm.data.io.table import Rows
from addnorm.methods.finetune.training import TextModule


@dataclass(frozen=True)
class MixedModule(TextModule):
    folds: Rows | None = None

    @property
    def train_encoded(self) -> Any:
        return super().train_encoded._replace(folds=self.folds)
