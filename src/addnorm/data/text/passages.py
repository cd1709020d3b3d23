"""Choosing a long text's passages: the windows whose words and bigrams have the highest total score."""

# U units

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from addnorm.core.arrays import Array, split_by_tokens
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile
from addnorm.data.io.table import Table
from addnorm.data.text.units import HashTable, Units

Ranges = list[tuple[int, int]]  # In order, with exclusive ends.

GAP = " ... "  # Stands between two passages of a text.
_CHUNK_CHARACTERS, _LONGEST_WINDOW, _MOST_WINDOWS = 200_000, 96, 16  # A window's length is in units.


def best_window(scores_U: Array, most: int) -> tuple[int, int]:
    """Return the run of units with the highest total score, or its best `most` units if it is longer."""
    totals = np.append(0, np.cumsum(scores_U))
    end = 1 + int((totals[1:] - np.minimum.accumulate(totals[:-1])).argmax())
    start = int(totals[:end].argmin())
    if end - start > most:
        start += int((totals[start + most : end + 1] - totals[start : end + 1 - most]).argmax())
    return start, min(end, start + most)


def best_windows(scores_U: Array, count: int, margin: int, room: int) -> Ranges:
    """Return the `count` best windows, widened by up to `margin` units on each side, of about `room` units at most.

    Windows that touch are merged.
    """
    margin = min(margin, room // count // 4)
    most = max(1, min(_LONGEST_WINDOW, room // count - 2 * margin))
    left_U, is_chosen_U = scores_U.astype(np.int64), np.zeros(len(scores_U), bool)
    for _ in range(count if len(scores_U) else 0):
        start, end = best_window(left_U, most)
        widened = slice(max(0, start - margin), end + margin)
        left_U[widened], is_chosen_U[widened] = np.iinfo(np.int32).min, True
    edges = np.flatnonzero(np.diff(is_chosen_U, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def joined_passages(text: str, passages: Ranges) -> str:
    return GAP.join(text[start:end] for start, end in passages)


def place_in_text(passages: Ranges, start: int, end: int) -> tuple[int, int] | None:
    """Return where a range of `joined_passages` lies in the text, or None if it is not within one passage."""
    for first, last in passages:
        if start >= 0 and end <= last - first:
            return first + start, first + end
        start, end = (offset - (last - first) - len(GAP) for offset in (start, end))
    return None


@dataclass(frozen=True)
class Selector:
    column: str
    longest: int  # A text of at most so many units is read whole.
    scores: HashTable  # Of units and of bigrams.
    cost: int  # Is taken off each unit's score, so that a window ends where the evidence does.
    count: int  # Of windows.
    margin: int

    def __post_init__(self) -> None:
        if not (1 <= self.count <= _MOST_WINDOWS and self.margin >= 0 and abs(self.cost) < 128):
            raise DamagedFile(message("stored-ngrams-misfit"))

    def windows(self, units: Units, texts: int) -> Iterator[Ranges]:
        """Yield the chosen ranges of each text, as indices among all the units."""
        bigrams_U = self.scores[units.bigrams].astype(np.int64)
        scores_U = 2 * self.scores[units.hashes].astype(np.int64) + bigrams_U - self.cost
        scores_U[1:] += bigrams_U[:-1] * (np.diff(units.rows) == 0)  # A bigram counts for both of its units.
        for first, end in pairwise(np.searchsorted(units.rows, np.arange(texts + 1)).tolist()):
            if end - first > self.longest:
                windows = best_windows(scores_U[first:end], self.count, self.margin, self.longest)
                yield [(first + a, first + b) for a, b in windows]
            else:
                yield [(first, end)] * (end > first)

    def passages(self, texts: Sequence[str]) -> list[Ranges]:
        """Return the ranges of characters that are read of each text."""
        found, lengths = [], 1 + np.array(list(map(len, texts)), np.int64)
        for rows in split_by_tokens(np.arange(len(texts)), lengths, _CHUNK_CHARACTERS):
            units = Units.of([texts[row] for row in rows])
            found += [units.characters(windows) for windows in self.windows(units, len(rows))]
        return found

    def shortened(self, table: Table, passages: Sequence[Ranges] | None = None) -> Table:
        """Return the table with each long text's passages in its place."""
        texts = table.texts(self.column)
        cells = map(joined_passages, texts, self.passages(texts) if passages is None else passages)
        return table.with_column(
            table.find(self.column, "that the model needs"), pl.Series(list(cells), dtype=pl.String)
        )
