"""`Table`: the user's data as it was read, whatever the file format."""

import ast
import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.errors import CellError, DataError, listing, suggestion
from addnorm.core.messages import Message, lookup, message
from addnorm.core.notices import notify

# Why a column is looked for. Each has a message, such as `no-column-to-ignore`.
Purpose = Literal[
    "that the model needs",
    "to audit",
    "to explain",
    "to fill down",
    "to give a type",
    "to ignore",
    "to name the series",
    "to split by",
    "to take the text from",
    "to use as a target",
    "to use as known",
    "to use as the date",
    "to use as the source",
    "to use as the target",
    "to weight the rows by",
]
Rows = NDArray[np.int64]
Decision = TypeVar("Decision")
Written = Mapping[str, Sequence[Any] | Mapping[int, Any]]  # Each column's cells, at the index of their place less 1.

_SHORT_COLUMN = 1000
_ITEM = r"'[^']*'|[0-9]+"
_ERROR_NAMES = (  # A spreadsheet's error values, in the main languages of Excel. Each is followed by ! or ?.
    "NULL|DIV/0|VALUE|REF|NAME|NUM|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|PYTHON|EXTERNAL|TIMEOUT|ERROR",
    "WERT|BEZUG|ZAHL|ÜBERLAUF|KALK",  # German
    "NUL|VALEUR|NOM|NOMBRE|EPARS|PROPAGATION",  # French
    "NULO|VALOR|NÚM|NOME|DESBORDAMIENTO|DESPEJAR|NULLO|VALORE|RIF|ESPANSIONE",  # Spanish, Portuguese and Italian
    "LEEG|DEEL/0|WAARDE|VERW|NAAM|GETAL",  # Dutch
    "ZERO|DZIEL/0|ARG|ADR|NAZWA|LICZBA",  # Polish
    "ПУСТО|ДЕЛ/0|ЗНАЧ|ССЫЛКА|ИМЯ|ЧИСЛО",  # Russian
)
_ERROR_VALUE = rf"^(#((?i)N/?A|N/A N/A)|#(N/[BD]|NV|Н/Д|GETTING_DATA)|#[¡¿]?({'|'.join(_ERROR_NAMES)})[!?]|Err:5\d\d)$"


def plain_name(name: str) -> str:
    """Normalise a name for matching: ignore letter case, character width and whitespace."""
    return "".join(unicodedata.normalize("NFKC", name).split()).casefold()


def numbered_name(place: int) -> str:
    """Return the name of a column that has none. `place` counts from 1."""
    return f"column_{place}"


def name_number(name: str) -> int | None:
    """Return N for the name `column_N`, and None for any other name."""
    return int(match[1]) if (match := re.fullmatch("column_([0-9]{1,5})", plain_name(name))) else None


def match_name(wanted: str, names: Iterable[str]) -> str | None:
    names = list(names)
    if wanted in names:
        return wanted
    close = [name for name in names if plain_name(name) == plain_name(wanted)]
    return close[0] if len(close) == 1 else None


def _structured(cell: str | None) -> Any:
    """Parse a cell that holds a list or an object, as JSON or as pandas writes it. Return other cells unchanged."""
    if cell and (cell[0] in "[{" or cell.startswith(("('", "()"))):
        is_array = re.fullmatch(rf"\[\s*(?:{_ITEM})(?:\s+(?:{_ITEM}))+\]", cell)  # numpy writes no commas.
        literal = f"[{','.join(re.findall(_ITEM, cell))}]" if is_array else cell
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return list(value) if isinstance(value := parse(literal), tuple) else value
    return cell


class Annotation(NamedTuple):
    """What an annotation tool's export says about one record."""

    item: Hashable  # The same for all annotations of one text, in any file.
    order: tuple[str, ...] = ()  # A later annotation sorts after an earlier one.
    is_submitted: bool = False  # Whether the annotator is known to have finished the text.


class JoinedColumn(NamedTuple):
    """What was found in reconciling the ways in which several files write a column."""

    decimal: str | None = None  # The decimal mark of the joined cells.
    day_first: bool | None = None  # The order of day and month on which the files agree.
    notes: tuple[Message, ...] = ()
    conflict: Message | None = None  # Why the files cannot be reconciled.


