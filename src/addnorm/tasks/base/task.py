"""`Task`, the base class of all tasks, and the small types that tasks share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.data.io.table import Table


class DataFormat(Enum):
    """The kind of data that a task trains on. It decides how the data is split, and what a trained model can do."""

    LABELLED = auto()  # Rows of a table, each with a target.
    PAIRS = auto()  # Source texts, each with a target text.
    MATCHES = auto()  # Pairs of texts, of which the first is to find the second.
    CORPUS = auto()  # Raw text.
    SERIES = auto()  # Values in order of time.
    TEXTS = auto()  # Single texts, to be turned into vectors.


class Head(NamedTuple):
    """What a task needs from the output layer of a network."""

    outputs: int = 0
    activation: str = "none"
    objectives: tuple[str, ...] = ()  # The pre-training heads.
    bias: Array | None = None  # The initial bias of the output layer. It is set only to start training.


class ScoredPrediction(NamedTuple):
    """One prediction, or one missed item, paired with the truth for display in a report."""

    row: int
    given: str | None  # The true label. None if the row has a label that the model does not know.
    predicted: str
    confidence: float | None
    is_right: bool
    start: int = 0  # Where a span begins in its text.


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a model predicts. A task fits no model. Its dataclass fields are stored in the model folder."""

    name: ClassVar[str]
    data_format: ClassVar[DataFormat]
    headline: ClassVar[str]  # The name of the main metric.
    is_error: ClassVar[bool] = False  # Whether the headline metric is an error, for which lower is better.
    names_its_inputs: ClassVar[bool] = False  # Whether the task reads particular columns, and no others.
    reads_token_tags: ClassVar[bool] = False  # Whether tokens beside their tags are read as a text with entities.
    # The next two each hold the end of a message id (`validation-note-greedy`, `more-data-rows`), or literal text.
    validation_note: ClassVar[str] = ""  # A caveat that is shown with the validation scores.
    more_data: ClassVar[str] = "rows"  # The advice for a model that loses to a baseline.

    @classmethod
    def recognise(cls, table: Table, settings: Settings) -> str | None:
        """Return the reason to choose this task for the table, or None if nothing in the table suggests it."""
        return None

    @property
    def head(self) -> Head:
        return Head()

    @property
    def output_names(self) -> Sequence[str] | None:
        """The class or the tag that each output stands for. Two classes may share one output."""
        return None

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}
