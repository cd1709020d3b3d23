"""A calibrated linear model on the character n-grams of texts."""

from dataclasses import dataclass, replace

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.split import out_of_fold
from addnorm.data.text.ngram_features import NgramFeatures
from addnorm.methods.blending import Targets, best_weights, blend
from addnorm.methods.linear.fitting import LinearModel, fit_linear

_SIGNIFICANT_GAIN = 2.0  # One more parameter lowers the total log loss this much by chance 5% of the time.
_MAX_NGRAMS, _MAX_WEIGHTS = 200_000, 10_000_000


@dataclass(frozen=True)
class NgramModel:
    """A calibrated linear model on character n-grams."""

    features: NgramFeatures
    linear: LinearModel
    prior: Floats  # The outputs of a model that ignores the text.
    scale: float = 1.0  # An inverse temperature, which calibrates the outputs.

    def outputs(self, table: Table) -> Floats:
        """Return the logits or the scaled number of each row, as the network would."""
        outputs, done = np.empty((len(table), len(self.prior))), 0
        for features in self.features.in_chunks(table):
            new = blend(self.prior, [self.scale], [self.linear.outputs(features)])
            outputs[done : (done := done + len(new))] = new
        return outputs


def fit_ngram_model(train: Table, columns: list[str], targets: Targets, folds: Rows) -> tuple[NgramModel, Floats]:
    """Return an n-gram model that is calibrated by cross-validation, and its out-of-fold outputs for `train`.

    For two texts, cross-validation also chooses between features that compare them and features of each alone.
    """
    task, truth, weights = targets
    prior = task.initial_bias(truth)
    most = min(_MAX_NGRAMS, _MAX_WEIGHTS // len(prior) // len(columns))

    def fit(rows: Rows, as_pair: bool) -> NgramModel:
        features = NgramFeatures.fit(table := train.take(rows), columns, as_pair=as_pair, most=most)
        linear = fit_linear(task, features.encode(table), truth[rows], weights[rows], ngrams=True)
        return NgramModel(features, linear._replace(weight=np.ascontiguousarray(linear.weight, np.float32)), prior)

    def cross_validate(as_pair: bool) -> tuple[bool, float, Floats]:
        def predict(rest: Rows, held_out: Rows) -> Floats:
            return fit(rest, as_pair).outputs(train.take(held_out)) if len(rest) else np.tile(prior, (len(held_out), 1))

        outputs = out_of_fold(folds, predict)
        (scale,) = best_weights(targets, prior, [outputs])
        return as_pair, scale, blend(prior, [scale], [outputs])

    tried = map(cross_validate, [True, False] if len(columns) == 2 else [False])
    as_pair, scale, outputs = min(tried, key=lambda result: targets.losses(result[2]).sum())
    return replace(fit(np.arange(len(train)), as_pair), scale=scale), outputs


def recalibrate(ngrams: NgramModel, table: Table, valid: Targets) -> NgramModel:
    """Refit the temperature on the validation rows, if they clearly differ from the training rows in difficulty."""
    outputs = ngrams.outputs(table)
    (factor,) = best_weights(valid, ngrams.prior, [outputs])
    gain = valid.losses(outputs).sum() - valid.losses(blend(ngrams.prior, [factor], [outputs])).sum()
    return replace(ngrams, scale=ngrams.scale * factor) if gain > _SIGNIFICANT_GAIN else ngrams
