"""Quick models of a table, which show how noisy and how nonlinear its target is, and which columns are useless."""

# N rows, F features, O outputs

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.core.cores import usable_cores
from addnorm.core.libraries import sparse, stats

_ROWS, _WAVES, _EMBEDDING_WIDTH, _MOST_FEATURES = 2000, 200, 4, 200
_PENALTIES = np.logspace(-4, 3, 8)
_FOREST_ROWS, _FOREST_CELLS, _MOST_OUTPUTS, _MOST_LEVELS = 4000, 300_000, 8, 300
_FEWEST_ROWS, _FEWEST_USELESS, _USELESS_SHARE = 100, 8, 0.3
_LINEAR_RATIO, _NONLINEAR_RATIO = 1.05, 1.35  # A linear model's squared error over that of the best flexible model.


def roughness_of(numbers: NDArray[np.float32], slots: NDArray[np.int64], target: NDArray[np.float64]) -> float:
    """Return a ridge regression's leave-one-out RMSE over the target's std, at most 1. Uses random Fourier features."""
    from sklearn.linear_model import RidgeCV

    rng, numbers, slots, target = np.random.default_rng(0), numbers[:_ROWS], slots[:_ROWS], target[:_ROWS]
    if len(target) < 3 or not target.std() or not numbers.size + slots.size:
        return 1.0
    embeddings = rng.normal(0, _EMBEDDING_WIDTH**-0.5, (slots.max(initial=0) + 1, _EMBEDDING_WIDTH))
    x = np.hstack([numbers, embeddings[slots].reshape(len(target), -1)])
    if x.shape[1] > _MOST_FEATURES:
        x = x @ rng.normal(0, _MOST_FEATURES**-0.5, (x.shape[1], _MOST_FEATURES))
    angles = x @ rng.normal(0, 1.5 / np.sqrt(x.shape[1]), (x.shape[1], _WAVES)) + rng.uniform(0, 2 * np.pi, _WAVES)
    ridge = RidgeCV(_PENALTIES).fit(np.hstack([x, np.cos(angles) * (2 / _WAVES) ** 0.5]), target / target.std())
    return min(1.0, float(-ridge.best_score_) ** 0.5)


class Difficulty(NamedTuple):
    noise: float  # The share of the target's variance that the best quick model leaves unexplained.
    nonlinearity: float  # From 0, if a linear model does as well as any other, to 1.


def _few_outputs(target_NO: Floats) -> Floats:
    """Return the centred target, randomly projected if it has many classes."""
    if target_NO.shape[1] == 2 and (target_NO.sum(axis=1) == 1).all():  # Two classes.
        target_NO = target_NO[:, :1]
    if target_NO.shape[1] > _MOST_OUTPUTS:
        target_NO = target_NO @ np.random.default_rng(0).normal(size=(target_NO.shape[1], _MOST_OUTPUTS))
    return target_NO - target_NO.mean(axis=0)


def _for_trees(numbers: NDArray[np.float32], slots: NDArray[np.int64], target_NO: Floats) -> Floats:
    """Return each number's rank, and each category's mean target over the other half of the rows."""
    halves, columns = np.arange(len(slots)) % 2, [stats.rankdata(numbers, axis=0)]
    target_N = target_NO @ np.linalg.eigh(target_NO.T @ target_NO)[1][:, -1]  # The first principal component.
    for column in slots.T:
        cells = 2 * (levels := np.unique(column, return_inverse=True)[1]) + halves
        sums, counts = (np.bincount(cells, part, 2 * levels.max() + 2) for part in (target_N, None))
        if levels.max() < 10:  # So few means cannot reveal a row's own target.
            sums, counts = (part.reshape(-1, 2).sum(axis=1).repeat(2) for part in (sums, counts))
        columns.append((sums / (counts + 5))[cells ^ 1, None])
    return np.hstack(columns)


