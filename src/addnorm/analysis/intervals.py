"""95% confidence intervals: how far a score would move on other rows of the same kind."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.libraries import stats
from addnorm.data.io.table import Rows
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.metrics import Metrics

_GROUPS = 10
_RESAMPLES, _MOST_RESAMPLED, _FEWEST_RARE = 60, 20_000, 5


def margin(values: Floats) -> float:
    """Return the half-width of the 95% Student's t interval for the mean of `values`."""
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else np.inf


def wilson_interval(share: float, count: int) -> list[float]:
    """Return the Wilson interval of a proportion, which has a nonzero width even at 0 and at 1."""
    return [float(end) for end in stats.binomtest(round(share * count), count).proportion_ci(method="wilson")]


def normal_interval(score: float, values: Floats, most: float, inflation: float = 1.0) -> list[float] | None:
    """Return `score` plus or minus the margin of `values`, clipped to [0, most]. None if the values do not vary."""
    width = margin(values) * inflation**0.5
    return [max(0.0, score - width), min(most, score + width)] if 0 < width < np.inf else None


def batch_means_interval(score: Callable[[Rows], float], rows: int, most: float) -> list[float] | None:
    """Return the interval of a score that is not a mean over rows, from its spread over ten random groups of rows."""
    parts = np.array_split(np.random.default_rng(0).permutation(rows), min(_GROUPS, rows))
    return normal_interval(score(np.arange(rows)), np.array([score(part) for part in parts]), most)


class Scored(NamedTuple):
    """A model's predictions for some rows, with the task that scores them."""

    task: LabelledTask
    predictions: Array
    truth: Array
    groups: Rows | None = None  # Rows of one group err alike, so they tell less than as many separate rows.

    @property
    def inflation(self) -> float:
        """The design effect: how many times larger the variance of the mean error is than for independent rows."""
        if self.groups is None or (count := len(np.unique(self.groups))) in (1, len(self.groups)):
            return 1.0
        errors = self.task.row_errors(self.predictions, self.truth)
        centred = errors - errors.mean()
        by_group = np.square(np.bincount(self.groups, centred)).sum() * count / (count - 1)
        return max(1.0, float(by_group / (centred @ centred or 1)))

    def metrics(self, rows: Rows | slice = slice(None)) -> Metrics:
        return self.task.score(self.predictions[rows], self.truth[rows])


def _bootstrap_margin(statistic: Callable[[Rows], float], scored: Scored) -> float:
    """Return the 95% margin of a statistic of the rows. It is infinite if a class has too few rows to resample."""
    count, rng = len(scored.truth), np.random.default_rng(0)
    if (
        scored.task.target_type == "category"
        and count - np.unique(scored.truth, return_counts=True)[1].max() < _FEWEST_RARE
    ):
        return np.inf
    size = min(count, _MOST_RESAMPLED)
    draws = np.array([statistic(rng.integers(count, size=size)) for _ in range(_RESAMPLES)])
    return (
        1.96 * float(np.nanstd(draws)) * (scored.inflation * size / count) ** 0.5
        if np.isfinite(draws).sum() > 1
        else np.inf
    )


def score_interval(scored: Scored) -> list[float] | None:
    """Return the interval of the task's main metric."""
    (task, predictions, truth, _), metrics = scored, scored.metrics()
    score = metrics[name := task.main_metric(metrics)]
    if name == "accuracy":
        return wilson_interval(score, max(1, round(len(truth) / scored.inflation)))
    most = np.inf if task.is_error_metric(name) else 1
    if name == task.headline:
        return normal_interval(score, task.row_errors(predictions, truth), most, scored.inflation)
    width = _bootstrap_margin(lambda rows: scored.metrics(rows).get(name, np.nan), scored)
    least = -np.inf if name in ("r2", "spearman") else 0.0
    return [max(least, score - width), min(most, score + width)] if 0 < width < np.inf else None


def lead(ours: Scored, theirs: Scored) -> tuple[float, float]:
    """Return how much better our main metric is than theirs on the same rows, and that paired difference's margin."""
    task, name = ours.task, ours.task.main_metric(ours.metrics())
    sign = -1 if task.is_error_metric(name) else 1

    def gap(rows: Rows | slice) -> float:
        return sign * (ours.metrics(rows).get(name, np.nan) - theirs.metrics(rows).get(name, np.nan))

    if name != task.headline:
        return gap(slice(None)), _bootstrap_margin(gap, ours)
    ours_N, theirs_N = (one.task.row_errors(one.predictions, one.truth) for one in (ours, theirs))
    return gap(slice(None)), margin(theirs_N - ours_N) * ours.inflation**0.5
