"""Encoded training and validation data: labelled rows, sentence pairs, or the documents of a corpus."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Array
from addnorm.data.corpus.documents import Documents
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.methods.translation.subwords import Ids, Subwords
from addnorm.train.schedule import DataSize


class Dataset(ABC):
    @abstractmethod
    def split(self) -> dict[str, Any]:
        """Return the training and validation split, in the form that a plan stores."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a hash of the user's data, by which a resumed run notices a change."""


def _hash_cells(tables: Iterable[Table], columns: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for table in map(Table.as_written, {id(table): table for table in tables}.values()):
        for name in columns:
            digest.update(table.strings(name).to_frame().write_csv().encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Examples(Subset):
    """A subset of a labelled table's rows. `encoded` (the inputs) and `truth` (the targets) cover the whole table."""

    encoded: Any
    truth: Array
    weights: NDArray[np.float64] | None = None  # From the --weight column, for the whole table, with a mean of 1.
    window_targets: dict[int, Array] = field(default_factory=dict)  # For span tasks: the targets, by window index.


@dataclass(frozen=True)
class LabelledDataset(Dataset):
    train: Examples
    valid: Examples
    columns: Sequence[str]  # The names of the target and input columns.
    class_weights: NDArray[np.float64] | None = None
    folds: Rows | None = None  # For cross-fitting: the fold of each row of the training table, or -1.

    @property
    def is_one_table(self) -> bool:
        """Whether the validation rows were held out from the training table, and not given as a file of their own."""
        return self.valid.whole is self.train.whole

    def _weights(self, part: Examples, rows: Rows) -> NDArray[np.float64]:
        weights = np.ones(len(rows)) if part.weights is None else part.weights[rows]
        return weights if self.class_weights is None else weights * self.class_weights[part.truth[rows]]

    def train_weights(self, rows: Rows) -> NDArray[np.float64]:
        """Return the weight in the loss of these rows of the training table."""
        return self._weights(self.train, rows)

    def valid_weights(self, count: int) -> NDArray[np.float64]:
        """Return the weight in the loss of the first `count` validation rows."""
        return self._weights(self.valid, self.valid.rows[:count])

    def split(self) -> dict[str, Any]:
        numbers = {"owners": self.train.whole.owners, "groups": self.train.whole.groups}
        return {"train": self.train.rows, "valid": self.valid.rows, "class_weights": self.class_weights, **numbers}

    def fingerprint(self) -> str:
        weights = "" if self.train.weights is None else hashlib.sha256(self.train.weights.tobytes()).hexdigest()
        return _hash_cells([self.train.whole, self.valid.whole], self.columns) + weights


@dataclass(frozen=True, kw_only=True)
class FewLabelDataset(LabelledDataset):
    """The labelled rows, if any, and a sample of the unlabelled ones. With no --valid file, `valid` is `train`."""

    unlabelled: Table
    unlabelled_encoded: Any

    def fingerprint(self) -> str:
        return super().fingerprint() + _hash_cells([self.unlabelled], self.columns[1:])


@dataclass(frozen=True)
class Pairs(Subset):
    """A subset of a table's rows, with the token ids of each row's source and target."""

    sources: list[Ids]
    targets: list[Ids]

    @classmethod
    def encode(cls, subset: Subset, sides: tuple[str, str], words: tuple[Subwords, Subwords]) -> Self:
        table = subset.table
        tokens = (one.encode(table.strings(name).to_list()) for one, name in zip(words, sides, strict=True))
        return cls(subset.whole, subset.rows, *tokens)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """The number of tokens in each source, and in each target, as (2, pairs)."""
        return np.array([[len(ids) for ids in side] for side in (self.sources, self.targets)], dtype=np.int64)

    def take(self, places: Rows) -> Self:
        sources, targets = ([side[place] for place in places] for side in (self.sources, self.targets))
        return type(self)(self.whole, self.rows[places], sources, targets)


@dataclass(frozen=True)
class PairDataset(Dataset):
    train: Pairs
    valid: Pairs
    sides: tuple[str, str]  # The source column and the target column.

    def split(self) -> dict[str, Any]:
        return {"train": self.train.rows, "valid": self.valid.rows}

    def fingerprint(self) -> str:
        return _hash_cells([self.train.whole, self.valid.whole], self.sides)


@dataclass(frozen=True)
class CorpusDataset(Dataset):
    train: Documents
    valid: Documents  # The same object as `train` if there are too few documents to hold any out.

    @property
    def size(self) -> DataSize:
        return DataSize(len(self.train.rows), len(self.train.tokens) / len(self.train.rows), len(self.valid.rows))

    @cached_property
    def token_counts(self) -> Rows:
        """How often each token occurs in the training documents."""
        is_held_out = self.valid is not self.train and self.valid.cache is self.train.cache
        return self.train.cache.mapped("counts") - (self.valid.token_counts() if is_held_out else 0)

    def split(self) -> dict[str, Any]:
        parts = {"train": self.train} | ({} if self.valid is self.train else {"valid": self.valid})
        return {
            name: {"segmentation": asdict(part.cache.segmentation), "starts": part.starts, "ends": part.ends}
            for name, part in parts.items()
        }

    def fingerprint(self) -> str:
        return self.train.cache.folder.name + self.valid.cache.folder.name  # A cache is named by its text's hash.
