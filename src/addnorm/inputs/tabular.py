"""The preprocessor that encodes a table's numbers, dates and categories as arrays."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from addnorm.inputs.base import Array, Feeds, RowPreprocessor
from addnorm.io.table import Rows, Table
from addnorm.tabular.features import Features
from addnorm.tabular.knots import ExactValues, value_slots

if TYPE_CHECKING:
    from addnorm.train.hardware import Hardware

Arrays = tuple[Array, ...]


@dataclass(frozen=True)
class TabularPreprocessor(RowPreprocessor):
    """Encodes a table as scaled numbers and the embedding indices ("slots") of categories and of `exact` values."""

    work_unit = "rows"
    feed_limit = 256

    features: Features
    exact: list[ExactValues] | None = None  # Numeric features that are also embedded by value. None for a plain MLP.

    @property
    def exact_slots(self) -> int:
        return sum(1 + len(exact.values) for exact in self.exact or [])

    def encode(self, table: Table) -> Arrays:
        numbers, slots = self.features.encode(table)
        return (numbers, slots) if self.exact is None else (numbers, slots, value_slots(numbers, self.exact))

    def work(self, encoded: Arrays) -> NDArray[np.int64]:
        return np.ones(len(encoded[0]), dtype=np.int64)

    def collate(self, encoded: Arrays, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        import torch

        return tuple(torch.from_numpy(part[rows]).to(hardware.device) for part in encoded)

    def feeds(self, encoded: Arrays, rows: Rows) -> Feeds:
        return {name: part[rows] for name, part in zip(("numbers", "categories", "values"), encoded, strict=False)}

    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Arrays:
        arrays = self.features.random_rows(rows, rng)
        if self.exact is None:
            return arrays
        return *arrays, rng.integers(self.exact_slots or 1, size=(rows, len(self.exact)))

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}
