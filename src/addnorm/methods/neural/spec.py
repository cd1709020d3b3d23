"""A `Preprocessor` turns columns into arrays. A `NetworkSpec` builds the network that takes those arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.analysis.conformal import Conformal
from addnorm.analysis.reference import Reference
from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.messages import Message
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows, Table
from addnorm.methods.cascade.predictor import Cascade
from addnorm.methods.neural.sizing import training_rate
from addnorm.store.bases import Base
from addnorm.train.recipe import Recipe
from addnorm.train.schedule import DataSize, Defaults, Schedule, TimeBudget, full_recipe, schedule_by_epoch

if TYPE_CHECKING:
    from torch import nn

    from addnorm.train.hardware import Hardware

ForwardFn = Callable[[Any, Rows, Tick], Array]  # Runs a network on some rows of encoded data, and returns its outputs.
Feeds = dict[str, Array]  # The inputs of an ONNX graph, by name, in the order of the network's arguments.
TOKEN_FEEDS = ("input_ids", "attention_mask", "token_type_ids")
SECOND_TOKEN_FEEDS = tuple(f"second_{name}" for name in TOKEN_FEEDS)  # The inputs of a second encoder.

_TABLE_WIDTH = 128


@dataclass(frozen=True)
class Preprocessor:
    """Converts columns to arrays. A preprocessor is fitted on the training rows, and saved with the model."""

    work_unit: ClassVar[str] = "tokens"  # The unit of "work", the size that a forward pass's time grows with.

    columns: dict[str, str]  # The name and the type of each input column, in the order of the training file.

    def to_json(self) -> dict[str, Any]:
        return {"columns": self.columns}

    def tokenizer_files(self) -> dict[str, str]:
        """Return the content of each tokenizer file, by file name."""
        return {}


class RowPreprocessor(Preprocessor, ABC):
    """A preprocessor that encodes each row of a table on its own, for PyTorch or for an ONNX graph."""

    feed_limit: ClassVar[int]  # The most work, in `work_unit`s, for one run of an ONNX graph.
    per_token: ClassVar[bool] = False  # Whether the network has outputs for each token, and not for each row.

    @abstractmethod
    def encode(self, table: Table) -> Any: ...

    @abstractmethod
    def work(self, encoded: Any) -> NDArray[np.int64]:
        """Return the size of each encoded row, in `work_unit`s."""

    @abstractmethod
    def collate(self, encoded: Any, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        """Return the PyTorch network's arguments for these rows."""

    @abstractmethod
    def feeds(self, encoded: Any, rows: Rows) -> Feeds:
        """Return the ONNX graph's inputs for these rows."""

    @abstractmethod
    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Any:
        """Return random encoded rows, with which an ONNX graph is traced and checked."""


class Head(NamedTuple):
    """What a task needs from the output layer of a network."""

    outputs: int = 0
    activation: str = "none"
    objectives: tuple[str, ...] = ()  # The pre-training heads.
    bias: Array | None = None  # The initial bias of the output layer. Only `NetworkSpec.initialise` reads it.


class Candidate(NamedTuple):
    """One training configuration: a network spec, the resolved settings, and the recipe before any time limit."""

    spec: NetworkSpec
    settings: Settings
    recipe: Recipe


Measure = Callable[[Candidate], TimeBudget]  # Times a few training steps of a candidate on this machine.


@dataclass(frozen=True, kw_only=True)
class NetworkSpec(ABC):
    """The architecture of a network, with its preprocessor, its training defaults and its time planning."""

    kind: ClassVar[str]  # The name of this class in stored files.
    precision: ClassVar[str] = "auto"  # The default for `Settings.precision`.
    training_fields: ClassVar[tuple[str, ...]] = ()  # The fields that a plan stores and a model folder does not.

    preprocessor: Preprocessor
    base_name: str | None = None  # The name of the pre-trained model whose weights training starts from.
    base: Base | None = None  # The opened base model. Only training needs it.
    cascade: Cascade | None = None  # A text model's n-gram model, and how it is combined with the network.
    conformal: Conformal | None = None  # A trained model's calibration for `--coverage`.
    reference: Reference | None = None  # What a trained model keeps of its data.
    continues: bool = False  # Whether training goes on from the model `--base`, head included.

    @abstractmethod
    def describe(self) -> Message: ...

    @abstractmethod
    def build(self, head: Head) -> nn.Module:
        """Build the network with random weights."""

    @abstractmethod
    def initialise(self, head: Head, settings: Settings) -> nn.Module:
        """Build the network with the weights that training starts from."""

    @abstractmethod
    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        """Return the most work, in the preprocessor's `work_unit`s, to put in one forward pass."""

    def forward_seconds(self, weights: int) -> float:
        """Estimate, without timing, a CPU's seconds for one `work_unit` to pass through layers of so many weights."""
        return 2 * weights / training_rate(_TABLE_WIDTH)

    @abstractmethod
    def defaults(self, size: DataSize, settings: Settings) -> Defaults: ...

    def candidate(self, size: DataSize, settings: Settings) -> Candidate:
        """Return the training configuration that the settings ask for, ignoring the time budget."""
        return Candidate(self, settings, full_recipe(size, self.defaults(size, settings), settings))

    def fit_to_budget(self, size: DataSize, settings: Settings, measure: Measure) -> tuple[Candidate, Schedule]:
        """Choose a training configuration and a schedule that fit the time budget."""
        chosen = self.candidate(size, settings)
        return chosen, schedule_by_epoch(measure(chosen), chosen.recipe, self.defaults(size, settings))

    def plan_facts(self, settings: Settings) -> dict[str, Any]:
        """Return this network's entries in the printed plan. An entry `recipe` is merged into the plan's recipe."""
        return {"network": self.describe()}

    def to_json(self) -> dict[str, Any]:
        """Return the `inputs` entry of model.json. A subclass adds its `network`."""
        cascade = {"cascade": self.cascade.to_json()} if self.cascade else {}
        parts = {"conformal": self.conformal, "reference": self.reference}
        trained = {name: asdict(part) for name, part in parts.items() if part}
        return {"kind": self.kind, **self.preprocessor.to_json(), **cascade, **trained}

    def ngram_arrays(self) -> dict[str, Array]:
        """Return the content of ngrams.safetensors, which is empty for a model with no n-gram model."""
        return self.cascade.arrays() if self.cascade else {}

    @classmethod
    @abstractmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self: ...


@dataclass(frozen=True, kw_only=True)
class RowSpec(NetworkSpec):
    """The spec of a network that reads the rows of a labelled table."""

    best_by_score: ClassVar[bool]  # Whether the task's main metric, rather than the loss, picks the best weights.

    preprocessor: RowPreprocessor

    def _starting_network(self, head: Head, settings: Settings) -> nn.Module:
        return self.build(head)

    def initialise(self, head: Head, settings: Settings) -> nn.Module:
        """Build the network with its output bias at the target's mean or class priors, so a final ReLU stays alive."""
        import torch

        assert head.bias is not None
        network = self._starting_network(head, settings)
        last = [module for module in network.modules() if isinstance(module, torch.nn.Linear)][-1]
        last.bias.detach().view(-1, len(head.bias)).copy_(torch.from_numpy(head.bias))
        return network