@dataclass(frozen=True)
class Table:
    source: str  # The table's name in messages.
    frame: pl.DataFrame  # Cells of a CSV file or a sheet are strings, as written. Other sources keep their types.
    places: Rows  # The line or row of the source that each record came from, counted from 1.
    place_word: str = "row"  # What messages call a record: "row", "line", "record" or "question".
    typed: bool = True  # Whether the source keeps cell types; in a CSV file, 7 and "7" look the same.
    read_as: Mapping[str, str | int] = field(default_factory=dict)  # How it was read: encoding, separator, sheet etc.
    metadata_columns: tuple[str, ...] = ()  # An annotation tool's ids, times and labels, which are never inputs.
    default_target: str | None = None  # The column of labels, if the file's format names one.
    is_form: bool = False  # Whether a person typed each cell, so that no column shows how another is written.
    filled_columns: tuple[str, ...] = ()  # Those in which each group's name was copied into its other rows.
    files: NDArray[np.object_] | None = None  # The file or sheet that each record came from, if several were joined.
    parts: Mapping[str, Self] = field(default_factory=dict)  # The table of each of those, without its rows.
    joined: Mapping[str, JoinedColumn] = field(default_factory=dict)  # For the columns whose files differ.
    original: Self | None = None  # All the joined rows as they were written, in the columns that were respelled.
    # The rest describe one file or sheet, and find a record by its place. `by_file` gives them for a joined table.
    written: Callable[[], Written] = dict  # Loads the cells of a sheet or of JSON.
    error_places: Mapping[str, list[int]] | None = None  # A sheet's error cells. None if error values are plain cells.
    unsaved_formulas: Mapping[tuple[int, int], str] = field(default_factory=dict)  # Each such cell's column, or "".
    annotations: Mapping[int, Annotation] = field(default_factory=dict)
    # Training numbers the rows in two ways. None means that each row stands alone.
    owners: Rows | None = None  # The copies of a row, and the rows of one person, have one number and count once.
    groups: Rows | None = None  # The rows of one number stay on the same side of any split.
    # Rows that are read in chunks are judged as a whole, by a census of each column. See `census.py`.
    counts: Rows | None = None  # In a census, the number of rows that each of its rows stands for.
    is_thinned: bool = False  # Whether a census's cell also stands for other cells of its kind.
    decisions: dict[Hashable, Any] | None = None  # What was decided from the census, which its chunks share.

    def __len__(self) -> int:
        return self.frame.height

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    @cached_property
    def _names(self) -> set[str]:
        return set(self.columns)

    @cached_property
    def cache(self) -> dict[str, Any]:
        """Findings about the whole table that are needed once for each column."""
        return {}

    @property
    def is_chunk(self) -> bool:
        """Whether the rows are only some of those that are judged together."""
        return self.decisions is not None and self.counts is None

    @property
    def weights(self) -> Rows:
        """The number of rows that each row stands for: 1, except in a census."""
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    def count(self, rows: NDArray[np.bool_] | Rows) -> int:
        """Return the number of rows that these rows stand for."""
        return int(self.weights[rows].sum())

    def decided(self, question: Hashable, answer: Decision) -> Decision:
        """Return `answer`, which this table's own cells give, unless a census has already answered the question."""
        return answer if self.decisions is None else self.decisions.setdefault(question, answer)

    @cached_property
    def _rows_by_file(self) -> list[Rows]:
        if self.files is None:
            return []
        numbers = {file: number for number, file in enumerate(self.parts)}  # Polars refuses a name that is not UTF-8.
        files = pl.DataFrame({"file": [numbers[file] for file in self.files]}).with_row_index("row")
        groups = files.group_by("file", maintain_order=True).agg("row")
        return [rows.to_numpy().astype(np.int64) for rows in groups["row"]]

    def by_file(self, apart: bool = True) -> list[tuple[Rows, Self]]:
        """Return the rows of each file or sheet, and those rows as a table. Unless `apart`, all count as one file."""
        if self.files is None or not apart:
            return [(np.arange(len(self)), self)]
        return [
            (rows, replace(self.parts[self.files[rows[0]]], frame=self.frame[rows], places=self.places[rows]))
            for rows in self._rows_by_file
        ]

    @property
    def checks_cells(self) -> bool:
        """Whether the table was read with the setting `check_cells`."""
        return any(part.error_places is not None for part in self.parts.values() or [self])

    def is_respelled(self, wanted: str) -> bool:
        return self.original is not None and self.original.has(wanted)

    def as_written(self) -> Self:
        """Return the table with the cells that were respelled in joining as their own files spell them."""
        if self.original is None or self.files is None or not self.original.columns:
            return self
        old = self.original
        is_whole = np.array_equal(old.places, self.places) and np.array_equal(np.asarray(old.files), self.files)
        cells = (old if is_whole else old.take(old.rows_of(self))).frame.to_dict()
        return replace(self, frame=pl.DataFrame([cells.get(one.name, one) for one in self.frame]), original=None)

    def joined_column(self, wanted: str) -> JoinedColumn:
        return self.joined.get(self._match(wanted) or "", JoinedColumn())

    def require_reconciled(self, wanted: str) -> None:
        """Raise if the joined files write a column that is to be used in ways that conflict. Give its notes if not."""
        found = self.joined_column(wanted)
        if found.conflict:
            raise CellError(found.conflict)
        for note in found.notes:
            notify(note)

    def rows_of(self, some: Self) -> Rows:
        """Return the index in this table of each row of `some`, a table that was taken from it."""

        def keys(table: Self) -> Iterable[tuple[str, int]]:
            return zip([""] * len(table) if table.files is None else table.files, table.places.tolist(), strict=True)

        rows = {key: row for row, key in enumerate(keys(self))}
        return np.array([rows[key] for key in keys(some)], np.int64)

    def _match(self, wanted: str) -> str | None:
        return wanted if wanted in self._names else match_name(wanted, self.columns)

    def has(self, wanted: str) -> bool:
        return self._match(wanted) is not None

    def find(self, wanted: str, purpose: Purpose) -> str:
        """Return this table's spelling of a column name. `purpose` picks the error if there is no such column."""
        if (name := self._match(wanted)) is None:
            key, advice = purpose.replace(" ", "-"), suggestion(wanted, self.columns)
            raise DataError(lookup("no-column", key, source=self.source, column=wanted, advice=advice))
        return name

    def find_all(self, wanted: Iterable[str], purpose: Purpose) -> list[str]:
        """Return this table's spelling of each name. A name that is no column's may list several, as in `a,b`."""
        lists = ([name] if match_name(name, self.columns) else re.split("[,，]", name) for name in wanted)
        return list(dict.fromkeys(self.find(name, purpose) for names in lists for name in names))

    def require(self, names: Iterable[str]) -> None:
        missing = [name for name in names if not self.has(name)]
        if missing:
            raise DataError(
                message(
                    "table-lacks-inputs",
                    source=self.source,
                    missing=listing(missing, 20),
                    columns=listing(self.columns, 20),
                )
            )

    def raw(self, wanted: str) -> pl.Series:
        """Return a column as read, renamed to "cells": Polars would take a name like `^a$` or `*` for a pattern."""
        return self.frame.get_column(self.find(wanted, "that the model needs")).alias("cells")

    def strings(self, wanted: str) -> pl.Series:
        """Return a column as trimmed strings, null where a cell is empty."""
        column = self.raw(wanted)
        if column.dtype.is_float():
            column = column.fill_nan(None)
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
            column = pl.Series(column.name, [None if v is None else str(v) for v in column.to_list()], pl.String)
        if column.dtype.is_numeric():
            return column.cast(pl.String)
        column = column.cast(pl.String)
        if len(column) <= _SHORT_COLUMN and not column.cast(pl.Float64, strict=False).null_count():
            return column  # Plain numbers need no trimming. A wide table would pay a regex's fixed cost per column.
        if (is_padded := column.str.contains(r"^[\s\x00]|[\s\x00]$")).any():  # Trimming copies the cells' text.
            padded = is_padded.arg_true()
            column = column.clone().scatter(padded, column.gather(padded).str.strip_chars("\0").str.strip_chars())
        return column.replace("", None) if (column == "").any() else column

    def errors(self, wanted: str) -> NDArray[np.bool_]:
        """Return a mask of a column's cells that hold a spreadsheet's error value, such as #N/A."""
        found = np.zeros(len(self), bool)
        for rows, part in self.only([wanted]).by_file() if self.raw(wanted).dtype == pl.String else []:
            if part.error_places is not None:  # A sheet's error cells are read as empty; a CSV file has their text.
                places = part.error_places.get(match_name(wanted, part.error_places) or "", [])
                is_text = part.strings(wanted).str.contains(_ERROR_VALUE).fill_null(False).to_numpy()
                found[rows] = is_text | np.isin(part.places, places)
        return found

    def emptied(self, wanted: str, mask: NDArray[np.bool_]) -> Self:
        """Return the table with these cells of a column of strings made empty."""
        if not mask.any():
            return self
        cells = self.raw(wanted).set(pl.Series(mask), None if self.typed else "")
        return self.with_column(self.find(wanted, "to use as the target"), cells)

    def texts(self, wanted: str) -> list[str]:
        """Return a column's texts untrimmed, so that character offsets into them stay valid."""
        column = self.raw(wanted)
        return (column if column.dtype == pl.String else self.strings(wanted)).fill_null("").to_list()

    def values(self, wanted: str) -> list[Any]:
        """Return a column's cells, with lists and objects parsed. An empty cell is None."""
        column = self.raw(wanted)
        return column.to_list() if column.dtype.is_nested() else list(map(_structured, self.strings(wanted)))

    def with_column(self, name: str, cells: pl.Series, without: Iterable[str] = ()) -> Self:
        gone = {match_name(other, self.columns) for other in without} - {name}
        columns = {column.name: column for column in self.frame if column.name not in gone}
        original = None if self.original is None else self.original.without([name])
        return replace(self, frame=pl.DataFrame(columns | {name: cells}), original=original)

    def only(self, names: Iterable[str]) -> Self:
        return replace(self, frame=pl.DataFrame({name: self.raw(name) for name in names}))

    def without(self, names: Collection[str]) -> Self:
        return replace(self, frame=pl.DataFrame([column for column in self.frame if column.name not in names]))

    def aliased(self, name: str, theirs: str | None) -> Self:
        """Return the table with the column `theirs`, if one is given, also under `name`."""
        return self if theirs is None else self.with_column(name, self.raw(theirs), without=[name])

    def with_values(self, name: str, values: Iterable[Any], without: Iterable[str] = ()) -> Self:
        """Return the table with `values` stored as JSON in the column `name`; the inverse of `Table.values`."""
        cells = [None if value is None else json.dumps(value, ensure_ascii=False) for value in values]
        return self.with_column(name, pl.Series(cells, dtype=pl.String), without)

    def head(self, rows: int) -> Self:
        return self.take(slice(rows))

    def cleared(self) -> Self:
        """Return the table without rows. Unlike `head`, this keeps none of their memory."""
        files = None if self.files is None else self.files[:0].copy()
        return replace(self, frame=self.frame.clear(), places=self.places[:0].copy(), files=files)

    def compacted(self) -> Self:
        """Return the table with copies of its cells. Rows taken from a larger table keep all of its text in memory."""
        frame = pl.DataFrame.deserialize(io.BytesIO(self.frame.serialize()))
        return replace(self, frame=frame, original=None if self.original is None else self.original.compacted())

    def place(self, index: int) -> Message:
        """Name a record's line or row, and its file if the table joins several."""
        place = lookup("place", self.place_word, number=self.places[index])
        return place if self.files is None else message("at-place", source=self.files[index], place=place)

    def where(self, index: int) -> Message:
        place = self.place(index)
        return message("at-place", source=self.source, place=place) if self.files is None else place

    def in_column(self, name: str) -> Message:
        return message("in-column", source=self.source, column=name)

    def take(self, rows: Rows | slice) -> Self:
        by_row = {name: getattr(self, name) for name in ("frame", "places", "files", "owners", "groups", "counts")}
        return replace(self, **{name: values[rows] for name, values in by_row.items() if values is not None})


Chunks = Callable[[], Iterator[Table]]  # Each call reads a file's rows from the start. All have the same columns.


@dataclass(frozen=True)
class Subset:
    """Some rows of a table, by their indices in it."""

    whole: Table
    rows: Rows

    @property
    def table(self) -> Table:
        return self.whole.take(self.rows)
