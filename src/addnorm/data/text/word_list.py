"""`WordList`: known terms with their types, and finding them in a text."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, KeysView, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from unicodedata import normalize

from addnorm.data.text.nesting import without_overlaps
from addnorm.data.text.offsets import LETTER
from addnorm.data.text.spans import Span

UNIT = re.compile(rf"(?:{LETTER}(?<![\u3040-\u30ff\u0e00-\u0e7f]))+|\S")  # A word of a spaced script, or one character.


def _plain(unit: str) -> str:
    return normalize("NFKC", unit).casefold() + " "


def term_key(term: str) -> str:
    """Return what two spellings of a term share, if they differ only in letter case, width or spacing."""
    return "".join(map(_plain, UNIT.findall(term)))


@dataclass(frozen=True)
class WordList:
    terms: Mapping[str, Sequence[str]] = field(default_factory=dict)  # The terms of each type.

    def __len__(self) -> int:
        return sum(map(len, self.terms.values()))

    @cached_property
    def _kinds(self) -> dict[str, list[str]]:
        kinds = defaultdict(list)
        for kind, terms in self.terms.items():
            for key in set(map(term_key, terms)):
                kinds[key].append(kind)
        return dict(kinds)

    @property
    def keys(self) -> KeysView[str]:
        """The `term_key` of each term."""
        return self._kinds.keys()

    @cached_property
    def spellings(self) -> set[str]:
        return {term for terms in self.terms.values() for term in terms}

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._kinds)

    def _begins_a_term(self, key: str) -> bool:
        place = bisect_left(self._sorted, key)
        return place < len(self._sorted) and self._sorted[place].startswith(key)

    def matches(self, text: str) -> Iterator[Span]:
        """Yield every mention of a term, once for each of its types, by start and then by end. They may overlap."""
        units = [(*one.span(), _plain(one[0])) for one in UNIT.finditer(text)] if self.terms else []
        for first, (start, _, _) in enumerate(units):
            key = ""
            for place in range(first, len(units)):
                _, end, plain = units[place]
                if not self._begins_a_term(key := key + plain):
                    break
                yield from (Span(start, end, text[start:end], kind) for kind in self._kinds.get(key, []))

    def longest_matches(self, text: str) -> list[Span]:
        """Return the mentions that a search from the left finds, if it takes the longest term at each place."""
        return without_overlaps(self.matches(text))
