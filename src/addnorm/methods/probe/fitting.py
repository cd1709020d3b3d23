"""Fitting a linear probe to few labels: ridge regression from the class names' directions, and then self-training."""

# N labelled rows, U unlabelled rows, F features, C classes

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, stats
from scipy.special import softmax

from addnorm.core.arrays import Floats
from addnorm.data.io.table import Rows
from addnorm.data.tabular.split import out_of_fold

_RIDGE, _NAME_WEIGHT = 2.5, 0.25  # For features whose rows have a mean squared length of 1.
_INTERCEPT = 0.3  # The value of the constant feature. The ridge penalty shrinks the intercept too.
# Self-training: the ridge penalty, the rounds, the inverse temperature of the pseudo-labels, and their share.
_SELF_RIDGE, _SELF_ROUNDS, _SHARPNESS = 4.0, 3, 2.0
_SELF_SHARE, _SELF_SHARE_WITHOUT_LABELS = 0.5, 0.8
_FEWEST_UNLABELLED = 50


class Sources(NamedTuple):
    """What a probe learns from, beside the labels."""

    names: bool
    unlabelled: bool


class Standardiser(NamedTuple):
    centre_F: Floats
    scale_F: Floats

    @classmethod
    def fit(cls, features: Floats, widths: Sequence[int]) -> Self:
        """Give each feature the same spread within its block of `widths`, and each block the same total spread."""
        scales = []
        for block in np.split(features, np.cumsum(widths)[:-1], axis=1):
            variance = block.var(axis=0)
            spread = variance + 0.1 * variance.mean() + 1e-12  # A few rows say little about one feature's variance.
            scales.append((spread * max(1e-12, (variance / spread).sum()) * len(widths)) ** -0.5)
        return cls(features.mean(axis=0), np.concatenate(scales))

    def __call__(self, features: Floats) -> Floats:
        """Return the standardised features, with a constant as the last."""
        return np.column_stack([(features - self.centre_F) * self.scale_F, np.full(len(features), _INTERCEPT)])

    def folded(self, weight: Floats) -> tuple[Floats, Floats]:
        """Return the weight and the bias that give from raw features what `weight` gives from standardised ones."""
        raw_FC = weight[:-1] * self.scale_F[:, None]
        return raw_FC, _INTERCEPT * weight[-1] - self.centre_F @ raw_FC


def _unit_spread(weight_FC: Floats, features: Floats) -> Floats:
    return weight_FC / max(1e-12, float((features @ weight_FC).std()))


def name_weights(directions: Sequence[tuple[Floats, float]], scaler: Standardiser, features: Floats) -> Floats:
    """Return the weights that score each class by its name. Each of `directions` is (F, C), with its share."""
    total_FC = np.zeros((features.shape[1], directions[0][0].shape[1]))
    for raw_FC, share in directions:
        weight_FC = np.pad((raw_FC - raw_FC.mean(axis=1, keepdims=True)) / scaler.scale_F[:, None], [(0, 1), (0, 0)])
        total_FC += share * _unit_spread(weight_FC, features)
    return _unit_spread(total_FC, features)


def ridge(features: Floats, targets: Floats, penalty: float, gram: Floats | None = None) -> Floats:
    """Return ridge regression's weights by its dual form, as there are fewer rows than features."""
    gram = features @ features.T if gram is None else gram
    return features.T @ linalg.solve(gram + penalty * np.eye(len(gram)), targets, assume_a="pos")


@dataclass(frozen=True)
class ProbeFitter:
    """Fits weights on standardised features. The scores that the weights give have a spread of about 1."""

    labelled_NF: Floats
    marks_NC: Floats
    unlabelled_UF: Floats
    names_FC: Floats | None  # The result of `name_weights`, or None if the class names are not words.

    @cached_property
    def _gram_NN(self) -> Floats:
        return self.labelled_NF @ self.labelled_NF.T

    @cached_property
    def _smoother_FU(self) -> Floats:
        return ridge(self.unlabelled_UF, np.eye(len(self.unlabelled_UF)), _SELF_RIDGE)

    @cached_property
    def _every_row(self) -> Floats:
        return np.vstack([self.labelled_NF, self.unlabelled_UF])

    @property
    def choices(self) -> list[Sources]:
        """The sources that can be used together, the fullest first."""
        names = [True, False][self.names_FC is None :]
        unlabelled = [True, False][len(self.unlabelled_UF) < _FEWEST_UNLABELLED :]
        return [Sources(*both) for both in product(names, unlabelled)]

    def fit(self, rows: Rows, sources: Sources) -> Floats:
        """Return the (F, C) weights that are learnt from these labelled rows and from the other sources."""
        features, marks = self.labelled_NF[rows], self.marks_NC[rows]
        weight_FC = np.zeros((features.shape[1], classes := marks.shape[1]))
        if sources.names and self.names_FC is not None:
            weight_FC += _NAME_WEIGHT / classes**0.5 * self.names_FC
        is_whole = self.marks_NC.any(axis=0).all()  # If a class has no labelled row, the labels' shares mean nothing.
        shares_C = (is_whole * marks.sum(axis=0) + 1) / (is_whole * len(rows) + classes)
        if len(rows):
            residuals = marks - (marks.mean(axis=0) if is_whole else shares_C) - features @ weight_FC
            residuals *= marks.any(axis=0) | ~is_whole  # A class that only this fold lacks keeps its name's direction.
            weight_FC += ridge(features, residuals, _RIDGE, self._gram_NN[np.ix_(rows, rows)])
            weight_FC[-1] *= is_whole
        weight_FC = _unit_spread(weight_FC, self._every_row)
        if sources.unlabelled:
            return self._self_trained(weight_FC, shares_C, _SELF_SHARE if len(rows) else _SELF_SHARE_WITHOUT_LABELS)
        return weight_FC

    def _self_trained(self, start_FC: Floats, shares_C: Floats, share: float) -> Floats:
        """Mix in a ridge fit to soft pseudo-labels, which are rescaled to the class shares so that none takes over."""
        weight_FC = start_FC
        for _ in range(_SELF_ROUNDS):
            scores_UC = self.unlabelled_UF @ _unit_spread(weight_FC, self.unlabelled_UF)
            soft_UC = softmax(_SHARPNESS * (scores_UC - scores_UC.mean(axis=0)), axis=1)
            soft_UC *= shares_C / soft_UC.mean(axis=0)
            soft_UC /= soft_UC.sum(axis=1, keepdims=True)
            learnt_FC = _unit_spread(self._smoother_FU @ (soft_UC - soft_UC.mean(axis=0)), self.unlabelled_UF)
            weight_FC = (1 - share) * start_FC + share * learnt_FC
        return weight_FC

    def out_of_fold(self, folds_N: Rows, sources: Sources) -> Floats:
        """Return (N, C): each labelled row's scores, from weights that never saw the labels of its fold."""
        return out_of_fold(folds_N, lambda rest, held_out: self.labelled_NF[held_out] @ self.fit(rest, sources))


def first_within_error(losses: Sequence[Floats]) -> int:
    """Return the first candidate whose mean loss over the rows is within one standard error of the lowest."""
    best = min(losses, key=np.mean)
    return next(place for place, each in enumerate(losses) if (each - best).mean() <= stats.sem(each - best))
