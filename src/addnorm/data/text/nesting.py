"""How the entities of one text overlap, and choosing entities that overlap only in allowed ways."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from addnorm.data.text.spans import Span


def in_text_order(spans: Iterable[Span]) -> list[Span]:
    """Sort spans by their starts, each before those that it holds."""
    return sorted(spans, key=lambda span: (span.start, -span.end, span.kind))


def without_overlaps(spans: Iterable[Span]) -> list[Span]:
    """Drop overlapping spans, keeping the one that starts first or, on a tie, the longer."""
    kept: list[Span] = []
    for span in in_text_order(spans):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
    return kept


def overlap(one: Span, other: Span) -> tuple[str, str, str]:
    """Describe two overlapping spans by their types and their relation, as in (ORG, holds, LOC)."""
    first, second = in_text_order([one, other])
    return (
        first.kind,
        "equals" if one[:2] == other[:2] else "holds" if second.end <= first.end else "crosses",
        second.kind,
    )


def overlapping_pairs(spans: Iterable[Span]) -> Iterator[tuple[Span, Span]]:
    reaching: list[Span] = []
    for span in in_text_order(spans):
        reaching = [earlier for earlier in reaching if earlier.end > span.start]
        yield from ((earlier, span) for earlier in reaching)
        reaching.append(span)


def likeliest_that_fit(spans: Iterable[Span], allowed: Iterable[Sequence[str]]) -> list[Span]:
    """Keep each span, from the most confident down, unless its `overlap` with a kept one is not `allowed`."""
    allowed, kept = set(map(tuple, allowed)), []
    covering: dict[int, list[Span]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: -span.confidence):
        characters = range(span.start, span.end)
        if all(overlap(span, other) in allowed for other in {one for at in characters for one in covering[at]}):
            kept.append(span)
            for at in characters:
                covering[at].append(span)
    return kept
