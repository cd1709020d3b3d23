"""What a model keeps of its training data, to compare new rows with: summaries, baselines and checksums."""

import base64
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from addnorm.inputs.linear import TableModel
from addnorm.io.table import Rows

_MOST_CHECKSUMS = 200_000


@dataclass(frozen=True, kw_only=True)
class ColumnSummary:
    """Counts of a column's cells: in the bins between `edges`, or for each of `keys`, or both for a text."""

    type: str
    rows: int
    empty: int
    edges: list[float] = field(default_factory=list)  # Of a number's values, or of a text's lengths.
    bin_counts: list[int] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # The commonest categories as they were spelt, or a text's words.
    key_counts: list[int] = field(default_factory=list)
    middle: float | None = None  # The median value or length.
    decimal: str | None = None
    unit: str | None = None


@dataclass(frozen=True)
class SeenRows:
    """The checksums of the inputs that a model trained on: all, or those up to `limit`, which are a random sample."""

    packed: str = ""  # Base64 of little-endian uint32.
    limit: int = -1

    @classmethod
    def of(cls, checksums: Rows, earlier: "SeenRows | None" = None) -> Self:
        """Return these checksums, with those of the model that training went on from."""
        kept, limit = np.unique(checksums), 2**32
        if earlier:
            kept, limit = np.union1d(kept[kept <= earlier.limit], earlier.checksums), earlier.limit
        kept = kept[: _MOST_CHECKSUMS + 1]
        limit = int(kept[-1]) if len(kept) > _MOST_CHECKSUMS else limit
        return cls(base64.b64encode(kept.astype("<u4").tobytes()).decode(), limit)

    @cached_property
    def checksums(self) -> Rows:
        return np.frombuffer(base64.b64decode(self.packed), "<u4").astype(np.int64)

    def is_new(self, checksums: Rows) -> NDArray[np.bool_]:
        """Return a mask of the rows that are known to be absent from the training data."""
        return (checksums <= self.limit) & ~np.isin(checksums, self.checksums)

    def share(self, checksums: Rows) -> float:
        """Estimate the share of these rows that were in the training data."""
        known = checksums[checksums <= self.limit]
        return float(np.isin(known, self.checksums).mean()) if len(known) else 0.0


@dataclass(frozen=True, kw_only=True)
class Reference:
    columns: dict[str, ColumnSummary]
    prediction: ColumnSummary | None = None  # Of the validation rows.
    constant: list[float] | None = None  # The outputs of the constant baseline.
    linear: TableModel | None = None
    seen: SeenRows = SeenRows()
    repeats: float = 0.0  # The share of the training rows whose inputs occur twice, as new rows' then will too.

    def without_checksums(self) -> Self:
        return replace(self, seen=SeenRows())
