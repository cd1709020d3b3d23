"""The base class of tasks that choose among named classes: one for each row, or any number."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, listing, suggestion
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_indices, natural_order
from addnorm.data.io.table import Rows, Table
from addnorm.tasks.base.row import RowTask


@dataclass(frozen=True, kw_only=True)
class ClassTask(RowTask):
    settings = ("threshold", "positive")

    classes: list[str] = field(default_factory=list)
    positive: int | None = None  # The class that thresholds, rankings and `pr_auc` are about.

    def class_index(self, name: str, flag: str) -> int:
        if (place := category_indices(pl.Series([name.strip()]), self.classes)[0]) < 0:
            advice = suggestion(name, self.classes)
            raise ConfigError(message("flag-unknown-class", flag=flag, name=name, target=self.target, advice=advice))
        return int(place)

    def positive_for(self, flag: str) -> int:
        if self.positive is None:
            raise ConfigError(message("flag-needs-positive", flag=flag, classes=listing(self.classes)))
        return self.positive

    def ranking(self, predictions: Floats) -> Floats:
        return predictions[:, self.positive_for("--top")]

    @property
    def labels(self) -> pl.Series:
        """The classes, in the type that predictions have."""
        return pl.Series(self.classes)

    @property
    def label_names(self) -> list[Any]:
        return self.labels.to_list()

    @property
    def output_names(self) -> list[str]:
        return self.classes

    def decide(self, predictions: Floats) -> Rows:
        """Return each row's one predicted class."""
        return predictions.argmax(axis=1)

    def least_squares_targets(self, truth: Array) -> Floats:
        return self.indicators(truth)[:, -self.head.outputs :]

    def explained(self, predictions: Floats, settings: Settings) -> Rows:
        is_about_positive = self.positive is not None and (settings.top or settings.positive)
        return np.full(len(predictions), self.positive) if is_about_positive else self.decide(predictions)

    def suspicion(self, predictions: Floats, truth: Array) -> Floats:
        """Return the probability that each row's label is wrong."""
        return np.abs(self.indicators(truth) - predictions).max(axis=1)

    def continued(self, earlier: Self, table: Table, *, is_head_optional: bool, name: str) -> Self | None:
        places = category_indices(pl.Series(self.classes), earlier.classes)
        if (places < 0).all() or (is_head_optional and self.target != earlier.target):
            return None if is_head_optional else self
        if new := [one for one, place in zip(self.classes, places, strict=True) if place < 0]:
            notify(message("classes-new-to-base", name=name, classes=listing(new)))
        return self.with_classes(table, sorted(earlier.classes + new, key=natural_order))

    @abstractmethod
    def with_classes(self, table: Table, classes: list[str]) -> Self:
        """Return a copy with these classes, of which some may be in no row of the table."""

    @abstractmethod
    def indicators(self, truth: Array) -> Floats:
        """Return a 0 or a 1 for each row and class."""

    @abstractmethod
    def has_unknown(self, truth: Array) -> Array:
        """Return a mask of the rows that have a class which is not among `classes`."""

    @abstractmethod
    def margins(self, predictions: Floats) -> Floats:
        """Return how far each row's probabilities are from giving another prediction, from 0 to 1."""
