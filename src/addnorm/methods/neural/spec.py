"""A `Preprocessor` turns columns into arrays. A `NetworkSpec` builds the network that takes those arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Array
from addnorm.core.messages import Message
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.data.text.token_batch import TensorTokenizer
from addnorm.methods.neural.sizing import training_rate
from addnorm.tasks.base.task import Head
from addnorm.tasks.problem.base import Problem

if TYPE_CHECKING:
    from torch import nn

    from addnorm.train.hardware import Hardware

Feeds = dict[str, Array]  # The inputs of an ONNX graph, by name, in the order of the network's arguments.
TOKEN_FEEDS = ("input_ids", "attention_mask", "token_type_ids")
SECOND_TOKEN_FEEDS = tuple(f"second_{name}" for name in TOKEN_FEEDS)  # The inputs of a second encoder.

_TABLE_WIDTH = 128


@dataclass(frozen=True)
class Preprocessor:
    """Converts columns to arrays. A preprocessor is fitted on the training rows, and saved with the model."""

    columns: dict[str, str]  # The name and the type of each input column, in the order of the training file.

    def to_json(self) -> dict[str, Any]:
        return {"columns": self.columns}

    @property
    def tokenizers(self) -> Sequence[TensorTokenizer]:
        """The tokenizer of the input, if that is text, and then that of the output, if that is text too."""
        return ()

    def tokenizer_files(self) -> dict[str, str]:
        """Return the content of each tokenizer file, by file name."""
        return {}


class RowPreprocessor(Preprocessor, ABC):
    """A preprocessor that encodes each row of a table on its own, for PyTorch or for an ONNX graph.

    Its "work" is the size that the time of a forward pass grows with: tokens for text, and rows for a table.
    """

    feed_limit: ClassVar[int]  # The most work for one run of an ONNX graph.
    per_token: ClassVar[bool] = False  # Whether the network has outputs for each token, and not for each row.

    @property
    def encoders(self) -> Sequence[Any]:
        """The `TextPreprocessor` of each encoder that the network has."""
        return ()

    @property
    def tabular(self) -> Any:
        """The `TabularPreprocessor` of the columns that are not text, or None."""
        return None

    @abstractmethod
    def encode(self, table: Table) -> Any: ...

    @abstractmethod
    def work(self, encoded: Any) -> NDArray[np.int64]:
        """Return the work of each encoded row."""

    @abstractmethod
    def collate(self, encoded: Any, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        """Return the PyTorch network's arguments for these rows."""

    @abstractmethod
    def feeds(self, encoded: Any, rows: Rows) -> Feeds:
        """Return the ONNX graph's inputs for these rows."""

    @abstractmethod
    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Any:
        """Return random encoded rows, with which an ONNX graph is traced and checked."""


@dataclass(frozen=True, kw_only=True)
class NetworkSpec(ABC):
    """The architecture of a network, with its preprocessor. It is the `inputs` entry of a model folder."""

    kind: ClassVar[str]  # The `Method.kind` of the method that trains it.

    preprocessor: Preprocessor

    @abstractmethod
    def describe(self) -> Message: ...

    @abstractmethod
    def build(self, head: Head) -> nn.Module:
        """Build the network with random weights."""

    @abstractmethod
    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        """Return the most work, in tokens or in table rows, to put in one forward pass."""

    def forward_seconds(self, weights: int) -> float:
        """Estimate, without timing, a CPU's seconds for one token or row to pass through layers of so many weights."""
        return 2 * weights / training_rate(_TABLE_WIDTH)

    def to_json(self) -> dict[str, Any]:
        """Return the `inputs` entry of model.json. A subclass adds its `network`."""
        return {"kind": self.kind, **self.preprocessor.to_json()}

    @classmethod
    @abstractmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self: ...


@dataclass(frozen=True, kw_only=True)
class RowSpec(NetworkSpec):
    """The spec of a network that reads the rows of a table."""

    preprocessor: RowPreprocessor


def _encode(preprocessor: RowPreprocessor, table: Table) -> Any:
    return preprocessor.encode(table)


def encoded_table(problem: Problem, preprocessor: RowPreprocessor, part: Subset) -> Any:
    """Return the encoding of the whole table that `part` is of. Each table is encoded once for each preprocessor."""
    return problem.once(_encode, preprocessor, part.whole)
