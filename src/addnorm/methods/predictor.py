"""`Predictor`: what a method has learnt. A predictor reads no files, and this module imports no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, ModelError
from addnorm.core.messages import Message, message
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.features import Features
from addnorm.data.text.passages import Selector
from addnorm.data.text.token_batch import TensorTokenizer
from addnorm.store.saved import Saved
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.task import Task

Arrays = tuple[Array, ...]


class AttentionView(NamedTuple):
    name: str  # `encoder`, `decoder` or `alignment`.
    queries: list[str]
    keys: list[str]
    weights: NDArray[np.float32]  # (layers, heads, queries, keys)

    def shape(self) -> dict[str, Any]:
        layers, heads = self.weights.shape[:2]
        return {"name": self.name, "layers": layers, "heads": heads, "queries": self.queries, "keys": self.keys}


class ColumnVariants(NamedTuple):
    """Some rows as a network sees their columns, for finding out what each column contributes."""

    encoded: Arrays
    reference: Arrays  # One row of usual values.
    owners: list[list[str]]  # The name of the table column that each column of each array comes from.
    outputs: Callable[[Arrays, Rows], Floats]  # Takes encoded variants, and the row that each is a variant of.


class TokenSaliency(NamedTuple):
    """How much each token of one row matters to one encoder."""

    origins: Rows  # (tokens, 2): the index of each token's text column, and its offset in that text.
    sizes: Floats


class Explainer(NamedTuple):
    """What `--explain` needs of a model: one part for its texts, and one for its other columns."""

    saliency: Callable[[Table, Array], list[list[TokenSaliency]]] | None  # Takes rows and their predictions.
    variants: Callable[[Table], ColumnVariants] | None


@dataclass(frozen=True, kw_only=True)
class Predictor(ABC):
    noun: ClassVar[Message] = message("model-kind-table")  # Completes "This is a ... model" in an error.

    task: Task
    name: str = message("model-unnamed")  # How errors and notices refer to the model.

    @property
    @abstractmethod
    def columns(self) -> dict[str, str]:
        """The name and the type of each input column."""

    @abstractmethod
    def predictions(self, table: Table) -> Array:
        """Return a prediction for each row, in the form that the task decodes and scores."""

    @abstractmethod
    def saved(self) -> Saved:
        """Return what the model folder stores. `Method.load` is the inverse."""

    @property
    def inner(self) -> "Predictor":
        """The predictor without a cascade around it. It is the one that may follow the optional `protocols`."""
        return self

    @property
    def selector(self) -> Selector | None:
        """What chooses the passages of long texts, if the model reads only those."""
        return None

    @property
    def of_passages(self) -> Any:
        """The predictor without any selector before it. It takes rows that `as_read` has given."""
        return self

    def with_reader(self, reader: "Predictor") -> "Predictor":
        """Return the predictor with another in the place of `of_passages`."""
        return reader

    def as_read(self, table: Table) -> Table:
        """Return the rows with only those parts of their texts that the model reads."""
        return self.selector.shortened(table) if self.selector else table

    def network_and_tokenizers(self) -> tuple[Any, Sequence[TensorTokenizer]]:
        """Return the `torch.nn.Module`, which an ONNX bundle lacks, and the tokenizers of the input and the output."""
        return None, ()

    def preload(self) -> None:  # noqa: B027 (a predictor may have nothing to load)
        """Load now what the first row to need it would, so that no request to a server waits or fails for that."""

    def with_task(self, task: Any) -> Self:
        return replace(self, task=task)

    def with_settings(self, settings: Settings) -> Self:
        """Return the predictor as the settings of one `predict` or `evaluate` call adjust it."""
        return self


@dataclass(frozen=True, kw_only=True)
class LabelledPredictor(Predictor):
    """The predictor of a `LabelledTask`. The members that it adds all have defaults."""

    task: LabelledTask

    @property
    def has_efforts(self) -> bool:
        """Whether `--effort` has any effect."""
        return False

    @property
    def knows_column_names(self) -> bool:
        """Whether the inputs have names. If not, a model of one text reads whichever column holds text."""
        return True

    @property
    def optional_columns(self) -> list[str]:
        return []

    @property
    def features(self) -> Features | None:
        """The encoders of the columns that are not text, if the model has such."""
        return None

    def with_settings(self, settings: Settings) -> Self:
        return self.at_effort(settings.effort)

    def for_table(self, table: Table) -> Self:
        """Return the predictor with those of its `optional_columns` that the table has among its `columns`."""
        return self

    def at_effort(self, effort: str | None) -> Self:
        """Return the predictor for an `--effort`. A model with no n-gram model always runs its network."""
        if effort == "low":
            raise ConfigError(message("setting-effort-without-ngrams"))
        return self

    def asked_rows(self, table: Table) -> Rows:
        """Return the rows that go to the network."""
        return np.arange(len(table))

    def check_cells(self, table: Table) -> None:
        """Give the notices and the errors that `predictions` would, perhaps more quickly."""
        self.predictions(table)

    def in_double_precision(self) -> Self:
        """Return a predictor whose results do not depend on how rows are batched, if that is cheap."""
        return self

    def outputs_with_vectors(self, table: Table) -> tuple[Floats, Floats] | None:
        """Return each row's outputs and a vector that describes it, if the model has such vectors at no extra cost."""
        return None

    def explainer(self) -> Explainer:
        raise ModelError(message("model-cannot-explain", name=self.name))
