"""The baseline for translation: a translation memory."""

import numpy as np
import polars as pl

from addnorm.data.text.language import detect_language

_MEMORY_CHARACTERS, _LONGEST_KEY, _CHUNK = 1_000_000, 300, 100


def nearest_targets(sources: pl.Series, targets: pl.Series, new: pl.Series) -> tuple[list[str], int]:
    """Return the target of each new text's most similar source (a translation memory), and the memory's size."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    keys = sources.str.head(_LONGEST_KEY)
    stride = 1 + int(keys.str.len_chars().sum()) // _MEMORY_CHARACTERS
    keys, targets = keys.gather_every(stride), targets.gather_every(stride)
    ngrams = (1, 2) if detect_language(keys) == "Chinese" else (3, 4)
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=ngrams, sublinear_tf=True, dtype=np.float32)
    known, asked = vectorizer.fit_transform(keys).T.tocsr(), vectorizer.transform(new.str.head(_LONGEST_KEY))
    nearest = [(asked[start : start + _CHUNK] @ known).toarray().argmax(axis=1) for start in range(0, len(new), _CHUNK)]
    return targets.gather(np.concatenate(nearest)).to_list(), len(keys)
