"""Quoting rows in a report without the words and the values that only a few rows have."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from addnorm.data.io.categories import category_keys
from addnorm.data.io.table import Table
from addnorm.data.tabular.anonymity import common_pieces, common_values
from addnorm.data.text.words import word_spans
from addnorm.store.sharing import HIDDEN

_MOST_ROWS, _MOST_CHARACTERS = 10_000, 1000  # Counting in a part of the data can only hide more.
_JOINED = re.compile(r"[A-Za-z0-9]+(?:[.@_+/-][A-Za-z0-9]+)+|\d+(?: \d+)+")  # Addresses, and numbers in groups.


def _spans(text: str) -> list[tuple[int, int]]:
    words = [(start, end) for start, end in word_spans(text, len(text) + 1) if any(map(str.isalnum, text[start:end]))]
    return words + [match.span() for match in _JOINED.finditer(text)]


@dataclass(frozen=True)
class Quoter:
    rows: Table  # The rows in which words and values are counted.

    @classmethod
    def of(cls, table: Table) -> "Quoter":
        return cls(table.take(slice(None, None, 1 + len(table) // _MOST_ROWS)))

    def categories(self, name: str, cells: Sequence[str]) -> list[str]:
        common = ["", *common_values(self.rows, category_keys(self.rows.strings(name)))]
        is_common = category_keys(pl.Series(cells, dtype=pl.String).str.strip_chars()).is_in(common)
        return [cell if shown else HIDDEN for cell, shown in zip(cells, is_common, strict=True)]

    def pieces(self, names: Sequence[str], texts: Sequence[Sequence[str]]) -> list[list[str]]:
        """Return each text, which is given in pieces, without the words that few rows have in the columns `names`."""
        wholes = ["".join(parts) for parts in texts]
        spans = list(map(_spans, wholes))
        words = list({text[start:end] for text, own in zip(wholes, spans, strict=True) for start, end in own})
        sides = (self.rows.strings(name).fill_null("").str.head(_MOST_CHARACTERS) for name in names)
        cells = pl.select(pl.concat_str(sides, separator="\n")).to_series()
        found = cells.str.extract_many(words, overlapping=True).list.unique().to_list() if words else [[]] * len(cells)
        common, quoted = common_pieces(self.rows, found), []
        for text, parts, own in zip(wholes, texts, spans, strict=True):
            characters = np.array([*text], object)
            for start, end in own:
                characters[start:end] = characters[start:end] if text[start:end] in common else HIDDEN
            edges = pairwise([0, *accumulate(map(len, parts))])
            quoted.append([re.sub(f"{HIDDEN}+", HIDDEN, "".join(characters[start:end])) for start, end in edges])
        return quoted

    def texts(self, names: Sequence[str], texts: Sequence[str]) -> list[str]:
        return [text for (text,) in self.pieces(names, [[text] for text in texts])]
