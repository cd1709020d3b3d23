"""Testing whether one variant beats another, allowing for the variance from both seeds and validation rows."""

# S seeds, N validation rows

from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.libraries import stats


def cross_selected(validations: Sequence[Floats], error: Callable[[Floats, slice], float]) -> Floats:
    """Return predictions in which each half of the rows comes from the validation that did best on the other half.

    This avoids selection bias: the best of many validations scores too well on the rows that selected it, and the
    bias grows with the number of validations.
    """
    chosen = validations[-1].copy()
    for scored, choosing in permutations((slice(0, None, 2), slice(1, None, 2))):
        errors = [error(predictions[choosing], choosing) for predictions in validations]
        chosen[scored] = validations[len(errors) - 1 - int(np.argmin(errors[::-1]))][scored]  # Ties go to the later.
    return chosen


def gap(better_SN: Floats, worse_SN: Floats, comparisons: int = 1) -> tuple[float, float]:
    """Return how much lower the mean error of `better_SN` is than that of `worse_SN`, and that gap's 95% margin.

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
