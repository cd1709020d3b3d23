"""Stretches of a text, and the columns that hold such texts."""

from collections.abc import Sequence
from typing import NamedTuple

from addnorm.config import Settings
from addnorm.io.table import Table, match_name


class Span(NamedTuple):
    """`text` is the original's `[start:end]`. An answer that could not be placed has a start of -1."""

    start: int
    end: int
    text: str
    kind: str = ""
    confidence: float = 1.0


def trimmed(text: str, start: int, end: int, kind: str = "") -> Span:
    """Without the spaces at its edges, which a mouse selects easily."""
    inside = text[start:end]
    start += len(inside) - len(inside.lstrip())
    return Span(start, start + len(inside.strip()), inside.strip(), kind)


def as_offset(value: object) -> int | None:
    """A whole number, however a file spelt it."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return int(number) if number.is_integer() else None


def first_named(columns: Sequence[str], usual: Sequence[str]) -> str | None:
    return next((found for name in usual if (found := match_name(name, columns))), None)


def longest_first(table: Table, target: str, settings: Settings) -> list[str]:
    """The columns that could hold the text: those that --type calls text if any, and none that is ignored."""
    ignored = {target, *(table.find(name, "to ignore") for name in settings.ignore)}
    typed = [table.find(name, "to give a type") for name, kind in (settings.types or {}).items() if kind == "text"]
    names = [name for name in typed or table.columns if name not in ignored]
    return sorted(names, key=lambda name: -table.strings(name).head(1000).str.len_chars().sum())
