"""Checksums of the rows that a model trained on, by which it tells them from new rows."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.libraries import stats
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.checksums import text_checksums, value_checksums

_MOST_CHECKSUMS = 200_000
_TOLERATED_SHARE = 0.05  # Of the rows that chance would not repeat. So few training rows hardly change a score.
_MOST_COPIED = 0.5  # However often training rows were copied, a file with more of them than this is not a new one.


@dataclass(frozen=True)
class SeenRows:
    """The checksums of the inputs that a model trained on: all, or those up to `limit`, which are a random sample."""

    packed: str = ""  # Base64 of little-endian uint32.
    limit: int = -1
    modulus: int = 2**32  # If smaller, only remainders are kept, and many rows that were never seen match one.

    @classmethod
    def of(cls, checksums: Rows, earlier: "SeenRows | None" = None) -> Self:
        """Return these checksums, with those of the model that training went on from."""
        kept, limit = np.unique(checksums), 2**32
        if earlier:
            kept, limit = np.union1d(kept[kept <= earlier.limit], earlier.checksums), earlier.limit
        kept = kept[: _MOST_CHECKSUMS + 1]
        return cls(_packed(kept), int(kept[-1]) if len(kept) > _MOST_CHECKSUMS else limit)

    @cached_property
    def checksums(self) -> Rows:
        return np.frombuffer(base64.b64decode(self.packed), "<u4").astype(np.int64)

    @property
    def exact_checksums(self) -> Rows:
        return self.checksums if self.modulus == 2**32 else self.checksums[:0]

    def blurred(self) -> Self:
        """Return a record that about a third of all other rows match too, so that it confirms no guess of one row."""
        modulus = 2 * len(self.checksums) + 101
        return replace(self, packed=_packed(np.unique(self.checksums % modulus)), modulus=modulus)

    @property
    def false_matches(self) -> float:
        return len(self.checksums) / self.modulus

    def is_new(self, checksums: Rows) -> NDArray[np.bool_]:
        """Return a mask of the rows that are known to be absent from the training data."""
        return (checksums <= self.limit) & ~np.isin(checksums % self.modulus, self.checksums)


def _packed(checksums: Rows) -> str:
    return base64.b64encode(checksums.astype("<u4").tobytes()).decode()


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    seen: SeenRows = SeenRows()
    repeats: float = 0.0  # The share of new rows that are expected to repeat a training row's inputs by chance.
    by_value: bool = False  # Whether numbers and dates are hashed as values. If not, their spelling is.

    @classmethod
    def of_rows(cls, table: Table, inputs: Mapping[str, str], earlier: "TrainingRecord | None" = None) -> Self:
        """Return the record of these rows, and of those of the model that training went on from."""
        empty = cls(by_value=earlier.by_value if earlier else True)
        counts = np.unique(checksums := empty.checksums(table, inputs), return_counts=True)[1]
        repeats = float(counts[counts > 1].sum() / max(1, len(checksums)))
        seen = SeenRows.of(checksums, earlier.seen if earlier else None)
        return replace(empty, seen=seen, repeats=repeats if table.owners is None else min(repeats, _MOST_COPIED))

    def checksums(self, table: Table, inputs: Mapping[str, str]) -> Rows:
        return value_checksums(table, inputs) if self.by_value else text_checksums(table, list(inputs))

    def new_rows(self, checksums: Rows) -> Rows | None:
        """Return the rows that are known to be new, or None if no more rows were seen than chance explains."""
        is_new, known = self.seen.is_new(checksums), int((checksums <= self.seen.limit).sum())
        chance = 1 - (1 - self.repeats) * (1 - self.seen.false_matches)
        allowed = stats.binom.ppf(0.999, known, chance) + _TOLERATED_SHARE * (1 - chance) * known
        return np.flatnonzero(is_new) if known - is_new.sum() > allowed else None

    def blurred(self) -> Self:
        return replace(self, seen=self.seen.blurred())
