"""Quoting a text for the report with its entities marked, each inner one inside its outer one."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from addnorm.analysis.quoting import Quoter
from addnorm.data.text.spans import Span
from addnorm.store.sharing import HIDDEN

Parts = list[str | dict[str, Any]]  # Plain texts, and marks, each of which has a `type` and `parts` of its own.

_LONGEST, _BEFORE = 300, 100  # The characters of a quotation, and those that a cut one keeps before its subject.


def nested(pieces: Mapping[int, str], spans: Sequence[Span], start: int, end: int) -> Parts:
    """Mark the spans in a stretch of text, given in pieces by their offsets. A span that crosses another is split."""

    def text(first: int, last: int) -> str:
        return "".join(piece for offset, piece in pieces.items() if first <= offset < last)

    parts: Parts = []
    while spans := _within(spans, start, end):
        outer, *spans = spans
        parts += [
            text(start, outer.start),
            {"type": outer.kind, "parts": nested(pieces, spans, outer.start, outer.end)},
        ]
        start = outer.end
    return [part for part in [*parts, text(start, end)] if part]


def _within(spans: Sequence[Span], start: int, end: int) -> list[Span]:
    """Return what lies of the spans between two offsets, in order, and an outer span before its inner ones."""
    cut = (span._replace(start=max(span.start, start), end=min(span.end, end)) for span in spans)
    return sorted((span for span in cut if span.start < span.end), key=lambda span: (span.start, -span.end))


def marked_quotation(
    quoter: Quoter, column: str, text: str, subject: int, marks: Mapping[str, Sequence[Span]]
) -> dict[str, Parts]:
    """Quote the text around the offset `subject`, without its rare words, once with each list of spans."""
    start = max(0, min(subject - _BEFORE, len(text) - _LONGEST))
    end = min(len(text), start + _LONGEST)
    inner = (edge for spans in marks.values() for span in _within(spans, start, end) for edge in span[:2])
    edges = sorted({start, end, *inner})
    (shown,) = quoter.pieces([column], [[text[first:last] for first, last in pairwise(edges)]])
    pieces, before, after = dict(zip(edges, shown, strict=False)), [HIDDEN] * (start > 0), [HIDDEN] * (end < len(text))
    return {name: [*before, *nested(pieces, spans, start, end), *after] for name, spans in marks.items()}
