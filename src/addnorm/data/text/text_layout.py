"""Rejoining the lines of a text file that were hard-wrapped at a fixed width."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from rich.cells import cell_len

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.limits import LONGEST_LINE
from addnorm.data.text.sentences import split_sentences

_HEAD_LINES = 200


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
