"""A whole task in one file: Poisson regression, for a target that counts something."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from addnorm.tasks import register
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.task import Head, ScoredPrediction


@register
@dataclass(frozen=True, kw_only=True)
class Count(RowTask):
    name = "count"
    target_type = "number"
    headline = "mae"
    is_error = True

    usual: float = 1.0  # The mean count of the training rows.

    def fitted(self, table, train_rows, settings):
        return replace(self, usual=float(self.encode(table)[train_rows].mean()))

    def describe(self):
        return "a count"

    def encode(self, table):
        return table.strings(self.target).cast(pl.Float64).to_numpy()

    @property
    def head(self):
        return Head(outputs=1)

    def losses(self, outputs, truth):
        return self.usual * outputs[:, 0].exp() - outputs.new_tensor(truth) * outputs[:, 0]

    def mean_loss(self, metrics):
        return metrics["mae"]

    def activate(self, outputs):
        return self.usual * np.exp(outputs[:, 0])

    def as_outputs(self, truth):
        return np.log((truth + 0.5) / self.usual)

    def decode(self, predictions):
        return [pl.Series("prediction", predictions)]

    def row_errors(self, predictions, truth):
        return np.abs(predictions - truth)

    def score(self, predictions, truth):
        return {"mae": float(self.row_errors(predictions, truth).mean())}

    def scored_predictions(self, predictions, truth):
        pairs = enumerate(zip(truth, predictions, strict=True))
        return [ScoredPrediction(row, f"{true:g}", f"{ours:.1f}", None, False) for row, (true, ours) in pairs]
