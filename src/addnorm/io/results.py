"""Add prediction columns to the user's rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from addnorm.errors import listing
from addnorm.io.read import Data, is_pandas
from addnorm.io.table import Rows, Table, plain_name
from addnorm.io.written import spelled, written_columns
from addnorm.messages import message
from addnorm.notices import notify


@dataclass(frozen=True)
class Results:
    """The user's rows, and the columns that a model adds to them."""

    table: Table
    added: list[pl.Series]
    leading: list[pl.Series] = field(default_factory=list)  # Added columns that come before the input's.
    rows: Rows | None = None  # The input rows that `table` holds, if it is not all of them in order.

    @cached_property
    def _renamed(self) -> dict[str, str]:
        return _rename_clashes(self.table.columns, [column.name for column in self.leading + self.added])

    @cached_property
    def written(self) -> dict[str, list[Any]]:
        """The input's cells from a sheet or from JSON, by the names of their columns in `frame`."""
        return {self._renamed.get(name, name): cells for name, cells in written_columns(self.table).items()}

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The results. A column keeps its type, unless it came from a CSV file or a sheet and so holds strings."""
        return self._joined if self.table.typed else self.spelled_frame

    @property
    def spelled_frame(self) -> pl.DataFrame:
        """The results, with each input cell spelled as in its file."""
        return pl.DataFrame([spelled(one, self.written.get(one.name, ())) for one in self._joined])

    @property
    def _joined(self) -> pl.DataFrame:
        frame = self.table.frame.rename(self._renamed).with_columns(self.added)
        return pl.DataFrame([*self.leading, *frame]) if self.leading else frame

    def like(self, data: Data) -> Any:
        """Return the results as a pandas frame if the user's `data` is one, and otherwise as a Polars frame."""
        if not is_pandas(data):
            return self.frame
        cells = {one.name: one.to_list() if one.dtype.is_nested() else one.to_numpy() for one in self.added}
        frame = (data if self.rows is None else data.iloc[self.rows]).rename(columns=self._renamed).assign(**cells)
        for place, column in enumerate(self.leading):
            frame.insert(place, column.name, column.to_numpy())
        return frame


def _rename_clashes(columns: list[str], added: list[str]) -> dict[str, str]:
    """Return new names for the input columns that share a name with an added column."""
    taken, renamed = {plain_name(name) for name in columns + added}, {}
    for name in (name for name in columns if name in added):
        new = f"{name}_input"
        while plain_name(new) in taken:
            new += "_input"
        renamed[name] = new
    if renamed:
        notify(message("input-renamed", old=listing(renamed), new=listing(renamed.values())))
    return renamed
