"""Feature matrices for linear models: character n-grams of texts, or scaled numbers and one-hot categories."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from addnorm.io.table import Table
from addnorm.tabular.features import Features
from addnorm.text.language import detect_language

_LONGEST_TEXT = 2000


def ngram_features(train: Table, new: Table, columns: list[str], *, as_pair: bool) -> list[Any]:
    """Return character n-gram TF-IDF for `train` and `new`. A pair (a, b) becomes min(a, b), |a - b| and the cosine."""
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
    if not as_pair:
        return [sparse.hstack(parts, format="csr") for parts in matrices]
    return [sparse.hstack([a.minimum(b), abs(a - b), a.multiply(b).sum(axis=1)], format="csr") for a, b in matrices]


def table_features(train: Table, new: Table, columns: Mapping[str, str]) -> list[Any]:
    """Return matrices for `train` and `new`, of numbers scaled as for the MLP and one-hot categories."""
    features = Features.fit(train, columns)

    def matrix(table: Table) -> Any:
        numbers, slots = features.encode(table)
        starts = np.arange(len(table) + 1) * slots.shape[1]
        one_hot = sparse.csr_matrix((np.ones(slots.size), slots.ravel(), starts), shape=(len(table), features.slots))
        if features.slots <= 200:
            return np.hstack([numbers, one_hot.toarray()])
        return sparse.hstack([numbers, one_hot], format="csr")

    return [matrix(train), matrix(new)]
