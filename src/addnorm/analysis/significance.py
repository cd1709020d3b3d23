"""Whether one variant is really better than another, given both the luck of the seeds and that of the rows."""

# S seeds, N validation rows

from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np
from scipy import stats

from addnorm.metrics import Floats


def cross_selected(validations: Sequence[Floats], error: Callable[[Floats, slice], float]) -> Floats:
    """Each half of the rows gets its predictions from the validation that did best on the other half.

    The best of many validations flatters a run on the rows that chose it, and more so the more there were.
    """
    chosen = validations[-1].copy()
    for scored, choosing in permutations((slice(0, None, 2), slice(1, None, 2))):
        errors = [error(predictions[choosing], choosing) for predictions in validations]
        chosen[scored] = validations[len(errors) - 1 - int(np.argmin(errors[::-1]))][scored]  # The later of a tie.
    return chosen


def gap(better_SN: Floats, worse_SN: Floats, comparisons: int = 1) -> tuple[float, float]:
    """From each row's error under each seed: how much lower the first's mean is, and the 95% margin of that.

    The variance has three parts: each variant's seeds, and the rows, which both variants share. Welch and
    Satterthwaite give the degrees of freedom; Bonferroni widens the margin when several pairs could be compared.
    Noise that belongs to one seed and one row counts in two parts, which errs towards "no clear difference".
    """
    samples = [better_SN.mean(axis=1), worse_SN.mean(axis=1), worse_SN.mean(axis=0) - better_SN.mean(axis=0)]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    difference = float(samples[2].mean())
    if not variances.any():
        return difference, 0.0
    freedom = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
    return difference, float(stats.t.ppf(1 - 0.025 / comparisons, freedom) * np.sqrt(variances.sum()))