def _forest(x_NF: Floats, target_NO: Floats, leaf: int, **options: Any) -> Any:
    from sklearn.ensemble import ExtraTreesRegressor

    trees, features = int(np.clip(160_000 // len(x_NF), 20, 60)), min(max(1, x_NF.shape[1] // 2), 40)
    forest = ExtraTreesRegressor(trees, min_samples_leaf=leaf, max_features=features, random_state=0, **options)
    with warnings.catch_warnings(action="ignore"):
        forest.set_params(n_jobs=usable_cores() if x_NF.size > 20_000 else 1)
        return forest.fit(x_NF, target_NO if target_NO.shape[1] > 1 else target_NO[:, 0])


def _out_of_bag(x_NF: Floats, target_NO: Floats, leaf: int) -> Floats:
    return _forest(x_NF, target_NO, leaf, bootstrap=True, oob_score=True).oob_prediction_.reshape(target_NO.shape)


def _forest_error(x_NF: Floats, target_NO: Floats, leaf: int) -> float:
    """Return a forest's out-of-bag squared error, as a share of the target's variance."""
    return float(np.square(_out_of_bag(x_NF, target_NO, leaf) - target_NO).mean() / np.square(target_NO).mean())


def _linear_error(numbers: NDArray[np.float32], slots: NDArray[np.int64], target_NO: Floats) -> float:
    """Return a ridge regression's leave-one-out squared error, as a share of the target's variance."""
    from sklearn.linear_model import RidgeCV

    rows = np.repeat(np.arange(len(slots)), slots.shape[1])
    one_hot = sparse.csc_array((np.ones(slots.size), (rows, slots.ravel())), (len(slots), slots.max(initial=0) + 1))
    commonest = np.argsort(-one_hot.sum(axis=0), kind="stable")[:_MOST_LEVELS]
    ridge = RidgeCV(_PENALTIES[2:]).fit(np.hstack([numbers, one_hot[:, commonest].toarray()]), target_NO)
    return float(-ridge.best_score_ / np.square(target_NO).mean())


def difficulty_of(
    numbers: NDArray[np.float32], slots: NDArray[np.int64], target_NO: Floats, smooth: float
) -> Difficulty:
    """Compare a linear model with two forests and with `smooth`, the squared error of a kernel model."""
    rows = min(_FOREST_ROWS, max(500, _FOREST_CELLS // max(1, numbers.shape[1] + slots.shape[1])))
    numbers, slots, target_NO = numbers[:rows], slots[:rows], _few_outputs(target_NO[:rows])
    if len(target_NO) < _FEWEST_ROWS or not target_NO.any() or not numbers.size + slots.size:
        return Difficulty(smooth, 0.5)
    linear, x_NF = _linear_error(numbers, slots, target_NO), _for_trees(numbers, slots, target_NO)
    best = max(1e-9, min(linear, smooth, *(_forest_error(x_NF, target_NO, leaf) for leaf in (1, 10))))
    return Difficulty(min(1.0, best), float(np.interp(linear / best, (_LINEAR_RATIO, _NONLINEAR_RATIO), (0, 1))))


def _beat_chance(x_NF: Floats, target_NO: Floats) -> NDArray[np.bool_]:
    """Return whether each feature is more important to a forest than shuffled copies are, or is correlated."""
    shuffled_NF = np.random.default_rng(0).permuted(x_NF, axis=0)
    own_F, chance_F = _forest(np.hstack([x_NF, shuffled_NF]), target_NO, 5).feature_importances_.reshape(2, -1)
    # Trees favour features with many values, so each feature is compared with the copies of similar ones.
    kinds_F = np.digitize([len(np.unique(feature)) for feature in x_NF.T], (3, 20))
    is_important_F = own_F > [np.quantile(chance_F[kinds_F == kind], 0.98) for kind in kinds_F]
    centred_NF = (x_NF - x_NF.mean(axis=0)) / x_NF.std(axis=0).clip(1e-12)
    z_FO = centred_NF.T @ target_NO / np.sqrt(np.square(target_NO).sum(axis=0)).clip(1e-12)
    return is_important_F | (np.abs(z_FO).max(axis=1) > 3.3)  # A weak linear effect escapes the trees.


def _residuals(x_NF: Floats, target_NO: Floats) -> Floats:
    """Return what a linear model, and then a forest out of bag, leave of the target."""
    centred_NF = x_NF - x_NF.mean(axis=0)
    left_NO = target_NO - centred_NF @ np.linalg.lstsq(centred_NF, target_NO)[0]
    return left_NO - _out_of_bag(x_NF, left_NO, 10)


def unexplained(numbers: NDArray[np.float32], slots: NDArray[np.int64], target_NO: Floats) -> Floats:
    """Return what the first features leave of the target, by quick models."""
    target_NO = _few_outputs(target_NO)
    most = min(_MOST_FEATURES, len(target_NO) // 10)
    return _residuals(_for_trees(numbers, slots, target_NO)[:, :most], target_NO)


def useless_columns(
    numbers: NDArray[np.float32], slots: NDArray[np.int64], target_NO: Floats, owners: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return the columns that tell no more than shuffled copies do (Boruta), if many are such and none is missed.

    `owners` holds the column of each numeric feature and then of each category.
    """
    fewest = max(_FEWEST_USELESS, _USELESS_SHARE * len(np.unique(owners)))
    if len(np.unique(owners)) <= fewest or len(target_NO) < _FEWEST_ROWS:
        return owners[:0]
    rows = max(500, 3 * _FOREST_CELLS // len(owners))
    numbers, slots, target_NO = numbers[:rows], slots[:rows], _few_outputs(target_NO[:rows])
    if not target_NO.any():
        return owners[:0]
    x_NF = _for_trees(numbers, slots, target_NO)
    is_useful_F = _beat_chance(x_NF, target_NO)
    if len(np.setdiff1d(owners, owners[is_useful_F])) < fewest or not is_useful_F.any():
        return owners[:0]
    # A strong column hides weaker ones from the trees, so the test is repeated on what the useful ones leave.
    is_useful_F |= _beat_chance(x_NF, _residuals(x_NF[:, is_useful_F], target_NO))
    if len(useless := np.setdiff1d(owners, owners[is_useful_F])) < fewest:
        return owners[:0]
    is_kept_N, is_kept_C = np.split(~np.isin(owners, useless), [numbers.shape[1]])
    before = _linear_error(numbers[:_FOREST_ROWS], slots[:_FOREST_ROWS], target_NO[:_FOREST_ROWS])
    after = _linear_error(numbers[:_FOREST_ROWS, is_kept_N], slots[:_FOREST_ROWS, is_kept_C], target_NO[:_FOREST_ROWS])
    return useless if after < before else owners[:0]
