"""Features for linear models: character n-grams of texts, or scaled numbers and one-hot categories."""

# N rows, F features

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import split_by_tokens
from addnorm.core.libraries import sparse
from addnorm.data.io.table import Table
from addnorm.data.tabular.anonymity import enough_owners, owners_of
from addnorm.data.tabular.features import Features
from addnorm.data.text.language import detect_language
from addnorm.data.text.ngrams import Tfidf
from addnorm.data.text.sparse_rows import SparseRows

_ENOUGH_OWNERS = 3  # N-grams are short and stored as hashes. Requiring five rows would cost half a point of accuracy.
_CHUNK_CHARACTERS = 100_000  # Bounds the memory that prediction takes.


def text_columns(columns: Mapping[str, str]) -> list[str]:
    return [name for name, kind in columns.items() if kind == "text"]


def text_lengths(table: Table, columns: list[str]) -> NDArray[np.int64]:
    """Return the number of characters that each row has in these columns."""
    return np.sum([table.strings(name).str.len_chars().fill_null(0).to_numpy() for name in columns], 0, np.int64)


@dataclass(frozen=True)
class NgramFeatures:
    """The TF-IDF of each text column, side by side. A pair (a, b) instead gives min(a, b), |a - b| and the cosine."""

    columns: list[str]
    as_pair: bool
    tfidf: Tfidf

    @classmethod
    def fit(cls, train: Table, columns: list[str], *, as_pair: bool, most: int | None = None) -> Self:
        """Learn the n-grams that enough different training rows have: all, or the `most` frequent."""
        sides = [train.strings(name).fill_null("") for name in columns]
        owners, fewest = np.tile(owners_of(train), len(sides)), min(_ENOUGH_OWNERS, enough_owners(train))
        texts = [*(text for side in sides for text in side), *["text"] * fewest]  # The vocabulary is never empty.
        owners = np.append(owners, owners.max(initial=0) + 1 + np.arange(fewest))
        return cls(columns, as_pair, Tfidf.fit(texts, detect_language(sides[0]) != "Chinese", most, owners, fewest))

    @property
    def width(self) -> int:
        return len(self.columns) * len(self.tfidf.idf) + self.as_pair

    def in_chunks(self, table: Table) -> Iterator[SparseRows]:
        """Yield the features of the table's rows, in order, a bounded amount of text at a time."""
        sides, lengths = [table.strings(name) for name in self.columns], 1 + text_lengths(table, self.columns)
        for rows in split_by_tokens(np.arange(len(table)), lengths, _CHUNK_CHARACTERS):
            parts = [self.tfidf.transform(side.slice(rows[0], len(rows)).fill_null("").to_list()) for side in sides]
            if self.as_pair:
                parts = _compared(*parts[0].aligned(parts[1]))
            yield SparseRows.side_by_side(parts)

    def encode(self, table: Table) -> Any:
        """Return (N, F) as a SciPy matrix, to train on."""
        return sparse.vstack([chunk.for_scipy() for chunk in self.in_chunks(table)], format="csr")


def _compared(a: SparseRows, b: SparseRows) -> list[SparseRows]:
    """Return min(a, b), |a - b| and the cosine of each pair of rows, for matrices with entries in the same places."""
    shared, different = a.with_values(np.minimum(a.values, b.values)), a.with_values(np.abs(a.values - b.values))
    return [shared, different, SparseRows.of_column(a.with_values(a.values * b.values).row_sums())]


def _bag(slots: NDArray[np.int64], width: int) -> Any:
    """Return a row of unit length for each row's n-gram slots. Slot 0 is padding."""
    values = (slots > 0) / np.sqrt((slots > 0).sum(axis=1, keepdims=True).clip(1))
    starts = np.arange(len(slots) + 1) * slots.shape[1]
    return sparse.csr_matrix((values.ravel(), slots.ravel(), starts), shape=(len(slots), width))


def feature_matrix(features: Features, table: Table) -> Any:
    """Return a matrix of numbers scaled as for the MLP, one-hot categories and n-grams."""
    numbers, slots = features.encode(table)
    starts = np.arange(len(table) + 1) * slots.shape[1]
    one_hot = sparse.csr_matrix((np.ones(slots.size), slots.ravel(), starts), shape=(len(table), features.slots))
    if features.slots <= 200 and not features.strings:
        return np.hstack([numbers, one_hot.toarray()])
    bags = (_bag(column.slots(table, 1), 1 + len(column.ngrams)) for column in features.strings)
    return sparse.hstack([sparse.csr_matrix(numbers), one_hot, *bags], format="csr")


def table_features(table: Table, columns: Mapping[str, str]) -> Any:
    """Return the `feature_matrix` of a table, with the features fitted on that table."""
    return feature_matrix(Features.fit(table, columns), table)
