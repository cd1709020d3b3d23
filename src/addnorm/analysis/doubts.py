"""Judging a text's marked entities by the candidates of a model that has not seen them."""

from collections.abc import Sequence
from typing import NamedTuple

from addnorm.data.text.spans import Span, listed_spans
from addnorm.tasks.tag import LEAST_CONFIDENCE

_NO_CANDIDATE = LEAST_CONFIDENCE / 2  # The probability of a marked span that is no candidate.


class Doubt(NamedTuple):
    probability: float = 0.0
    description: str = ""  # It begins with the kind of mistake: missed, spurious, type or boundary.


def with_probabilities(given: Sequence[Span], candidates: Sequence[Span]) -> list[Span]:
    """Return the marked spans, each with the model's probability of it as its confidence."""
    known = {span[:4]: span.confidence for span in candidates}
    return [span._replace(confidence=known.get(span[:4], _NO_CANDIDATE)) for span in given]


def _about_mark(mark: Span, unmarked: Sequence[Span]) -> Doubt:
    """A likelier candidate in the mark's place is a second reason to doubt it, and says what is wrong."""
    near = [span for span in unmarked if span.start < mark.end and mark.start < span.end]
    rival = max(near, key=lambda span: span.confidence, default=None)
    if rival is None or rival.confidence <= mark.confidence or mark.confidence >= 0.5:
        return Doubt(1 - mark.confidence, f"spurious: {listed_spans([mark])}")
    kind = "type" if rival[:2] == mark[:2] else "boundary"
    change = f"{listed_spans([mark])} → {listed_spans([rival])}"
    return Doubt(1 - mark.confidence * (1 - rival.confidence), f"{kind}: {change}")


def greatest_doubt(given: Sequence[Span], candidates: Sequence[Span]) -> Doubt:
    """Return the likeliest mistake in a text's marks. It is described only if it is likelier than not."""
    marked = {span[:4] for span in given}
    unmarked = [span for span in candidates if span[:4] not in marked]
    doubts = [_about_mark(mark, unmarked) for mark in with_probabilities(given, candidates)]
    doubts += [Doubt(span.confidence, f"missed: {listed_spans([span])}") for span in unmarked]
    greatest = max(doubts, key=lambda doubt: doubt.probability, default=Doubt())
    return greatest if greatest.probability > 0.5 else Doubt(greatest.probability)
