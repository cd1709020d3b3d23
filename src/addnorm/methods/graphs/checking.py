"""Checking graphs against the code that they repeat, on made-up rows."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, cast

import numpy as np
import polars as pl

from addnorm.core.arrays import Array
from addnorm.core.notices import collect
from addnorm.data.io.table import Table
from addnorm.data.text.ngram_features import text_columns
from addnorm.methods.graphs.whole import code_point_names, input_names
from addnorm.methods.neural.spec import SECOND_TOKEN_FEEDS, TOKEN_FEEDS, Feeds
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.methods.predictor import LabelledPredictor
from addnorm.methods.translation.decoding import search_feeds
from addnorm.methods.translation.predictor import TranslationPredictor
from addnorm.methods.translation.subwords import END
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.task import DataFormat

Run = Callable[[Mapping[str, Array]], list[Array]]

_SHAPES = ((1, 5), (7, 100), (2, 1024))  # The (rows, maximum length) of each batch that checks a network.
_WORDS = (0, 1, 3, 8, 20, 40, 600)  # The lengths of the texts that check a whole graph.
_SOME_WORDS = ("The", "quick", "İ", "ΟΔΟΣ", "很好", "不", "了", "的", "，", "!", "12")


def _sources(predictor: TranslationPredictor, count: int) -> list[Array]:
    rng, size = np.random.default_rng(0), predictor.spec.preprocessor.source_tokenizer.size
    longest = int(predictor.spec.preprocessor.max_length) - 1
    return [np.append(rng.integers(END + 1, size, min(2 + length, longest)), END) for length in range(count)]


def sample_feeds(source: Any) -> Feeds:
    """Return a small input for the graph of a predictor's network."""
    if source.task.data_format == DataFormat.PAIRS:
        return search_feeds(_sources(source, 1), 1, 1.0)
    inputs = source.spec.preprocessor
    return inputs.feeds(inputs.random_rows(2, 8, np.random.default_rng(1)), np.arange(2))


def network_results(source: Any, run: Run) -> list[tuple[Array, Array]]:
    """Return the results of PyTorch and of a network's graph, for batches in shapes that were not traced."""
    if source.task.data_format == DataFormat.PAIRS:
        sources = _sources(source, 5)
        expected = np.array([best[0][0] for best in source.searcher()(sources, 2, 1.0)])
        return [(expected, run(search_feeds(sources, 2, 1.0))[1][:, 0])]
    rng, inputs, found = np.random.default_rng(0), source.spec.preprocessor, []
    for count, length in _SHAPES:
        encoded, rows = inputs.random_rows(count, length, rng), np.arange(count)
        found.append((source.forward(encoded, rows, lambda _: None), run(inputs.feeds(encoded, rows))[0]))
    return found


def _padded(rows: list[list[int]]) -> Array:
    return np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows], np.int64)


def whole_results(predictor: LabelledPredictor, run: Run) -> tuple[Array, Array]:
    """Return the predictions of a bundle and of its whole graph, for random texts and categories and usual numbers."""
    rng, count, names = np.random.default_rng(0), len(_WORDS), input_names(predictor.columns)
    texts = {
        name: [" ".join(rng.choice(_SOME_WORDS, length)) for length in rng.permutation(_WORDS)]
        for name in text_columns(predictor.columns)
    }
    points = [_padded([list(map(ord, text)) for text in column]) for column in texts.values()]
    feeds, cells = dict(zip(code_point_names(len(texts)), points, strict=False)), dict[str, list[Any]](texts)
    spec = getattr(predictor.inner, "spec", None)
    for own, inputs in zip((TOKEN_FEEDS, SECOND_TOKEN_FEEDS), spec.preprocessor.encoders if spec else (), strict=False):
        encoded = inputs.tokenizer.encode(*texts.values(), max_length=10**6)
        feeds |= zip(own, TextPreprocessor.feeds(inputs, encoded, np.arange(count)).values(), strict=True)
    if features := predictor.features:
        for numeric in features.numeric:
            middle = round(numeric.scalers[0].centre) if numeric.type == "date" else numeric.scalers[0].centre
            cell = datetime(1970, 1, 1) + timedelta(middle) if numeric.type == "date" else middle
            feeds[names[numeric.name]], cells[numeric.name] = np.full(count, float(middle)), [cell] * count
        for category in features.categories:
            cells[category.name] = rng.choice(category.keys or [""], count).tolist()
            feeds[names[category.name]] = np.array(cells[category.name], object)
        for string in features.strings:
            feeds[f"{names[string.name]}.ngrams"] = np.zeros((count, string.length), np.int64)
            feeds[f"{names[string.name]}.numbers"] = np.full((count, len(string.keys)), np.nan)
            cells.setdefault(string.name, [""] * count)
    with collect(muted=True):
        table = Table("made-up", pl.DataFrame(cells), np.arange(count))
        return predictor.predictions(table), cast(RowTask, predictor.task).activate(run(feeds)[0].astype(float))
