"""Formatting text for a terminal: aligned columns, short numbers and escaped control characters."""

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from rich.cells import cell_len


def escape_controls(text: str) -> str:
    """Escape every control character but the newline. A column name or a label could hold them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match.group())[1:-1], text)


def log(text: str) -> None:
    with suppress(OSError):  # A log on a full disk must not stop the work.
        print(escape_controls(text), file=sys.stderr, flush=True)


def aligned(rows: Iterable[Sequence[str]], *, numbers_from: int | None = None) -> list[str]:
    """Format rows as indented lines with aligned columns. Columns from index `numbers_from` on are right-aligned."""
    rows = [[escape_controls(" ".join(cell.splitlines())) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        space = " " * (widths[place] - cell_len(cell))
        return space + cell if numbers_from is not None and place >= numbers_from else cell + space

    return ["  " + "  ".join(padded(place, cell) for place, cell in enumerate(row)).rstrip() for row in rows]


def shortened(text: str, most: int = 80) -> str:
    line = " ".join(text.splitlines())
    return line if len(line) <= most else line[: most - 3] + "..."


def number(value: float) -> str:
    if abs(value) >= 1e12 or 0 < abs(value) < 1e-3:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.2f}" if abs(value) >= 10 else f"{value:.4f}"
