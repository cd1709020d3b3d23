"""The n-gram model that a text model keeps, and the cascade in which that model answers first. No torch is imported.

The n-gram model scores every row. BERT runs only on the rows whose n-gram prediction is uncertain, and there the two
models' outputs are combined.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.io.table import Table
from addnorm.data.text.ngram_features import LinearModel, NgramFeatures
from addnorm.data.text.ngrams import Tfidf






@dataclass(frozen=True)
class Cascade:
    ngrams: NgramModel
    weights: tuple[float, float] = (0.5, 0.5)  # The weights of BERT's outputs and of the n-gram model's.
    threshold: float | None = 0.0  # The least uncertainty at which a row goes to BERT. None if no row does.

    def asks_network(self, uncertainty: Floats, effort: str) -> Any:
        """Return a mask of the rows that go to BERT. Each row's own uncertainty decides, and no other row's."""
        threshold = {"low": None, "auto": self.threshold, "full": 0.0}[effort]
        return np.full(len(uncertainty), False) if threshold is None else uncertainty >= threshold

    def combine(self, network_outputs: Floats, ngram_outputs: Floats) -> Floats:
        return blend(self.ngrams.prior, self.weights, [network_outputs, ngram_outputs])

    def to_json(self) -> dict[str, Any]:
        """Return the `cascade` entry of model.json, which holds everything that is not in `arrays`."""
        ngrams, features = self.ngrams, self.ngrams.features
        return {
            "by_word": features.tfidf.by_word,
            "as_pair": features.as_pair,
            "one_vs_rest": ngrams.linear.one_vs_rest,
            "scale": ngrams.scale,
            "network_weight": self.weights[0],
            "ngram_weight": self.weights[1],
            "threshold": self.threshold,
        }

    def arrays(self) -> dict[str, Any]:
        tfidf, (weight, bias, _) = self.ngrams.features.tfidf, self.ngrams.linear
        return {"hashes": tfidf.hashes, "idf": tfidf.idf, "weight": weight, "bias": bias, "prior": self.ngrams.prior}

    @classmethod
    def from_stored(cls, saved: Mapping[str, Any], arrays: Mapping[str, Any], columns: list[str]) -> Self:
        if not arrays:
            raise DamagedFile("its n-gram model is missing")
        tfidf = Tfidf(entry(saved, "by_word", bool), entry(arrays, "hashes"), entry(arrays, "idf"))
        features, prior = NgramFeatures(columns, entry(saved, "as_pair", bool), tfidf), entry(arrays, "prior")
        linear = LinearModel(entry(arrays, "weight"), entry(arrays, "bias"), entry(saved, "one_vs_rest", bool))
        if linear.weight.shape != (features.width, len(prior)) or not np.isfinite(linear.weight).all():
            raise DamagedFile("its n-gram weights do not fit its n-grams")
        weights = entry(saved, "network_weight", float), entry(saved, "ngram_weight", float)
        ngrams = NgramModel(features, linear, prior, entry(saved, "scale", float))
        return cls(ngrams, weights, entry(saved, "threshold", float | None))
