"""Scoring texts against candidates, by a blend of two cosines: of their vectors, and of their n-grams' TF-IDF."""

# Q queries, B queries in a block, C candidates, D width

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.config import Settings, given_or
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.text.ngram_index import LONGEST, NgramIndex, Scores
from addnorm.data.text.ngrams import Tfidf
from addnorm.store.saved import Saved

# Encoders differ in how widely their cosines spread. With this standard deviation, the n-grams get half the weight.
_EVEN_SPREAD, _FEWEST_FOR_SPREAD, _MOST_FOR_SPREAD = 0.08, 10, 500
_LEAST_WEIGHT, _MOST_WEIGHT = 0.3, 0.7
_BLOCK_SCORES, _BLOCK_QUERIES = 2**22, 1000  # The most that are held at once.


@dataclass(frozen=True)
class Blend:
    """How a pair of texts is scored. What training has not fixed, the candidates decide."""

    weight: float | None = None  # The n-grams' share of a score.
    tfidf: Tfidf | None = None  # How rare each n-gram is.
    threshold: float | None = None  # The least score of a match.

    def weight_among(self, vectors_CD: Array) -> float:
        if self.weight is not None:
            return self.weight
        if len(vectors_CD) < _FEWEST_FOR_SPREAD:
            return 0.5
        sample = vectors_CD[:: 1 + len(vectors_CD) // _MOST_FOR_SPREAD]
        spread = (sample @ sample.T)[np.triu_indices(len(sample), 1)].std()
        return round(float(np.clip(spread / (spread + _EVEN_SPREAD), _LEAST_WEIGHT, _MOST_WEIGHT)), 2)

    def with_settings(self, settings: Settings) -> Self:
        blend = type(self)(0.0) if settings.ngrams is False and self.weight != 0 else self  # Without its threshold.
        return replace(blend, threshold=given_or(settings.threshold, blend.threshold))

    def added_to(self, saved: Saved) -> Saved:
        tfidf = self.tfidf
        own = {"ngram_weight": self.weight, "by_word": tfidf and tfidf.by_word, "threshold": self.threshold}
        arrays: dict[str, Any] = {"hashes": tfidf.hashes, "idf": tfidf.idf} if tfidf else {}
        return replace(saved, inputs=saved.inputs | {"blend": own}, ngrams=arrays)

    @classmethod
    def load(cls, saved: Saved) -> Self:
        own, tfidf = entry(saved.inputs, "blend", dict), None
        if (by_word := entry(own, "by_word", bool | None)) is not None:
            if not saved.ngrams:
                raise DamagedFile(message("stored-ngrams-missing"))
            tfidf = Tfidf(by_word, entry(saved.ngrams, "hashes"), entry(saved.ngrams, "idf"), LONGEST)
        return cls(entry(own, "ngram_weight", float), tfidf, entry(own, "threshold", float | None))


def blended(weight: float, by_vectors: Scores, by_ngrams: Scores) -> Scores:
    return by_vectors + np.float32(weight) * (by_ngrams - by_vectors)


@dataclass(frozen=True)
class Candidates:
    """The texts to search among. Threads may share them."""

    vectors_CD: Array  # Of length 1, like the queries'.
    ngrams: NgramIndex | None

    def cosines(self, texts: Sequence[str], vectors_QD: Array) -> Iterator[tuple[int, Scores, Scores]]:
        """Yield each block's first query, and (B, C) twice: by vectors, and by n-grams if there are any."""
        block = int(np.clip(_BLOCK_SCORES // len(self.vectors_CD), 1, _BLOCK_QUERIES))
        for start in range(0, len(texts), block):
            by_vectors = vectors_QD[start : start + block] @ self.vectors_CD.T
            yield start, by_vectors, self.ngrams.cosines(texts[start : start + block]) if self.ngrams else by_vectors
