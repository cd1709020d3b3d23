"""Whether one variant is really better than another, given both the luck of the seeds and that of the rows."""

# S seeds, N validation rows

import numpy as np
from scipy import stats

from addnorm.metrics import Floats


def gap(better_SN: Floats, worse_SN: Floats, comparisons: int = 1) -> tuple[float, float]:
    """From each row's error under each seed: how much lower the first's mean is, and the 95% margin of that.

    The variance has three parts: each variant's seeds, and the rows, which both variants share. Welch and
    Satterthwaite give the degrees of freedom; Bonferroni widens the margin when several pairs could be compared.
    """
    samples = [better_SN.mean(axis=1), worse_SN.mean(axis=1), worse_SN.mean(axis=0) - better_SN.mean(axis=0)]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    difference = float(samples[2].mean())
    if not variances.any():
        return difference, 0.0
    freedom = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
    return difference, float(stats.t.ppf(1 - 0.025 / comparisons, freedom) * np.sqrt(variances.sum()))
