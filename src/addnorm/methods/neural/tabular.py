"""The preprocessor that encodes a table's numbers, dates and categories as arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.features import Features
from addnorm.data.tabular.knots import ExactValues, value_slots
from addnorm.methods.neural.spec import Feeds, RowPreprocessor
from addnorm.methods.predictor import Arrays, ColumnVariants

if TYPE_CHECKING:
    from addnorm.train.hardware import Hardware


@dataclass(frozen=True)
class TabularPreprocessor(RowPreprocessor):
    """Encodes a table as scaled numbers and the embedding indices ("slots").

    One array holds the slots of categories. The other holds those of `exact` values, and then those of n-grams.
    """

    feed_limit = 256

    features: Features
    exact: list[ExactValues] | None = None  # Numeric features that are also embedded by value. None for a plain MLP.

    @property
    def tabular(self) -> TabularPreprocessor:
        return self

    @property
    def exact_slots(self) -> int:
        return sum(1 + len(exact.values) for exact in self.exact or [])

    @property
    def ngram_slots(self) -> list[int]:
        """The first n-gram slot of each string column, and then the number of slots. Slot 0 is padding."""
        return list(accumulate((len(column.ngrams) for column in self.features.strings), initial=1))

    def encode(self, table: Table) -> Arrays:
        numbers, slots = self.features.encode(table)
        if self.exact is None:
            return numbers, slots
        ngrams = (one.slots(table, first) for one, first in zip(self.features.strings, self.ngram_slots, strict=False))
        return numbers, slots, np.hstack([value_slots(numbers, self.exact), *ngrams])

    @property
    def owners(self) -> list[list[str]]:
        """The name of the table column that each column of each encoded array comes from."""
        features, numbers = self.features, self.features.number_columns
        ngrams = [column.name for column in features.strings for _ in range(column.length)]
        values = [] if self.exact is None else [[numbers[one.feature] for one in self.exact] + ngrams]
        return [numbers, [column.name for column in features.categories], *values]

    def reference_row(self) -> Arrays:
        """Return one encoded row of training medians, unknown categories and empty strings."""
        numbers, slots = np.zeros((1, self.features.width), np.float32), np.arange(len(self.features.categories))[None]
        if self.exact is None:
            return numbers, slots
        ngrams = np.zeros((1, sum(column.length for column in self.features.strings)), np.int64)
        return numbers, slots, np.hstack([value_slots(numbers, self.exact), ngrams])

    def variants(self, table: Table, outputs: Callable[[Arrays, Rows], Floats]) -> ColumnVariants:
        return ColumnVariants(self.encode(table), self.reference_row(), self.owners, outputs)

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
        ngrams = rng.integers(self.ngram_slots[-1], size=(rows, sum(one.length for one in self.features.strings)))
        return *arrays, np.hstack([rng.integers(self.exact_slots or 1, size=(rows, len(self.exact))), ngrams])

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}
