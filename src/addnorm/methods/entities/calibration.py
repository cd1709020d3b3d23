"""Turning candidates' logits into probabilities, by a logistic regression that also reads the word list's matches.

It is fitted on held-out rows. On its own training rows a network is always right, so they cannot show what a list adds.
"""

# C candidates, F features

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from addnorm.core.activations import log_sigmoid, sigmoid
from addnorm.core.arrays import Array, Floats
from addnorm.core.libraries import optimize
from addnorm.data.text.spans import Span
from addnorm.data.text.word_list import UNIT, WordList
from addnorm.methods.entities.spans import LEAST_LOGIT
from addnorm.tasks.base.span import by_row
from addnorm.tasks.tag import LEAST_CONFIDENCE, Tag

# Each feature's weight with no held-out rows, and how far held-out rows are expected to move it.
_FEATURES = {
    "logit": (0.4, 0.5),
    "bias": (0.0, 2.0),
    "is a term of its type": (0.5, 1.5),
    "is such a term, times the log of its length": (1.5, 1.5),
    "is a term of another type": (-1.0, 1.5),
    "begins or ends inside a term": (-2.0, 1.5),
    "does so, and is a term of its type": (-1.0, 1.5),
}
_USUAL_WEIGHTS, _SPREADS = np.array(list(_FEATURES.values())).T
_FIRST_THRESHOLD, _LEAST_THRESHOLD = 0.35, 0.2


def _features(text: str, candidates_C4: Floats, types: list[str], words: WordList) -> Floats:
    features_CF = np.zeros((len(candidates_C4), len(_FEATURES)))
    features_CF[:, 0], features_CF[:, 1] = candidates_C4[:, 3].clip(LEAST_LOGIT), 1
    if matches := list(words.matches(text)):
        kinds: dict[tuple[int, int], set[int]] = {}
        is_inside = np.zeros(len(text) + 1, bool)
        for match in matches:
            kinds.setdefault(match[:2], set()).add(types.index(match.kind))
            is_inside[match.start + 1 : match.end] = True
        for row, (start, end, kind) in zip(features_CF, candidates_C4[:, :3].astype(int).tolist(), strict=True):
            listed, splits = kinds.get((start, end), set()), is_inside[start] or is_inside[end]
            length = math.log(len(UNIT.findall(text, start, end))) if (is_term := kind in listed) else 0
            row[2:] = is_term, length, bool(listed) and not is_term, splits, splits and is_term
    return features_CF


class HeldOut(NamedTuple):
    """Rows that a network did not train on, with its candidates."""

    texts: Sequence[str]
    candidates: Sequence[Floats]
    truth: Array

    def loss(self, types: list[str]) -> float:
        """Return the log loss per true entity, before calibration. One that is no candidate has the least logit."""
        logits_C = np.concatenate([found[:, 3] for found in self.candidates]).clip(LEAST_LOGIT)
        is_right_C, count = self.are_right(types), sum(map(len, self.truth))
        total = -log_sigmoid(np.where(is_right_C, logits_C, -logits_C)).sum() - LEAST_LOGIT * (count - is_right_C.sum())
        return float(total / max(1, count))

    def are_right(self, types: list[str]) -> Array:
        """Mark the candidates, of all the rows, that are true entities."""
        marks = []
        for found, spans in zip(self.candidates, self.truth, strict=True):
            true = {(span.start, span.end, span.kind) for span in spans}
            marks += [(start, end, types[kind]) in true for start, end, kind in found[:, :3].astype(int).tolist()]
        return np.array(marks, bool)


def _fitted_weights(features_CF: Floats, is_right_C: Array) -> Floats:
    def loss(weights_F: Floats) -> tuple[float, Floats]:
        logits_C, moves_F = features_CF @ weights_F, (weights_F - _USUAL_WEIGHTS) / _SPREADS
        value = -log_sigmoid(np.where(is_right_C, logits_C, -logits_C)).sum() + moves_F @ moves_F / 2
        return value, (sigmoid(logits_C) - is_right_C) @ features_CF + moves_F / _SPREADS

    bounds = [(0.05, None)] + [(None, None)] * (len(_FEATURES) - 1)  # A higher logit is never less likely.
    return optimize.minimize(loss, _USUAL_WEIGHTS, jac=True, bounds=bounds).x


@dataclass(frozen=True)
class Calibration:
    words: WordList
    weights: Sequence[float] = tuple(_USUAL_WEIGHTS.tolist())

    def spans(self, task: Tag, text: str, candidates_C4: Floats) -> list[Span]:
        """Return the entities that the task decides on, among a text's candidates."""
        logits_C = (_features(text, candidates_C4, task.types, self.words) * self.weights).sum(axis=1)
        is_likely = (probabilities_C := sigmoid(logits_C)) >= LEAST_CONFIDENCE
        each = zip(candidates_C4[is_likely, :3].astype(int).tolist(), probabilities_C[is_likely].tolist(), strict=True)
        return task.decided([Span(start, end, text[start:end], task.types[kind], p) for (start, end, kind), p in each])

    def predictions(self, task: Tag, rows: HeldOut) -> Array:
        return by_row(self.spans(task, *row) for row in zip(rows.texts, rows.candidates, strict=True))

    def fitted(self, task: Tag, rows: HeldOut) -> tuple[Self, Tag]:
        """Return the calibration for these rows, and the task with its threshold.

        The threshold is half of the F1, which gives the best F1 for calibrated probabilities (Lipton et al. 2014).
        """
        each = zip(rows.texts, rows.candidates, strict=True)
        features_CF = np.vstack([_features(text, found, task.types, self.words) for text, found in each])
        fitted = replace(self, weights=_fitted_weights(features_CF, rows.are_right(task.types)).tolist())
        f1 = task.score(fitted.predictions(replace(task, threshold=_FIRST_THRESHOLD), rows), rows.truth)["f1"]
        return fitted, replace(task, threshold=max(_LEAST_THRESHOLD, f1 / 2))
