"""What a model has to beat: a constant, and a linear model on the same columns."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer

from addnorm.data.features import Features
from addnorm.data.language import detect_language
from addnorm.data.table import Table
from addnorm.metrics import Floats
from addnorm.notices import collect
from addnorm.tasks.base import Task

_LONGEST_TEXT = 2000


def _ngram_features(train: Table, new: Table, columns: list[str]) -> list[Any]:
    """TF-IDF of character n-grams. A pair gives what its sides share, what they do not, and their cosine."""
    sides = [[table.strings(name).fill_null("").str.head(_LONGEST_TEXT) for name in columns] for table in (train, new)]
    is_chinese = detect_language(sides[0][0]) == "Chinese"
    vectorizer = TfidfVectorizer(
        analyzer="char" if is_chinese else "char_wb", ngram_range=(1, 3) if is_chinese else (3, 5), sublinear_tf=True
    )
    # The filler word keeps the vocabulary from being empty.
    known = vectorizer.fit_transform([text for side in sides[0] for text in side] + ["text"])
    matrices = [
        [known[start : start + len(train)] for start in range(0, len(columns) * len(train), len(train))],
        [vectorizer.transform(side.to_list()) for side in sides[1]],
    ]
    if len(columns) == 1:
        return [parts[0] for parts in matrices]
    return [sparse.hstack([a.minimum(b), abs(a - b), a.multiply(b).sum(axis=1)], format="csr") for a, b in matrices]


def _table_features(train: Table, new: Table, columns: Mapping[str, str]) -> list[Any]:
    """The MLP's scaled numbers, and one-hot categories."""
    features = Features.fit(train, columns)

    def matrix(table: Table) -> Any:
        numbers, slots = features.encode(table)
        starts = np.arange(len(table) + 1) * slots.shape[1]
        one_hot = sparse.csr_matrix((np.ones(slots.size), slots.ravel(), starts), shape=(len(table), features.slots))
        if features.slots <= 200:
            return np.hstack([numbers, one_hot.toarray()])
        return sparse.hstack([numbers, one_hot], format="csr")

    return [matrix(train), matrix(new)]


def constant_predictions(task: Task, train: Table, rows: int) -> Floats:
    """The mean, or the classes' shares."""
    return task.activate(np.tile(task.start_bias(task.encode(train)), (rows, 1)))


def linear_predictions(task: Task, columns: Mapping[str, str], train: Table, new: Table) -> Floats:
    """`columns` are all text, or none is."""
    ngrams = "text" in columns.values()
    with collect(muted=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        seen, unseen = _ngram_features(train, new, list(columns)) if ngrams else _table_features(train, new, columns)
        return task.linear(seen, task.encode(train), unseen, ngrams=ngrams)
