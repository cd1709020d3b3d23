"""Detecting from a text file's first lines whether the file is a table, and whether its lines are hard-wrapped."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from rich.cells import cell_len

from addnorm.io.compression import read_head
from addnorm.io.text_files import LONGEST_LINE
from addnorm.messages import message
from addnorm.notices import notify
from addnorm.text.sentences import split_sentences

_HEAD_LINES = 200


def has_columns(path: Path, encoding: str | None, *, needs_header: bool = True) -> bool:
    """Return whether one separator splits most lines evenly under a header. A comma and a space suggests prose.

    Without `needs_header`, tabs or a column of numbers are enough.
    """
    head = read_head(path, encoding)
    lines = list(islice(filter(str.strip, re.split(r"[\r\n]", re.sub(r'"[^"\t]*"', "x", head))), _HEAD_LINES))
    for separator in "\t,;|":
        rows = [line.split(separator) for line in lines]
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        if width < 2 or count <= max(2, 0.8 * len(rows)):
            continue
        header, *body = (row for row in rows if len(row) == width)
        are_names = all(len(cell) <= 40 and not re.search(r"[。！？，!]|\S \S+ .*[.?]$", cell) for cell in header)
        has_numbers = any(all(re.fullmatch(r"[\d\s.+-]+", cell) for cell in cells) for cells in zip(*body, strict=True))
        is_spaced = separator != "\t" and header[1].startswith(" ")
        if are_names and sum(bool(cell.strip()) for cell in header) > 1 and (has_numbers or not is_spaced):
            return True
        if not needs_header and (has_numbers or (separator == "\t" and all(row[0].strip() for row in body))):
            return True
    return False


def _wrap_width(lines: list[str]) -> int | None:
    """Return the width at which the lines are hard-wrapped, or None if they are not."""
    lines = [line.rstrip() for line in lines if line.strip()]
    if len(lines) < 10:
        return None
    width = sorted(map(cell_len, lines))[int(0.9 * len(lines))]
    full = [line for line in lines if 0.8 * width <= cell_len(line) <= 1.1 * width]
    if not (30 <= width <= 200 and len(full) > len(lines) / 2):
        return None
    ended = sum(bool(re.search(r"[。！？.!?][”’」』\"')）]*$", line)) for line in full)
    inside = sum(len(split_sentences(line)) > 1 for line in full)
    # In wrapped text, sentences end inside the full lines more often than at their ends.
    return width if ended < 0.3 * len(full) and inside > max(ended, 0.15 * len(full)) else None


def unwrapped(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines, rejoining those that were hard-wrapped at a fixed width."""
    lines = iter(lines)
    head = list(islice(lines, _HEAD_LINES))
    width, held = _wrap_width(head), ""
    if width is None:
        yield from chain(head, lines)
        return
    notify(message("lines-unwrapped"))
    for line in chain(head, lines):
        if held and line.strip():
            is_unspaced = cell_len(held[-1]) == 2 or cell_len(line.lstrip()[0]) == 2
            joined = held + " " * (not is_unspaced) + line.lstrip()
        else:
            yield from [held + "\n"] if held else []
            joined = line
        goes_on = line.endswith("\n") and cell_len(line.rstrip()) >= 0.7 * width and len(joined) < LONGEST_LINE
        held = joined.rstrip() if goes_on else ""
        if not held:
            yield joined
    if held:
        yield held
