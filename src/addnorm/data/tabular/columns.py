"""Assign a type to every input column, from the user's settings and from its cells."""

import numpy as np
import polars as pl

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import joined, lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.limits import MAX_CELL_LENGTH
from addnorm.data.io.table import Table
from addnorm.data.tabular.dates import parse_dates
from addnorm.data.tabular.identifiers import IDENTIFYING, identifier_reason, unnamed_identifier
from addnorm.data.tabular.leaks import leaking_columns
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.tabular.schema import (
    IGNORED,
    Column,
    given_types,
    infer_column,
    mean_words,
    refuse_merged_codes,
    used_columns,
)

_PROBE_ROWS = 3000
_CONTENT_REASONS = (
    "column-empty",
    "column-constant",
    "column-row-id",
    "column-like-id",
    "column-number-lists",
    *IDENTIFYING,
)


def refuse_long_cells(table: Table, name: str) -> None:
    cells = table.raw(name)
    is_large = cells.dtype == pl.String and cells.estimated_size() > MAX_CELL_LENGTH
    if is_large and len(rows := (cells.str.len_chars() > MAX_CELL_LENGTH).arg_true()):
        raise DataError(message("cell-too-long", where=table.where(rows[0]), column=name, limit=MAX_CELL_LENGTH))


def _user_typed(table: Table, name: str, kind: str) -> Column:
    if kind in ("number", "date"):
        values = parse_numbers(table, name).values if kind == "number" else parse_dates(table, name).days
        if np.isnan(values).all():
            cells = listing(table.strings(name).drop_nulls().head(3)) or message("cells-all-empty")
            expected = lookup("column-type", kind)
            raise DataError(message("cells-not-of-type", where=table.in_column(name), kind=expected, cells=cells))
    return Column(kind, message("column-by-hand"))


def short_texts(
    table: Table,
    target: str | None,
    columns: dict[str, Column],
    guessed: list[str],
    base_given: bool,
) -> list[str]:
    """Return the columns to treat as text when no other is: short or repeated texts look like categories or ids."""
    if any(column.type == "text" for column in columns.values()):
        return []
    words = {
        name: mean_words(table.strings(name).head(_PROBE_ROWS))
        for name in guessed
        if columns[name].type in ("category", IGNORED) and table.strings(name).n_unique() > 1
    }
    if base_given and words:  # The user expects a text: take the phrases, or else the wordiest column.
        return [name for name in words if words[name] >= max(1, min(3, max(words.values())))]
    wordy = [name for name in words if words[name] >= 4]
    others = {name: kind for name, kind in used_columns(columns).items() if name not in wordy}
    if not 0 < len(wordy) <= 2 or (others and not (target and leaking_columns(table, others, target) >= set(others))):
        return []
    return wordy


def type_columns(table: Table, target: str | None, settings: Settings) -> dict[str, Column]:
    """Return the type of every column but the target, as set by the user or as inferred from its cells."""
    ignored = table.find_all(settings.ignore, "to ignore")
    typed = given_types(table, settings)
    if target in ignored or target in typed:
        raise ConfigError(message("target-typed-or-ignored", target=target))

    group = None if settings.split_by_group is None else table.find(settings.split_by_group, "to split by")
    weight = table.find(settings.weight, "to weight the rows by") if settings.weight else None
    if weight and weight == target:
        raise ConfigError(message("target-is-weight", target=target))

    def column(name: str) -> Column:
        if name == group and name not in typed:
            return Column(IGNORED, message("column-groups"))
        if name == weight and name not in typed:
            return Column(IGNORED, message("set-with", flag="--weight"))
        if name in ignored:
            return Column(IGNORED, message("set-with", flag="--ignore"))
        if name in table.metadata_columns and name not in typed:
            return Column(IGNORED, message("column-of-tool"))
        refuse_long_cells(table, name)
        if typed.get(name, "number") in ("number", "date"):
            table.require_reconciled(name)
        if name in typed:
            return _user_typed(table, name, typed[name])
        if (inferred := infer_column(table, name)).type == "category":
            refuse_merged_codes(table, name, f"--type '{name}=category'", f"'{name}=number'")
        reason = identifier_reason(table, name, inferred.type, target)
        return Column(IGNORED, reason) if reason else inferred

    columns = {name: column(name) for name in table.columns if name != target}
    given = {*ignored, *typed, group, weight}
    guessed = [name for name in columns if name not in given and name not in table.metadata_columns]
    if target and not group and not any(one.reason.id in IDENTIFYING for one in columns.values()):
        found = unnamed_identifier(table, [name for name in guessed if columns[name].type == "number"], target)
        columns |= {name: Column(IGNORED, reason) for name, reason in found.items()}
    guessed = [name for name in guessed if columns[name].reason.id not in IDENTIFYING]
    if metadata := [name for name in columns if name not in given and name in table.metadata_columns]:
        notify(message("columns-of-format", columns=listing(metadata)))
    short = short_texts(table, target, columns, guessed, bool(settings.base or settings.size))
    columns |= dict.fromkeys(short, Column("text", message("column-short-texts")))
    has_content = any(column.reason.id in ("column-like-id", "column-number-lists") for column in columns.values())
    if all(column.type == IGNORED for column in columns.values()) and not has_content:
        row_ids = [name for name in guessed if columns[name].reason.id == "column-row-id"]
        columns |= dict.fromkeys(row_ids, Column("number", message("column-only-input")))
    return columns


def note_unused(columns: dict[str, Column]) -> None:
    """Report the columns that are ignored for their content."""
    if unused := [name for name, column in columns.items() if column.reason.id in _CONTENT_REASONS]:
        parts = (message("with-remark", text=repr(name), remark=columns[name].reason) for name in unused[:8])
        shown = joined("join-comma", parts)
        shown = message("and-more", shown=shown, count=len(unused) - 8) if unused[8:] else shown
        notify(message("columns-unused", columns=shown))
