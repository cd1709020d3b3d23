"""The n-gram model that a text model keeps, and the cascade in which that model answers first. No torch is imported.

The n-gram model scores every row. BERT runs only on the rows whose n-gram prediction is uncertain, and there the two
models' outputs are combined.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Array, Floats
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.features import Features
from addnorm.data.text.ngram_features import NgramFeatures, text_columns
from addnorm.data.text.ngrams import Tfidf
from addnorm.methods.blending import blend
from addnorm.methods.linear.fitting import LinearModel
from addnorm.methods.linear.ngrams import NgramModel
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.methods.predictor import Arrays, ColumnVariants, Explainer, LabelledPredictor, Predictor
from addnorm.store.saved import Saved
from addnorm.tasks.base.row import RowTask

CASCADE = "cascade"  # A key of `inputs`, whose own `kind` is the inner method's.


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
            raise DamagedFile(message("stored-ngrams-missing"))
        tfidf = Tfidf(entry(saved, "by_word", bool), entry(arrays, "hashes"), entry(arrays, "idf"))
        features, prior = NgramFeatures(columns, entry(saved, "as_pair", bool), tfidf), entry(arrays, "prior")
        weight = entry(arrays, "weight").astype(np.float32, copy=False)  # A quantised bundle has it in float16.
        linear = LinearModel(weight, entry(arrays, "bias"), entry(saved, "one_vs_rest", bool))
        if linear.weight.shape != (features.width, len(prior)) or not np.isfinite(linear.weight).all():
            raise DamagedFile(message("stored-ngrams-misfit"))
        weights = entry(saved, "network_weight", float), entry(saved, "ngram_weight", float)
        ngrams = NgramModel(features, linear, prior, entry(saved, "scale", float))
        return cls(ngrams, weights, entry(saved, "threshold", float | None))


@dataclass(frozen=True, kw_only=True)
class CascadePredictor(LabelledPredictor):
    """Wraps the predictor of a text model. Only the rows that go to BERT are tokenised."""

    noun = message("model-kind-text")

    task: RowTask
    bert: TextPredictor
    cascade: Cascade
    effort: str = "auto"

    @classmethod
    def around(cls, bert: Any, cascade: Cascade) -> Self:
        return cls(task=bert.task, bert=bert, cascade=cascade)

    @classmethod
    def load(cls, inner: Predictor, saved: Saved) -> Self:
        if not (isinstance(inner, TextPredictor) and not inner.task.names_its_inputs):
            raise DamagedFile(message("stored-ngrams-unexpected"))
        return cls.around(inner, Cascade.from_stored(saved.inputs[CASCADE], saved.ngrams, text_columns(inner.columns)))

    def saved(self) -> Saved:
        saved = self.bert.saved()
        return replace(saved, inputs=saved.inputs | {CASCADE: self.cascade.to_json()}, ngrams=self.cascade.arrays())

    @property
    def inner(self) -> Predictor:
        return self.bert

    @property
    def columns(self) -> dict[str, str]:
        return self.bert.columns

    @property
    def features(self) -> Features | None:
        return self.bert.features

    @property
    def has_efforts(self) -> bool:
        return True

    def preload(self) -> None:
        self.bert.preload()

    def with_task(self, task: Any) -> Self:
        return replace(self, task=task, bert=self.bert.with_task(task))

    def at_effort(self, effort: str | None) -> Self:
        return replace(self, effort=effort or self.effort)

    def _ngrams_first(self, table: Table) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the n-gram model's outputs for all rows, and a mask of the rows that go to BERT."""
        outputs = self.cascade.ngrams.outputs(table)
        return outputs, self.cascade.asks_network(self.task.uncertainty(outputs), self.effort)

    def asked_rows(self, table: Table) -> Rows:
        return np.flatnonzero(self._ngrams_first(table)[1])

    def check_cells(self, table: Table) -> None:
        table = self.task.schema.select(table, list(self.columns))
        list(self.bert.spec.preprocessor.encode_chunks(table, [self.asked_rows(table)]))

    def predictions(self, table: Table) -> Array:
        table = self.task.schema.select(table, list(self.columns))
        outputs, is_asked = self._ngrams_first(table)
        for rows, network_outputs in self.bert.outputs_in_chunks(table, np.flatnonzero(is_asked)):
            outputs[rows] = self.cascade.combine(network_outputs, outputs[rows])
        return self.task.activate(outputs)

    def outputs_with_vectors(self, table: Table) -> tuple[Floats, Floats] | None:
        found = self.bert.outputs_with_vectors(table)
        return found and (self.cascade.combine(found[0], self.cascade.ngrams.outputs(table)), found[1])

    def explainer(self) -> Explainer:
        saliency, variants = self.bert.explainer()

        def with_ngrams(table: Table) -> ColumnVariants:
            assert variants
            own, (ngrams, is_asked) = variants(table), self._ngrams_first(table)

            def outputs(encoded: Arrays, rows: Rows) -> Floats:
                combined = self.cascade.combine(own.outputs(encoded, rows), ngrams[rows])
                return np.where(is_asked[rows, None], combined, ngrams[rows])

            return own._replace(outputs=outputs)

        return Explainer(saliency, with_ngrams if variants else None)


@dataclass(frozen=True, kw_only=True)
class NgramPredictor(LabelledPredictor):
    """A cascade's n-gram model without its BERT, as `export --max-size` may choose it."""

    kind = "ngrams"
    noun = message("model-kind-text")

    task: RowTask
    cascade: Cascade

    @classmethod
    def load(cls, task: Any, saved: Saved) -> Self:
        columns = list(entry(saved.inputs, "columns", dict[str, str]))
        return cls(task=task, cascade=Cascade.from_stored(entry(saved.inputs, "cascade"), saved.ngrams, columns))

    def saved(self) -> Saved:
        inputs = {"kind": self.kind, "columns": self.columns, "cascade": self.cascade.to_json()}
        return Saved(inputs, ngrams=self.cascade.arrays())

    @property
    def columns(self) -> dict[str, str]:
        return dict.fromkeys(self.cascade.ngrams.features.columns, "text")

    def at_effort(self, effort: str | None) -> Self:
        return self

    def predictions(self, table: Table) -> Array:
        return self.task.activate(self.cascade.ngrams.outputs(self.task.schema.select(table, list(self.columns))))

    def explainer(self) -> Explainer:
        raise ModelError(message("model-bundle-cannot-explain"))
