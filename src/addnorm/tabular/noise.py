"""Estimate how much of a target no smooth function of the features explains."""

import numpy as np
from numpy.typing import NDArray

_ROWS, _WAVES, _EMBEDDING_WIDTH, _MOST_FEATURES = 2000, 200, 4, 200
_PENALTIES = np.logspace(-4, 3, 8)


def roughness_of(numbers: NDArray[np.float32], slots: NDArray[np.int64], target: NDArray[np.float64]) -> float:
    """Return a ridge regression's leave-one-out RMSE over the target's std, at most 1. Uses random Fourier features."""
    from sklearn.linear_model import RidgeCV

    rng, numbers, slots, target = np.random.default_rng(0), numbers[:_ROWS], slots[:_ROWS], target[:_ROWS]
    if len(target) < 3 or not target.std():
        return 1.0
    embeddings = rng.normal(0, _EMBEDDING_WIDTH**-0.5, (slots.max(initial=0) + 1, _EMBEDDING_WIDTH))
    x = np.hstack([numbers, embeddings[slots].reshape(len(target), -1)])
    if x.shape[1] > _MOST_FEATURES:
        x = x @ rng.normal(0, _MOST_FEATURES**-0.5, (x.shape[1], _MOST_FEATURES))
    angles = x @ rng.normal(0, 1.5 / np.sqrt(x.shape[1]), (x.shape[1], _WAVES)) + rng.uniform(0, 2 * np.pi, _WAVES)
    ridge = RidgeCV(_PENALTIES).fit(np.hstack([x, np.cos(angles) * (2 / _WAVES) ** 0.5]), target / target.std())
    return min(1.0, float(-ridge.best_score_) ** 0.5)
