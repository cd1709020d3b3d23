"""`Job`: what one kind of model does for `predict`, to all the rows at once or to a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import polars as pl

from addnorm.core.config import Settings
from addnorm.core.messages import Message
from addnorm.data.io.chunks import Reader
from addnorm.data.io.read import Data
from addnorm.data.io.table import Table
from addnorm.data.tabular.features import Features


class Chunk(NamedTuple):
    table: Table  # The rows as they were read.
    inputs: Table  # The same rows as the model reads them.


@dataclass(frozen=True)
class Job(ABC):
    doing: ClassVar[str] = "predicting"  # The words of the progress bar.
    unit: ClassVar[str] = "rows"
    is_by_row: ClassVar[bool] = True  # Whether each input row gets a result, for which other rows do not matter.

    reader: Reader

    @property
    def settings(self) -> Settings:
        return self.reader.settings

    @property
    def features(self) -> Features | None:
        """The encoders of the columns that are not text, whose reading depends on all their cells."""
        return None

    @abstractmethod
    def whole(self, data: Data) -> Chunk:
        """Read all the rows at once."""

    @abstractmethod
    def inputs_of_chunks(self, head: Table) -> Callable[[Table], Table]:
        """Return a function that gives the inputs of each chunk in turn, for a file whose first rows are `head`."""

    @abstractmethod
    def predict(self, inputs: Table) -> pl.DataFrame:
        """Return the columns to add. With `top`, return each row's `score`, and whatever else `ranked` needs."""

    def ranked(self, inputs: Table, predicted: pl.DataFrame) -> pl.DataFrame:
        """Return the columns to add to the `top` rows."""
        return predicted

    def readable(self, predicted: pl.DataFrame) -> list[pl.Series]:
        """Return the further columns in which a spreadsheet shows these predictions."""
        return []

    def require_useful(self, notices: list[Message], rows: int) -> None:  # noqa: B027 (Most jobs need no such check.)
        """Raise if the notices about all the chunks show a fault that no one chunk could."""
