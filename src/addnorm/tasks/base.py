"""The two halves of a model. Each is fitted on training rows, and saved as JSON beside the weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.errors import ConfigError
from addnorm.io.table import Rows, Table
from addnorm.tabular.target import require_target

if TYPE_CHECKING:
    import polars as pl
    from torch import Tensor, nn

    from addnorm.config import Settings
    from addnorm.metrics import Floats, Metrics
    from addnorm.train.hardware import Hardware

Array = NDArray[Any]
Tick = Callable[[int], None]  # Called with the number of rows done so far.
ForwardFn = Callable[
    [Any, Rows, Tick], Array
]  # A network's outputs for some of the sequences or rows that are encoded.
Feeds = dict[str, Array]  # The inputs of an exported graph, by name, in the order of the network's arguments.
TOKEN_FEEDS = ("input_ids", "attention_mask", "token_type_ids")


class ScoredPrediction(NamedTuple):
    """One thing that was predicted, or missed, in words."""

    row: int
    given: str | None  # None if it has a label that the model does not know.
    predicted: str
    confidence: float | None
    is_right: bool


@dataclass(frozen=True)
class Baseline:
    name: str
    description: str
    predictions: Array  # For the validation rows.

    def scored(self, task: Task, truth: Array) -> dict[str, Any]:
        predictions = self.predictions[: len(truth)]
        return {"description": self.description, "metrics": task.tuned(predictions, truth).score(predictions, truth)}


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """The output side. Its fields are what the model folder stores.

    A task comes about in steps: `find` names its columns, `fitted` adds what the rows teach, and `tuned` what the
    validation does. Outputs are the network's own. Predictions are what is scored, one for each row: probabilities,
    a number in the target's units, or a list of spans.
    """

    name: ClassVar[str]
    headline: ClassVar[str]  # The metric to quote.
    target_type: ClassVar[str]
    hf_architecture: ClassVar[str]
    hf_head_name: ClassVar[str] = "head"  # As `hf_names` has it.
    needs_case: ClassVar[bool] = False  # Whether capitals tell so much that the base must keep them.
    most_held_out: ClassVar[int] = 1000  # Rows of text to validate on.
    settings: ClassVar[tuple[str, ...]] = ()  # Those that only this task takes.

    target: str
    output_activation: str = "none"

    @classmethod
    def recognise(cls, table: Table, settings: Settings) -> str | None:
        """The reason to take a table for this task, if its form gives one."""
        return None

    @classmethod
    def find(cls, table: Table, settings: Settings) -> Self:
        return cls(target=require_target(table, settings.target))

    @property
    def target_columns(self) -> list[str]:
        """Where a file has the target."""
        return [self.target]

    @property
    def roles(self) -> dict[str, str]:
        """The columns that the task itself reads, each with its part. With none, any column may be an input."""
        return {}

    @property
    def other_names(self) -> dict[str, tuple[str, ...]]:
        """What another file may call a column."""
        return {}

    def group(self, table: Table) -> str | None:
        """A column whose equal cells must stay on one side of the split."""
        return None

    def retargeted(self, table: Table, settings: Settings) -> Self:
        """For a file that has the target in another form than training's, as `--target` says."""
        return self

    @abstractmethod
    def labelled(self, table: Table, settings: Settings) -> Table:
        """The rows that have a target, with that in the one form that the methods below read."""

    def strata(self, table: Table) -> NDArray[np.int64]:
        """Groups of rows to keep in proportion when splitting. Refuses a target that cannot be learnt."""
        return np.zeros(len(table), dtype=np.int64)

    @abstractmethod
    def fitted(self, table: Table, train_rows: Rows, settings: Settings) -> Self: ...

    def tuned(self, predictions: Array, truth: Array) -> Self:
        return self

    def following(self, settings: Settings) -> Self:
        """With the settings that were given to `predict`."""
        return self

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @property
    def label_names(self) -> list[Any] | None:
        return None

    @abstractmethod
    def describe(self) -> str: ...

    def balance(self, table: Table) -> dict[str, int] | None:
        """The rows of each class."""
        return None

    @abstractmethod
    def encode(self, table: Table) -> Array:
        """The true value of each row."""

    @abstractmethod
    def initial_bias(self, truth: Array) -> Floats:
        """The outputs of a network that knows nothing but the training targets."""

    @abstractmethod
    def predict(self, run: ForwardFn, encoded: Any, rows: Rows, tick: Tick) -> Array: ...

    @abstractmethod
    def decode(self, predictions: Array) -> list[pl.Series]:
        """The columns that `predict` adds."""

    @abstractmethod
    def score(self, predictions: Array, truth: Array) -> Metrics: ...

    def error(self, metrics: Metrics) -> float:
        """The headline metric, turned so that lower is better."""
        return 1 - metrics[self.headline]

    @abstractmethod
    def row_errors(self, predictions: Array, truth: Array) -> Floats:
        """Each row's part in `error`: the mean of these is the error, and their spread gives its uncertainty."""

    @abstractmethod
    def scored_predictions(self, predictions: Array, truth: Array) -> list[ScoredPrediction]: ...

    def details(self, predictions: Array, truth: Array) -> dict[str, Any]:
        """What to report beside the metrics."""
        return {}

    @abstractmethod
    def baselines(self, train: Table, valid: Table, inputs: Mapping[str, str], settings: Settings) -> list[Baseline]:
        """What the model has to beat."""

    @abstractmethod
    def hf_head(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """The last layer as `transformers` expects it, and the entries of config.json that describe it."""

    def refuse_output_activation(self, settings: Settings) -> None:
        if settings.output_activation != "none":
            raise ConfigError(
                f"output_activation suits a number, not --task {self.name}. Remove it, or add --task regress."
            )


def hf_labels(names: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names)), "label2id": {name: place for place, name in enumerate(names)}}


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """How a kind of network trains unless the user says otherwise."""

    epochs: float
    batch_size: int
    lr: float
    head_lr_factor: float = 1.0
    weight_decay: float
    warmup: float
    patience: int
    precision: str
    optimizer: str = "adamw"
    validations: int | None = None  # In all; otherwise there is one per epoch.


