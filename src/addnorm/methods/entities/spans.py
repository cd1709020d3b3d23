"""The spans of a window that can be entities, and their logits. Nothing here imports torch."""

# T tokens, S spans, K types, E the width of a query or key, O outputs, C candidates

import operator
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from addnorm.core.arrays import Array, Floats, split_by_tokens
from addnorm.core.progress import Tick
from addnorm.core.shapes import SPAN_ROLES
from addnorm.data.io.table import Rows
from addnorm.data.text.spans import Span
from addnorm.data.text.windows import Document, Windows
from addnorm.data.text.word_list import WordList
from addnorm.tasks.tag import Tag

_CHUNK_TOKENS = 4000  # Outputs are held for this many tokens at a time, however long a document is.
LEAST_LOGIT = -12.0  # A head that has seen few examples gives right spans logits almost this low.

Forward = Callable[[Windows, Rows, Tick], Array]  # Gives the network's outputs for the tokens of some windows.


def split_outputs(outputs_TO: Any, types: int) -> tuple[Any, Any, Any, Any]:
    """Return a `BertSpanTagger`'s tag logits, queries, keys, and (T, K, 3) logits of start, end and inside."""
    queries, roles = 2 * types + 1, outputs_TO.shape[1] - SPAN_ROLES * types
    roles_TK3 = outputs_TO[:, roles:].reshape(-1, types, SPAN_ROLES)
    keys = (queries + roles) // 2
    return outputs_TO[:, :queries], outputs_TO[:, queries:keys], outputs_TO[:, keys:roles], roles_TK3


def span_logits(
    outputs_TO: Any, types: int, firsts_S: Any, lasts_S: Any, take: Callable[[Any, Any], Any] = operator.getitem
) -> Any:
    """Return (S, K), from arrays or from tensors. `take` selects rows.

    A logit is the product of the first token's query and the last token's key, plus the type's logits of that start
    and of that end, plus the mean of the tokens' logits of being inside.
    """
    _, queries_TE, keys_TE, roles_TK3 = split_outputs(outputs_TO, types)
    pairs_S = (take(queries_TE, firsts_S) * take(keys_TE, lasts_S)).sum(1)
    totals_TK = roles_TK3[..., 2].cumsum(0)
    inside_SK = (take(totals_TK, lasts_S) - take(totals_TK, firsts_S - 1)) / (lasts_S - firsts_S + 1)[:, None]
    return pairs_S[:, None] + take(roles_TK3[..., 0], firsts_S) + take(roles_TK3[..., 1], lasts_S) + inside_SK


class WindowSpans(NamedTuple):
    """The spans of one window: their first and last tokens among the window's own, and their characters."""

    firsts: Rows
    lasts: Rows
    starts: Rows
    ends: Rows

    def places(self, spans: Sequence[Span]) -> Iterator[tuple[int, Span]]:
        """Yield those of `spans`, which are in the order of the text, that are among these, each with its index."""
        if len(self.starts):
            since, until = (
                bisect_left(spans, edge, key=lambda one: one.start) for edge in (self.starts[0], self.ends[-1])
            )
            for span in spans[since:until]:
                low, high = np.searchsorted(self.starts, [span.start, span.start + 1])
                yield from ((low + int(at), span) for at in np.flatnonzero(self.ends[low:high] == span.end)[:1])


@dataclass(frozen=True)
class SpanFinder:
    """Finds a text's candidates: the spans that the network does not rule out, and the mentions of known terms."""

    task: Tag
    longest: int  # The most tokens of a span.
    words: WordList

    def spans(self, document: Document, window: int) -> WindowSpans:
        """Return the spans of whole words, or else of whole characters, by start and then by end."""
        first, end = document.windows[window]
        edges = np.append(document.boundaries(self.task.whole_words)[first : end + 1], True)[: end - first + 1]
        lengths = np.arange(end - first) - np.arange(end - first)[:, None]
        firsts, lasts = np.nonzero((lengths >= 0) & (lengths < self.longest) & edges[:-1, None] & edges[1:])
        starts, ends = document.offsets[first + firsts, 0], document.offsets[first + lasts, 1]
        return WindowSpans(document.lead + firsts, document.lead + lasts, starts, ends)

    def _in_window(self, document: Document, window: int, outputs_TO: Floats, matches: list[Span]) -> Floats:
        spans, types = self.spans(document, window), self.task.types
        logits_SK = span_logits(outputs_TO, len(types), spans.firsts, spans.lasts)
        likely = logits_SK[logits_SK > LEAST_LOGIT]
        is_kept_SK = logits_SK > (np.sort(likely)[-len(outputs_TO)] if len(likely) > len(outputs_TO) else LEAST_LOGIT)
        for place, match in spans.places(matches):
            is_kept_SK[place, types.index(match.kind)] = True
        places, kinds = np.nonzero(is_kept_SK & _has_most_context(document, window, spans)[:, None])
        return np.c_[spans.starts[places], spans.ends[places], kinds, logits_SK[places, kinds]]

    def candidates(self, forward: Forward, encoded: Windows, rows: Rows, tick: Tick) -> Iterator[Floats]:
        """Yield (C, 4) for each of these documents: a candidate's start, end, index of type, and logit."""
        windows, lengths, done = encoded.of_documents(rows), encoded.lengths, 0

        def outputs() -> Iterator[Floats]:
            for some in split_by_tokens(windows, lengths, _CHUNK_TOKENS):
                yield from np.split(forward(encoded, some, lambda _: tick(done)), np.cumsum(lengths[some])[:-1])

        each = outputs()
        for document in (encoded.documents[row] for row in rows):
            matches = list(self.words.matches(document.text))
            yield np.vstack([self._in_window(document, at, next(each), matches) for at in range(len(document.windows))])
            tick(done := done + 1)


def _has_most_context(document: Document, window: int, spans: WindowSpans) -> Array:
    """Mark the spans that this window scores. One that two windows hold goes to that which has it further inside."""
    first, end = document.windows[window]
    firsts, lasts = (tokens - document.lead + first for tokens in (spans.firsts, spans.lasts))
    is_own = np.ones(len(firsts), bool)
    if window:
        earlier_end = document.windows[window - 1][1]
        is_own &= (lasts >= earlier_end) | (firsts + lasts >= first + earlier_end)
    if window + 1 < len(document.windows):
        later_first = document.windows[window + 1][0]
        is_own &= (firsts < later_first) | (firsts + lasts < later_first + end)
    return is_own
