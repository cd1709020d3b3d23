"""What a model keeps of its training data, to compare new rows with: summaries, baselines and checksums."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from addnorm.data.text.seen import TrainingRecord
from addnorm.methods.baselines import TableModel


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
    lowest: float | None = None
    decimal: str | None = None
    unit: str | None = None


@dataclass(frozen=True, kw_only=True)
class Reference(TrainingRecord):
    columns: dict[str, ColumnSummary]
    prediction: ColumnSummary | None = None  # Of the validation rows.
    constant: list[float] | None = None  # The outputs of the constant baseline.
    linear: TableModel | None = None

    def for_smaller_model(self, columns: Collection[str]) -> "Reference":
        """Return what still holds for a model that predicts otherwise, from these columns. A checksum needs all."""
        if self.columns.keys() <= set(columns):
            return replace(self, prediction=None)
        return Reference(columns={name: self.columns[name] for name in columns}, constant=self.constant)
