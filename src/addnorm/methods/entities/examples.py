"""The texts that a span head trains on: marked rows, new sentences made from them, and texts that a guess marks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from addnorm.core.messages import message
from addnorm.data.io.table import Table
from addnorm.data.text.nesting import without_overlaps
from addnorm.data.text.sentences import split_sentences
from addnorm.data.text.spans import Span
from addnorm.data.text.word_list import UNIT, WordList
from addnorm.data.text.words import word_spans
from addnorm.tasks.base.span import by_row
from addnorm.tasks.problem.labelled import LabelledRows

NO_FOLD = -1
_LONGEST_CARRIER = 200  # Characters. A longer text gives its sentences one by one.
_LIST_CERTAINTY = 0.1
_MOST_COPIES = 20  # Of each sentence.
_LISTS_SHARE, _MOST_LISTED_TOKENS = 0.05, 25_000  # The tokens of new lists, against those of the examples.
_LONGEST_LIST = 60  # Tokens.
_TERM_SHARE = 0.8  # Of the entities of new sentences, where a word list has their type.


class Example(NamedTuple):
    text: str
    spans: list[Span]
    fold: int = NO_FOLD  # A head that is scored on this fold must not train on the example.
    certainty: float = 1.0  # The weight of the spans that are not marked, which a guess may have missed.


def as_rows(examples: Sequence[Example], column: str) -> LabelledRows:
    frame, rows = pl.DataFrame({column: [one.text for one in examples]}), np.arange(len(examples))
    weights = np.array([one.certainty for one in examples])
    truth = by_row(one.spans for one in examples)
    return LabelledRows(Table(message("source-examples"), frame, rows + 1), rows, truth, weights)


def size_of(text: str) -> int:
    """Return about the number of a text's tokens."""
    return len(UNIT.findall(text))


def marked_by_list(text: str, words: WordList) -> Example:
    """Mark the terms that cut no word in two, and have kept any capitals: "us" is not "US".

    A list misses many entities, so the other spans count for little.
    """
    edges = {edge for word in word_spans(text, len(text)) for edge in word}
    whole = (one for one in words.matches(text) if one.start in edges and one.end in edges)
    spans = without_overlaps(one for one in whole if one.text in words.spellings or not one.text.islower())
    return Example(text, spans, certainty=_LIST_CERTAINTY)


def _part(example: Example, start: int, end: int) -> Example:
    inside = [one for one in example.spans if start <= one.start and one.end <= end]
    spans = [one._replace(start=one.start - start, end=one.end - start) for one in inside]
    return example._replace(text=example.text[start:end], spans=spans)


def sentences(example: Example) -> Iterator[Example]:
    """Split a long text at the ends of its sentences, but not inside an entity."""
    if len(example.text) <= _LONGEST_CARRIER:
        yield example
        return
    start = end = 0
    for piece in (one for line in example.text.splitlines(True) for one in split_sentences(line)):
        end += len(piece)
        if not any(one.start < end < one.end for one in example.spans):
            yield _part(example, start, end)
            start = end


def _slots(example: Example) -> list[Span]:
    """Return the entities that can be swapped with all that they hold: those that no other entity reaches out of."""

    def is_outermost(span: Span) -> bool:
        near = (one for one in example.spans if one.start < span.end and span.start < one.end)
        return all(span.start <= one.start and one.end <= span.end for one in near)

    return sorted({span[:2]: span for span in example.spans if is_outermost(span)}.values())


def _joined(parts: Iterable[Example]) -> Example:
    text, spans = "", []
    for part in parts:
        spans += [one._replace(start=one.start + len(text), end=one.end + len(text)) for one in part.spans]
        text += part.text
    return Example(text, spans)


def _swapped(carrier: Example, slots: Sequence[Span], mentions: Sequence[Example]) -> Example:
    """Return the sentence with a mention in the place of each slot."""
    parts, done = list[Example](), 0
    for slot, mention in zip(slots, mentions, strict=True):
        parts, done = [*parts, _part(carrier, done, slot.start), mention], slot.end
    new = _joined([*parts, _part(carrier, done, len(carrier.text))])
    return carrier._replace(text=new.text, spans=new.spans)


class _Mentions:
    """The sentences that have entities to swap, each with those entities, and all of them by fold and type."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.carriers = [(one, slots) for example in examples for one in sentences(example) if (slots := _slots(one))]
        self.of: dict[tuple[int, str], list[Example]] = defaultdict(list)
        for carrier, slots in self.carriers:
            for slot in slots:
                self.of[carrier.fold, slot.kind].append(_part(carrier, slot.start, slot.end))


def new_lists(examples: Sequence[Example], seed: int) -> list[Example]:
    """Return lists of entities of one type with no separators, each alone or in an entity's place in a sentence.

    A head that has never seen two entities side by side learns that they cannot be, and misses a whole list of names.
    A script with spaces gets none: there, two names side by side would look like one name of two words.
    """
    rng, mentions, found = np.random.default_rng(seed), _Mentions(examples), []
    size = min(_MOST_LISTED_TOKENS, _LISTS_SHARE * sum(size_of(one.text) for one in examples))
    for place in rng.permutation(len(mentions.carriers)):
        carrier, slots = mentions.carriers[place]
        slot = slots[rng.integers(len(slots))]
        own = mentions.of[carrier.fold, slot.kind]
        drawn = [own[at] for at in rng.choice(len(own), min(len(own), _LONGEST_LIST), replace=False)]
        count = np.searchsorted(np.cumsum([size_of(one.text) for one in drawn]), rng.integers(_LONGEST_LIST))
        listed = _joined(names := drawn[: max(2, int(count))])._replace(fold=carrier.fold)
        if size_of(listed.text) < sum(size_of(one.text) for one in names) or len(names) < 2:
            continue
        new = _swapped(carrier, [slot], [listed]) if rng.random() < 1 / 2 else listed
        if (size := size - size_of(new.text)) < 0:
            break
        found.append(new)
    return found


def new_sentences(examples: Sequence[Example], words: WordList, size: int, seed: int) -> list[Example]:
    """Return about `size` tokens of sentences whose entities are swapped for others of their types, or for terms.

    An entity moves only within its fold, so that no head has trained on the entities that it is scored on.
    A term of a type that no example has takes the place of any entity.
    """
    rng, mentions = np.random.default_rng(seed), _Mentions(examples)
    marked = {span.kind for example in examples for span in example.spans}
    unmarked = [kind for kind in words.terms if kind not in marked]

    def mention(fold: int, kind: str) -> Example:
        if (place := rng.integers(len(marked) + len(unmarked))) < len(unmarked):
            kind = unmarked[place]
        own, terms = mentions.of[fold, kind], words.terms.get(kind)
        if terms and (not own or rng.random() < _TERM_SHARE):
            term = terms[int(rng.integers(len(terms)))]
            return Example(term, [Span(0, len(term), term, kind)])
        return own[rng.integers(len(own))]

    seen, found = {one.text for one, _ in mentions.carriers}, []
    for place in np.tile(rng.permutation(len(mentions.carriers)), _MOST_COPIES):
        carrier, slots = mentions.carriers[place]
        new = _swapped(carrier, slots, [mention(carrier.fold, slot.kind) for slot in slots])
        if new.text not in seen:
            if (size := size - size_of(new.text)) < 0:
                break
            seen.add(new.text)
            found.append(new)
    return found
