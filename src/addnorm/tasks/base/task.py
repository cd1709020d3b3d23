"""What the training flow needs to know of any task."""

from dataclasses import asdict, dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from addnorm.config import Settings
from addnorm.inputs.base import Array, Head
from addnorm.io.table import Table


class DataFormat(Enum):
    """The kind of data that a task trains on. It decides how the data is split, and what a trained model can do."""

    LABELLED = auto()  # Rows of a table, each with a target.
    PAIRS = auto()  # Source texts, each with a target text.
    CORPUS = auto()  # Raw text.


class Baseline(NamedTuple):
    """A simple model that the network has to beat."""

    name: str
    description: str
    predictions: Array  # One for each validation row.


class ScoredPrediction(NamedTuple):
    """One prediction, or one item that was missed, beside the truth, as a report shows it."""

    row: int
    given: str | None  # None if the row has a label that the model does not know.
    predicted: str
    confidence: float | None
    is_right: bool


@dataclass(frozen=True, kw_only=True)
class Task:
    """The output side of a model. The fields of a task are what the model folder stores of it."""

    name: ClassVar[str]
    data_format: ClassVar[DataFormat]
    headline: ClassVar[str]  # The metric to quote.
    names_its_inputs: ClassVar[bool] = False  # Whether the task reads particular columns, and no others.
    # Each of these two is the key of a message (`validation-note-greedy`, `more-data-rows`), or else the text itself.
    validation_note: ClassVar[str] = ""  # What a reader of the validation scores should also know.
    more_data: ClassVar[str] = "rows"  # The advice for a model that loses to a baseline.

    @classmethod
    def recognise(cls, table: Table, settings: Settings) -> str | None:
        """Return the reason why this table calls for this task, or None if its form gives none."""
        return None

    @property
    def head(self) -> Head:
        return Head()

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}
