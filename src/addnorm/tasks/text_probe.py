"""Whether the text in a table is worth BERT's time, judged in a second or two."""

import warnings
from collections.abc import Mapping

import numpy as np
import polars as pl

from addnorm.config import PLAIN_MLP, Settings
from addnorm.io.table import Table
from addnorm.notices import collect
from addnorm.tabular.schema import mean_words
from addnorm.tasks.baselines import ngram_features, table_features
from addnorm.tasks.row_task import RowTask
from addnorm.text.language import detect_language

_ROWS = 2000
_PROSE_WORDS, _PHRASE_WORDS = 15, 8  # Prose is longer than any title, and a phrase than any name.
_WORTHWHILE = 0.05  # Of the error that the other columns leave.
_LITTLE = 0.1  # Of the target's variance.


def _shares_explained(sample: Table, task: RowTask, texts: list[str], others: Mapping[str, str]) -> tuple[float, float]:
    """What a forest on the other columns explains, and the share of the rest that n-grams do, beyond chance.

    Each row is predicted without itself: by the trees that did not draw it, and by leaving one out.
    """
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import RidgeCV

    with collect(muted=True), warnings.catch_warnings(action="ignore"):
        target = task.as_numbers(task.encode(sample))
        forest = RandomForestRegressor(60, min_samples_leaf=3, max_features=0.4, oob_score=True, random_state=0)
        forest.fit(table_features(sample, sample.head(1), others)[0], target)
        left = target - forest.oob_prediction_.reshape(target.shape)
        ngrams = ngram_features(sample, sample.head(1), texts, as_pair=False)[0]
        after = RidgeCV([1.0, 3.0, 10.0], store_cv_results=True).fit(ngrams, left).cv_results_
    before = (left**2).sum(axis=1)
    gains = before[:, None] - after.reshape(len(sample), -1, 3).sum(axis=1)
    certain = gains.mean(axis=0) - gains.std(axis=0) / len(sample) ** 0.5
    return 1 - before.mean() / (target.var(axis=0).sum() or 1), max(0.0, certain.max() / (before.mean() or 1))


def text_pays(
    table: Table, task: RowTask, texts: list[str], others: Mapping[str, str], settings: Settings
) -> tuple[bool, str]:
    """The decision, and its reason."""
    if given := settings.among(["base", "size", *PLAIN_MLP]):
        return given[0] in ("base", "size"), f"{given[0]} was given"
    sample = table.take(np.random.default_rng(settings.seed).permutation(len(table))[:_ROWS])
    words = max(mean_words(sample.strings(name)) for name in texts)
    is_chinese = detect_language(pl.concat([sample.strings(name) for name in texts])) == "Chinese"
    if words >= _PROSE_WORDS * (2 if is_chinese else 1):
        return True, f"it is prose, of about {words:.0f} {'characters' if is_chinese else 'words'}"
    explained, gain = _shares_explained(sample, task, texts, others)
    finding = f"in a quick probe it removes {gain:.0%} of the error that the other columns leave"
    if gain < _WORTHWHILE and explained < _LITTLE and words >= _PHRASE_WORDS:
        return True, "in a quick probe the other columns tell little"
    if gain < _WORTHWHILE:
        return False, f"{finding}, under the {_WORTHWHILE:.0%} that is worth BERT's time"
    return True, finding
