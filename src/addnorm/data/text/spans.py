"""Character spans in a text, and finding the table columns that span tasks read."""

from collections.abc import Sequence
from typing import NamedTuple

from addnorm.core.config import Settings
from addnorm.data.io.entity_columns import added_entity_columns
from addnorm.data.io.table import Table, match_name


class Span(NamedTuple):
    """A span whose `text` is the source text's `[start:end]`. An answer not found in its context has a start of -1."""

    start: int
    end: int
    text: str
    kind: str = ""
    confidence: float = 1.0


def trimmed(text: str, start: int, end: int, kind: str = "") -> Span:
    """Return the span `[start:end]` without surrounding whitespace, which annotators often select by accident."""
    inside = text[start:end]
    start += len(inside) - len(inside.lstrip())
    return Span(start, start + len(inside.strip()), inside.strip(), kind)


def listed_spans(spans: Sequence[Span], separator: str = "; ") -> str:
    return separator.join(f"{span.text} ({span.kind})" for span in spans)


def as_offset(value: object) -> int | None:
    """Parse an integer written as 3, 3.0 or "3". Return None for any other value."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return int(number) if number.is_integer() else None


def first_named(columns: Sequence[str], usual: Sequence[str]) -> str | None:
    return next((found for name in usual if (found := match_name(name, columns))), None)


def longest_first(table: Table, target: str, settings: Settings) -> list[str]:
    """Return the candidate text columns, longest first: those that --type marks as text, or else all not ignored."""
    ignored = {target, *table.metadata_columns, *table.find_all(settings.ignore, "to ignore")}
    typed = [table.find(name, "to give a type") for name, kind in (settings.types or {}).items() if kind == "text"]
    names = [name for name in typed or table.columns if name not in ignored]
    added = added_entity_columns(table.columns)  # Nested entities can together be longer than their text.
    return sorted(names, key=lambda name: (name in added, -table.strings(name).head(1000).str.len_chars().sum()))
