"""Tasks whose network has one line of outputs for each row. Any columns can be their inputs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from addnorm.tabular.split import split_rows
from addnorm.tasks.base import Array, Baseline, ForwardFn, Task, Tick
from addnorm.tasks.baselines import linear_predictions

if TYPE_CHECKING:
    from torch import Tensor

    from addnorm.config import Settings
    from addnorm.io.table import Rows, Table
    from addnorm.metrics import Floats, Metrics

# What the linear baseline may read, in cells or characters: in all, and per second of a --time budget.
_BASELINE_SIZE, _BASELINE_RATE = 3_000_000, 10_000


@dataclass(frozen=True, kw_only=True)
class RowTask(Task):
    hf_architecture = "BertForSequenceClassification"
    constant_name: ClassVar[str]

    @abstractmethod
    def losses(self, outputs: Tensor, truth: Array) -> Tensor:
        """One for each row."""

    @abstractmethod
    def mean_loss(self, metrics: Metrics) -> float:
        """The training loss, from the scores of the same rows."""

    @abstractmethod
    def activate(self, outputs: Floats) -> Floats:
        """Outputs to predictions."""

    @abstractmethod
    def as_numbers(self, truth: Array) -> Floats:
        """The target as a few columns of modest numbers, the most telling one first, for quick probes."""

    @abstractmethod
    def linear(self, features: Any, truth: Array, new_features: Any, *, ngrams: bool) -> Floats:
        """Fit a linear baseline, and return its predictions for `new_features`."""

    def predict(self, run: ForwardFn, encoded: Any, rows: Rows, tick: Tick) -> Floats:
        return self.activate(run(encoded, rows, tick))

    def constant(self, train: Table, rows: int) -> Floats:
        """The mean, or the classes' shares."""
        return self.activate(np.tile(self.initial_bias(self.encode(train)), (rows, 1)))

    def baselines(self, train: Table, valid: Table, inputs: Mapping[str, str], settings: Settings) -> list[Baseline]:
        constant = Baseline(self.constant_name, self.constant_name, self.constant(train, len(valid)))
        texts = [name for name, kind in inputs.items() if kind == "text"]
        size = sum(int(train.strings(name).str.len_chars().sum()) for name in texts) or len(train) * len(inputs)
        allowed = min(_BASELINE_SIZE, _BASELINE_RATE * (settings.time or np.inf))
        description = "linear on character n-grams" if texts else "linear"
        if size > allowed and (rows := max(1000, int(len(train) * allowed / size))) < len(train):
            train = train.take(split_rows(self.strata(train), len(train) - rows, settings.seed)[0])
            description += f" ({len(train):,} rows)"
        return [constant, Baseline("linear", description, linear_predictions(self, inputs, train, valid))]
