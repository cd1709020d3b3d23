"""Add prediction columns to the user's rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, starmap
from typing import Any

import polars as pl

from addnorm.core.errors import listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.joining import concatenated
from addnorm.data.io.read import Data, is_pandas
from addnorm.data.io.table import Rows, Table, plain_name
from addnorm.data.io.written import spelled, written_columns


@dataclass(frozen=True)
class Results:
    """The user's rows, and the columns that a model adds to them."""

    table: Table
    added: list[pl.Series]
    leading: list[pl.Series] = field(default_factory=list)  # Added columns that come before the input's.
    rows: Rows | None = None  # The input rows that `table` holds, if it is not all of them in order.
    matched: Table | None = None  # A row of another table for each row. Its columns come last, named `match_NAME`.
    readable: Callable[[], list[pl.Series]] = list  # Makes the columns that only a spreadsheet gets.
    # By suffix, what makes the text of a file in an annotation tool's own format.
    for_tools: Mapping[str, Callable[[], str]] = field(default_factory=dict)

    @classmethod
    def concatenated(cls, chunks: Sequence["Results"]) -> "Results":
        """Return the chunks of one job's predictions as one."""
        if len(chunks) == 1:
            return chunks[0]
        added = [pl.concat(parts) for parts in zip(*(one.added for one in chunks), strict=True)]
        leading = [pl.concat(parts) for parts in zip(*(one.leading for one in chunks), strict=True)]
        return cls(concatenated([one.table for one in chunks]), added, leading)

    def for_spreadsheet(self) -> "Results":
        """Return the results with their `readable` columns. One that is named as an added column takes its place."""
        if not (readable := self.readable()):
            return self
        added = {column.name: column for column in [*self.added, *readable]}
        return replace(self, added=list(added.values()), readable=list)

    @cached_property
    def _matched_names(self) -> dict[str, str]:
        taken = {plain_name(column.name) for column in self.added}
        names = self.matched.columns if self.matched is not None else []
        return {name: _free_name(f"match_{name}", "_to", taken) for name in names}

    @cached_property
    def _renamed(self) -> dict[str, str]:
        """New names for the input columns that share a name with an added column."""
        added = [*(column.name for column in self.leading + self.added), *self._matched_names.values()]
        taken = {plain_name(name) for name in self.table.columns + added}
        renamed = {name: _free_name(name, "_input", taken) for name in self.table.columns if name in added}
        if renamed:
            notify(message("input-renamed", old=listing(renamed), new=listing(renamed.values())))
        return renamed

    @cached_property
    def sources(self) -> list[tuple[Table, dict[str, str]]]:
        """The tables whose cells are in `frame`, each with the names that its columns have there."""
        own = (self.table, {name: self._renamed.get(name, name) for name in self.table.columns})
        return [own] if self.matched is None else [own, (self.matched, self._matched_names)]

    @cached_property
    def written(self) -> dict[str, list[Any]]:
        """The cells from a sheet or from JSON, by the names of their columns in `frame`."""
        return {names[name]: cells for table, names in self.sources for name, cells in written_columns(table).items()}

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The results. A column keeps its type, unless it came from a CSV file or a sheet and so holds strings."""
        return self._joined(keeps_types=True)

    @property
    def spelled_frame(self) -> pl.DataFrame:
        """The results, with each input cell spelled as in its file."""
        return self._joined(keeps_types=False)

    def _joined(self, keeps_types: bool) -> pl.DataFrame:
        def columns(table: Table, names: dict[str, str]) -> list[pl.Series]:
            named = [one.alias(names[one.name]) for one in table.as_written().frame]
            if keeps_types and table.typed:
                return named
            return [spelled(one, self.written.get(one.name, ())) for one in named]

        own, *matched = starmap(columns, self.sources)
        return pl.DataFrame([*self.leading, *own, *self.added, *chain(*matched)])

    def like(self, data: Data, *, are_its_rows: bool) -> Any:
        """Return the results as a pandas frame if the user's `data` is one, and otherwise as a Polars frame."""
        if not is_pandas(data):
            return self.frame
        if not are_its_rows:
            import pandas

            return pandas.DataFrame({one.name: one.to_numpy() for one in self.frame})
        cells = {one.name: one.to_list() if one.dtype.is_nested() else one.to_numpy() for one in self.added}
        frame = (data if self.rows is None else data.iloc[self.rows]).rename(columns=self._renamed).assign(**cells)
        for place, column in enumerate(self.leading):
            frame.insert(place, column.name, column.to_numpy())
        return frame


def _free_name(name: str, suffix: str, taken: set[str]) -> str:
    """Return `name`, with `suffix` added as often as it takes to be free, and mark it as taken."""
    while plain_name(name) in taken:
        name += suffix
    taken.add(plain_name(name))
    return name
