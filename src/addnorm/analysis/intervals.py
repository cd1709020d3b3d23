"""95% confidence intervals: how far a score would move on other rows of the same kind."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from sklearn.metrics import f1_score

from addnorm.inputs.base import Array
from addnorm.io.table import Rows
from addnorm.metrics import Floats
from addnorm.tasks.base.labelled import LabelledTask

_GROUPS = 10


def margin(values: Floats) -> float:
    """Return the half-width of the 95% Student's t interval for the mean of `values`."""
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else np.inf


def wilson_interval(share: float, count: int) -> list[float]:
    """Return the Wilson interval of a proportion, which has a nonzero width even at 0 and at 1."""
    return [float(end) for end in stats.binomtest(round(share * count), count).proportion_ci(method="wilson")]


def normal_interval(score: float, values: Floats, most: float) -> list[float] | None:
    """Return `score` plus or minus the margin of `values`, clipped to [0, most]. None if the values do not vary."""
    width = margin(values)
    return [max(0.0, score - width), min(most, score + width)] if 0 < width < np.inf else None


def batch_means_interval(score: Callable[[Rows], float], rows: int, most: float) -> list[float] | None:
    """Return the interval of a score that is not a mean over rows, from its spread over ten random groups of rows."""
    parts = np.array_split(np.random.default_rng(0).permutation(rows), min(_GROUPS, rows))
    return normal_interval(score(np.arange(rows)), np.array([score(part) for part in parts]), most)


def score_interval(task: LabelledTask, headline: str, predictions: Any, truth: Array) -> list[float] | None:
    """Return the interval of a labelled task's main metric: its own, or macro F1 for a model with class weights."""
    if headline != task.headline:
        chosen, macro_f1 = predictions.argmax(axis=1), partial(f1_score, average="macro", zero_division=0)
        return batch_means_interval(lambda rows: float(macro_f1(truth[rows], chosen[rows])), len(truth), 1)
    score = task.score(predictions, truth)[headline]
    if headline == "accuracy":
        return wilson_interval(score, len(truth))
    return normal_interval(score, task.row_errors(predictions, truth), np.inf if task.is_error else 1)