class Inputs(ABC):
    """The input side: columns to arrays, and the network that takes them."""

    kind: ClassVar[str]
    work_unit: ClassVar[str]
    feed_limit: ClassVar[int]  # The most work to put in one pass of an exported graph.
    best_by_score: ClassVar[bool]  # Whether the headline metric, or else the loss, picks the weights to keep.
    per_token: ClassVar[bool] = False  # Whether the network has an output for each token, and not for each row.

    columns: dict[str, str]  # Names and types, in the order of the training file.

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def encode(self, table: Table) -> Any: ...

    @abstractmethod
    def work(self, encoded: Any) -> NDArray[np.int64]:
        """What the time of each row grows with."""

    @abstractmethod
    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        """The most work to put in one forward pass."""

    @abstractmethod
    def collate(self, encoded: Any, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        """The network's arguments for these rows."""

    @abstractmethod
    def feeds(self, encoded: Any, rows: Rows) -> Feeds:
        """The same for an exported graph."""

    @abstractmethod
    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Any:
        """Random rows, as `encode` gives them, to trace and to check a graph with."""

    @abstractmethod
    def build(self, task: Task) -> nn.Module:
        """The network, with random weights."""

    def start(self, task: Task, settings: Settings) -> nn.Module:
        """The network as training finds it."""
        return self.build(task)

    def initial_bias(self, task: Task, truth: Array) -> Floats:
        """That of the network's last layer."""
        return task.initial_bias(truth)

    @abstractmethod
    def defaults(self, rows: int) -> Defaults: ...

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizer: str | None) -> Self: ...

    def tokenizer_text(self) -> str | None:
        return None
