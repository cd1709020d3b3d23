"""Regression: one number per row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.numbers import (
    Numbers,
    how_read,
    note_ambiguity,
    parse_numbers,
    refuse_other_currency,
    refuse_other_scale,
)
from addnorm.data.tabular.scaler import Scaler
from addnorm.data.tabular.target import keep_labelled, rows_in_another_unit
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.task import Head, ScoredPrediction
from addnorm.tasks.metrics import Metrics, regression_metrics

if TYPE_CHECKING:
    from torch import Tensor

_LARGEST = 1e150  # The largest target allowed, so that squared errors stay finite.


def _refuse(table: Table, target: str, is_bad: NDArray[np.bool_]) -> None:
    if len(bad := np.flatnonzero(is_bad)):
        raise DataError(
            message(
                "target-not-number",
                where=table.where(bad[0]),
                column=target,
                cell=table.strings(target)[int(bad[0])][:40],
                count=len(bad),
            )
        )


def _read(table: Table, target: str, decimal: str | None = None, unit: str | None = None) -> Numbers:
    numbers = parse_numbers(table, target, decimal, unit)
    _refuse(table, target, numbers.unreadable | (np.abs(numbers.values) > _LARGEST))
    return numbers


@dataclass(frozen=True, kw_only=True)
class Regress(RowTask):
    """Regression, in which the network predicts (value - centre) / scale and trains on squared error."""

    name = "regress"
    headline = "rmse"
    target_type = "number"
    loss_name = "squared error over the target's variance"
    is_error = True
    constant_name = "mean"
    other_metrics = ("mae", "r2", "spearman")

    centre: float = 0.0
    scale: float = 1.0
    decimal: str = "."
    unit: str = ""
    multiplier: str | None = None  # As `Numbers.multiplier`.
    currency: str = ""

    def labelled(self, table: Table, settings: Settings) -> Table:
        """Return the rows with a number. A few cells such as 面议 count as empty, but many are an error."""
        table.require_reconciled(target := self.target)
        numbers = parse_numbers(table, target)
        has_value, unreadable = ~np.isnan(numbers.values), numbers.unreadable
        if unreadable.sum() > has_value.sum():
            _refuse(table, target, unreadable)
        if unreadable.any():
            cells = listing(table.strings(target).filter(unreadable).unique(maintain_order=True), 3)
            notify(message("target-unreadable", where=table.in_column(target), count=unreadable.sum(), cells=cells))
        return keep_labelled(table, has_value, target)

    def strata(self, table: Table) -> NDArray[np.int64]:
        values = _read(table, target := self.target).values
        if np.ptp(values) == 0:
            raise DataError(message("target-constant", source=table.source, column=target, value=values[0]))
        return super().strata(table)

    def fitted(self, table: Table, train_rows: Rows, settings: Settings) -> Self:
        numbers = _read(table, target := self.target)
        note_ambiguity(table, target, numbers)
        values, relu = numbers.values, settings.output_activation == "relu"
        if relu and values.min() < 0:
            raise DataError(
                message("target-negative", where=table.where(int(values.argmin())), column=target, value=values.min())
            )
        squares = (values - values.mean()) ** 2
        if len(values) >= 100 and squares.max() > 0.5 * squares.sum():
            far = int(squares.argmax())
            notify(message("target-outlier", where=table.where(far), column=target, value=values[far]))
        elif len(rows := rows_in_another_unit(values)):
            where, median = table.in_column(target), np.median(values)
            cell = how_read(table, target, numbers, int(rows[0]))
            notify(message("target-other-unit", where=where, count=len(rows), median=median, example=cell))
        if (scaled := table.strings(target).str.contains("[%％‰万萬亿億]")).any():
            row = int(scaled.arg_true()[0])
            notify(message("target-scaled", cell=table.strings(target)[row], column=target, value=values[row]))
        seen = values[train_rows]
        return replace(
            self,
            output_activation=settings.output_activation,
            centre=0.0 if relu else float(seen.mean()),  # A ReLU's floor must stay at a true 0.
            scale=float(seen.std()) or 1.0,
            decimal=numbers.decimal,
            unit=numbers.unit,
            multiplier=numbers.multiplier,
            currency=numbers.currency,
        )

    def continued(self, earlier: Self, table: Table, *, is_head_optional: bool, name: str) -> Self | None:
        if is_head_optional and self.target != earlier.target:
            return None
        return replace(self, centre=earlier.centre, scale=earlier.scale, output_activation=earlier.output_activation)

    @property
    def head(self) -> Head:
        return Head(1, self.output_activation)

    @property
    def fits_median(self) -> bool:
        """Whether the loss is the absolute error, as `--metric mae` asks."""
        return self.metric == "mae"

    def describe(self) -> Message:
        number = message("predicts-number-in-unit" if self.unit else "predicts-number", unit=self.unit)
        return message("predicts-never-negative", number=number) if self.output_activation == "relu" else number

    def encode(self, table: Table) -> Floats:
        numbers = _read(table, self.target, self.decimal, self.unit or None)
        note_ambiguity(table, self.target, numbers)
        refuse_other_currency(table, self.target, numbers, self.currency)
        refuse_other_scale(table, self.target, numbers, self.multiplier, self.centre or self.scale)
        return numbers.values

    def initial_bias(self, truth: Floats) -> Floats:
        return np.array([(truth.mean() - self.centre) / self.scale])

    def losses(self, outputs: Tensor, truth: Floats) -> Tensor:
        errors = outputs[:, 0] - outputs.new_tensor(self.as_outputs(truth))
        return errors.abs() if self.fits_median else errors.square()

    def row_losses(self, predictions: Floats, truth: Floats) -> Floats:
        return np.abs((predictions - truth) / self.scale) ** (1 if self.fits_median else 2)

    def ranking(self, predictions: Floats) -> Floats:
        return predictions

    def activate(self, outputs: Floats) -> Floats:
        numbers = outputs[:, 0] * self.scale + self.centre
        return numbers.clip(0) if self.output_activation == "relu" else numbers  # A linear model has no ReLU.

    def as_numbers(self, truth: Floats) -> Floats:
        return Scaler.fit(truth)(truth).astype(np.float64)[:, None]

    def decode(self, predictions: Floats) -> list[pl.Series]:
        return [pl.Series("prediction", predictions)]

    def score(self, predictions: Floats, truth: Floats) -> Metrics:
        return regression_metrics(predictions, truth)

    def row_errors(self, predictions: Floats, truth: Floats) -> Floats:
        squares = (predictions - truth) ** 2
        rmse = np.sqrt(squares.mean())
        return rmse / 2 + squares / (2 * rmse or 1)  # RMSE, linearised around the mean squared error.

    def scored_predictions(self, predictions: Floats, truth: Floats) -> list[ScoredPrediction]:
        rows = enumerate(zip(truth.tolist(), predictions.tolist(), strict=True))
        return [
            ScoredPrediction(row, f"{true:.10g}", f"{float(f'{ours:.5g}'):.10g}", None, False)
            for row, (true, ours) in rows
        ]

    def mean_loss(self, metrics: Metrics) -> float:
        return metrics["mae"] / self.scale if self.fits_median else (metrics["rmse"] / self.scale) ** 2

    def as_outputs(self, truth: Floats) -> Floats:
        return (truth - self.centre) / self.scale
