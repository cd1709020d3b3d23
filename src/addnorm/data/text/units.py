"""The words of spaced scripts and the characters of others, as hashes, and a table of numbers for such hashes."""

# U units

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile
from addnorm.data.io.table import Rows
from addnorm.data.text.ngrams import MULTIPLIER, Hashes

# Stored tables depend on everything here. Each pair is a range of code points, whose end is exclusive.
_JOINING = (0x30, 0x3A, 0x41, 0x5B, 0x61, 0x7B, 0xC0, 0xE00, 0x1E00, 0x2000, 0xAC00, 0xD7A4)
_SPACES = (0, 0x21, 0xA0, 0xA1, 0x3000, 0x3001)
MOST_BITS = 19


def combined(first: Hashes, second: Array) -> Hashes:
    """Return the hash of each pair."""
    mixed = (first + second.astype(np.uint64) + np.uint64(1)) * MULTIPLIER
    return (mixed ^ (mixed >> np.uint64(32))) * MULTIPLIER


class Units(NamedTuple):
    """The units of some texts, in order. Letter case plays no part in a hash."""

    rows: Rows  # The index of each unit's text.
    starts: Rows  # Offsets in that text.
    ends: Rows
    hashes: Hashes

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        joined = "".join(f"{text} " for text in texts).replace("İ", "I").lower()  # Only İ would grow longer.
        points = np.frombuffer(joined.encode("utf-32-le", errors="replace"), "<u4")
        joins, is_space = (np.searchsorted(edges, points, side="right") % 2 == 1 for edges in (_JOINING, _SPACES))
        places = np.flatnonzero(~is_space)
        firsts_U = np.flatnonzero(~(joins & np.roll(joins, 1))[places])
        lengths_U = np.diff(firsts_U, append=len(places))
        within = np.arange(len(places)) - np.repeat(firsts_U, lengths_U)
        hashes_U = np.add.reduceat(combined(points[places] * MULTIPLIER, within), firsts_U)
        offsets = np.cumsum([0, *(len(text) + 1 for text in texts)])
        rows_U = np.searchsorted(offsets, places[firsts_U], side="right") - 1
        return cls(rows_U, starts_U := places[firsts_U] - offsets[rows_U], starts_U + lengths_U, hashes_U)

    @property
    def bigrams(self) -> Hashes:
        """The hash of each unit together with the next, or with the end of its text."""
        has_next_U = np.diff(self.rows, append=-1) == 0
        return combined(self.hashes * MULTIPLIER, np.where(has_next_U, np.roll(self.hashes, -1), np.uint64(0)))

    def characters(self, ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        """Turn ranges of these units into ranges of the characters of their texts."""
        return [(int(self.starts[first]), int(self.ends[end - 1])) for first, end in ranges]


def buckets_of(hashes: Hashes, bits: int) -> Rows:
    return (hashes >> np.uint64(64 - bits)).astype(np.int64)


@dataclass(frozen=True)
class HashTable:
    """A whole number from -127 to 127 for each bucket of hashes. It holds no text."""

    packed: str  # Base64 of zlib of int8 values, whose count is a power of two.

    def __post_init__(self) -> None:
        if len(self.values) < 2 or len(self.values).bit_count() > 1:
            raise DamagedFile(message("stored-ngrams-misfit"))

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(base64.b64encode(zlib.compress(values.round().clip(-127, 127).astype(np.int8).tobytes())).decode())

    @cached_property
    def values(self) -> Array:
        try:
            return np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(self.packed), 2**MOST_BITS), np.int8)
        except (ValueError, zlib.error):
            raise DamagedFile(message("stored-ngrams-misfit")) from None

    def __getitem__(self, hashes: Hashes) -> Array:
        return self.values[buckets_of(hashes, len(self.values).bit_length() - 1)]
