"""Fitting a `Cascade`: the rows that BERT trains on, the two models' weights, and the threshold."""

from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.libraries import stats
from addnorm.data.io.table import Rows
from addnorm.methods.blending import Targets, best_weights
from addnorm.methods.cascade.predictor import Cascade
from addnorm.methods.linear.ngrams import NgramModel
from addnorm.tasks.base.row import RowTask

# BERT trains on the most uncertain rows, up to this share of the n-gram model's expected errors, and on a sample of the
# others. A row that is likelier than `_ALWAYS_UNCERTAIN` to be wrong is never left out, and nor is any of a small file.
_ERRORS_COVERED, _SAMPLED_SHARE, _ALWAYS_UNCERTAIN, _MIN_TRAINING_ROWS = 0.85, 0.1, 0.3, 2000
# The accuracy that the cascade may be expected to lose against BERT on every row: a share of the error, within limits.
_RELATIVE_REGRET, _REGRET_LIMITS = 0.01, (0.0004, 0.002)
_AUC_REGRET = 0.002  # The ROC AUC that it may be expected to lose. A call list depends on the order of the easy rows.
_UNSEEN_REGRET = 0.25  # A pseudo-count of lost rows, so that a small validation set cannot justify skipping BERT.
_TRUSTED_ROWS = 1000  # An n-gram model of this many training rows is kept alone unless BERT clearly adds to it.


def choose_training_rows(uncertainty: Floats, seed: int) -> Rows:
    """Return the rows that BERT trains on. A row's own label plays no part, which keeps BERT unbiased."""
    order = np.argsort(-uncertainty, kind="stable")
    covering = 1 + np.searchsorted(np.cumsum(uncertainty[order]), _ERRORS_COVERED * uncertainty.sum())
    uncertain, easy = np.split(order, [max(int(covering), int((uncertainty > _ALWAYS_UNCERTAIN).sum()))])
    count = max(round(_SAMPLED_SHARE * len(easy)), _MIN_TRAINING_ROWS - len(uncertain))
    return np.sort(np.concatenate([uncertain, np.random.default_rng(seed).permutation(easy)[:count]]))


def _expected_auc(scores_NC: Floats, probabilities_NC: Floats) -> float:
    """Return the ROC AUC of each class's scores, averaged by class size, if rows have these class probabilities."""
    positive_NC = np.take_along_axis(probabilities_NC, scores_NC.argsort(axis=0), axis=0)
    negative_NC = 1 - positive_NC
    ordered_C = (positive_NC * (negative_NC.cumsum(axis=0) - negative_NC / 2)).sum(axis=0)
    return float((ordered_C / negative_NC.sum(axis=0).clip(1e-12)).sum() / positive_NC.sum())


def choose_threshold(task: RowTask, ngram_outputs: Floats, combined_outputs: Floats) -> float | None:
    """Return the highest threshold that is expected to lose little accuracy and AUC, or None if BERT can be skipped.

    The combined model's probabilities give the expected losses. Counting errors instead would be far noisier.
    """
    uncertainty, alone, combined = (
        task.uncertainty(ngram_outputs),
        *map(task.activate, (ngram_outputs, combined_outputs)),
    )
    least = task.expected_error(combined, combined)
    regret, order = task.expected_error(combined, alone) - least, np.argsort(uncertainty)
    allowed = len(order) * np.clip(_RELATIVE_REGRET * least.mean(), *_REGRET_LIMITS) - _UNSEEN_REGRET
    skipped = int(np.searchsorted(np.cumsum(regret[order]), allowed, side="right"))
    if uncertainty.min() == 1:
        return 0.0

    def auc_loss(count: int) -> float:
        scores = np.vstack([alone[order[:count]], combined[order[count:]]])
        return _expected_auc(combined, combined) - _expected_auc(scores, combined[order])

    if not (skipped := bisect_right(range(1, skipped + 1), _AUC_REGRET, key=auc_loss)):
        return 0.0
    return float(uncertainty[order[skipped]]) if skipped < len(order) else None


class HeldOut(NamedTuple):
    """Some rows, with BERT's and the n-gram model's outputs from weights that did not see them."""

    targets: Targets
    outputs: tuple[Floats, Floats]

    def followed_by(self, other: "HeldOut") -> "HeldOut":
        both = zip((*self.targets[1:], *self.outputs), (*other.targets[1:], *other.outputs), strict=True)
        truth, weights, network, ngrams = map(np.concatenate, both)
        return HeldOut(Targets(self.targets.task, truth, weights), (network, ngrams))


def fit_cascade(
    valid: Targets,
    ngrams: NgramModel,
    outputs: tuple[Floats, Floats],
    ngram_rows: int,
    *,
    may_skip: bool,
    more: HeldOut | None = None,
) -> Cascade:
    """Fit the weights and the threshold on validation rows, for which `outputs` holds BERT's and the n-gram model's.

    The rows `more` count for the weights too. They may be harder than usual, so they do not count for the threshold.
    """
    targets, known = more.followed_by(HeldOut(valid, outputs)) if more else (valid, outputs)
    network_weight, ngram_weight = best_weights(targets, ngrams.prior, known)
    cascade = Cascade(ngrams, (network_weight, ngram_weight))
    if not may_skip:
        return cascade
    gains = targets.losses(known[1]) - targets.losses(cascade.combine(*known))
    needed = stats.sem(gains) if ngram_rows >= _TRUSTED_ROWS and len(gains) > 1 else 0.0
    if gains.mean() <= needed:
        return replace(cascade, threshold=None)
    task = valid.task.tuned(valid.task.activate(combined := cascade.combine(*outputs)), valid.truth)
    return replace(cascade, threshold=choose_threshold(task, outputs[1], combined))
