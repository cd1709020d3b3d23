"""The words that moved a text model's prediction, each measured by deleting it."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from addnorm.core.arrays import Array, Floats, split_by_tokens
from addnorm.core.progress import stop_if_asked
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.ngram_features import text_columns, text_lengths
from addnorm.data.text.words import word_spans
from addnorm.methods.predictor import LabelledPredictor, TokenSaliency

_MOST_WORDS = 200  # A longer text is explained in runs of words.
_TRIED_WITH_NETWORK, _SHOWN = 6, 10  # Each deletion that is tried costs one more prediction.
_CHUNK_CHARACTERS = 2_000_000  # Each deletion is a copy of its text, and building the copies holds the GIL.
Saliency = Callable[[Table, Array], list[list[TokenSaliency]]]  # For each row and encoder.
Explained = Callable[[Array, Rows], Floats]  # Picks the explained number out of predictions for variants of rows.


class Word(NamedTuple):
    side: int  # The index of the word's column among the text columns.
    start: int
    end: int


def _effects(
    predictor: LabelledPredictor, table: Table, words: dict[int, list[Word]], before: Floats, explained: Explained
) -> dict[int, Floats]:
    """Return how far the explained number falls when each of these words is deleted from its row."""
    rows, flat = np.repeat(list(words), list(map(len, words.values()))).astype(np.int64), list(chain(*words.values()))
    if not flat:
        return {row: np.empty(0) for row in words}
    names, falls = text_columns(predictor.columns), before[rows]
    for some in split_by_tokens(np.arange(len(rows)), 1 + text_lengths(table, names)[rows], _CHUNK_CHARACTERS):
        stop_if_asked()
        variants = table.take(rows[some])
        for side, name in enumerate(names):
            pairs = zip(variants.texts(name), (flat[place] for place in some), strict=True)
            cells = [_without(text, word) if word.side == side else text for text, word in pairs]
            variants = variants.with_column(table.find(name, "to explain"), pl.Series(cells, dtype=pl.String))
        falls[some] -= explained(predictor.predictions(variants), rows[some])
    return dict(zip(words, np.split(falls, np.cumsum(list(map(len, words.values())))[:-1]), strict=True))


def _without(text: str, word: Word) -> str:
    before, after = text[: word.start], text[word.end :]
    return before + (after.removeprefix(" ") if before.endswith(" ") else after)


def _word_saliency(texts: Sequence[str], words: list[Word], tokens: list[TokenSaliency]) -> Floats:
    """Return each word's largest token saliency, added over the encoders. Truncated words get 0."""
    stride, total = 1 + max(map(len, texts)), np.zeros(len(words))
    starts = [word.side * stride + word.start for word in words]
    spaces = np.array([len(text) - len(text.lstrip()) for text in texts])  # A model reads its texts trimmed.
    for origins, saliency in tokens:
        (sides, places), own = origins[: len(saliency)].T, np.zeros(len(words))
        owners = np.searchsorted(starts, sides * stride + places + spaces[sides], side="right") - 1
        np.maximum.at(own, owners[owners >= 0], saliency[: len(owners)][owners >= 0])
        total += own / (own.max(initial=0) or 1)
    return total


def word_effects(
    predictor: LabelledPredictor, table: Table, predictions: Array, explained: Explained, saliency: Saliency
) -> list[list[tuple[Word, float]]]:
    """Return each row's words with their effects, the largest first.

    The n-gram model tries every word. A row that goes to the network tries only the few words that rank highest by
    those effects and by the network's gradient, so that explaining takes under ten times as long as predicting.
    """
    every_row = np.arange(len(table))
    texts = list(zip(*map(table.texts, text_columns(predictor.columns)), strict=True))
    words = {
        row: [Word(side, *span) for side, text in enumerate(sides) for span in word_spans(text, _MOST_WORDS)]
        for row, sides in enumerate(texts)
    }
    effects, asked = {row: np.zeros(len(own)) for row, own in words.items()}, every_row
    if predictor.has_efforts:
        ngrams, asked = predictor.at_effort("low"), predictor.asked_rows(table)
        effects = _effects(ngrams, table, words, explained(ngrams.predictions(table), every_row), explained)
        predictor = predictor.at_effort("full")
    if len(asked := np.array([row for row in asked.tolist() if words[row]], np.int64)):
        for row, tokens in zip(asked.tolist(), saliency(table.take(asked), predictions[asked]), strict=True):
            sizes, by_gradient = np.abs(effects[row]), _word_saliency(texts[row], words[row], tokens)
            ranks = sizes / (sizes.max() or 1) + by_gradient / (by_gradient.max() or 1)
            words[row] = [words[row][place] for place in np.argsort(-ranks, kind="stable")[:_TRIED_WITH_NETWORK]]
        tried = {row: words[row] for row in asked.tolist()}
        effects |= _effects(predictor, table, tried, explained(predictions, every_row), explained)
    pairs = (zip(words[row], effects[row].tolist(), strict=True) for row in range(len(table)))
    return [sorted(own, key=lambda pair: -abs(pair[1]))[:_SHOWN] for own in pairs]
