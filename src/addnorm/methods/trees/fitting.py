"""Fitting scikit-learn's histogram boosting, and turning its trees into the arrays of `nn.trees.Forest`."""

# N rows, C category columns, F features, O outputs, E codes for a category

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.data.io.table import Rows
from addnorm.tasks.base.row import RowTask

Trees = dict[str, Array]  # The buffers of a `Forest`, by name.
DEPTH = 6
_BY_TREE = ("features", "thresholds", "leaves", "outputs")
_PATIENCE, _LEAF_ROWS, _FEATURE_SHARE, _PENALTY = 30, 10, 0.3, 5.0
_CODE_PRIOR, _FEW_LEVELS, _CODE_FOLDS = 10.0, 12, 5
_NO_CLASS, _LEAST_CURVATURE, _LONGEST_STEP = -10.0, 0.05, 4.0
_ONE_THREAD_CELLS = 100_000  # On less, threads cost more than they save.


class Examples(NamedTuple):
    numbers: Array
    slots: Rows
    truth: Array
    weights: Floats

    def take(self, rows: Rows) -> "Examples":
        return Examples._make(part[rows] for part in self)


class _Fit(NamedTuple):
    """One call of scikit-learn: its loss, each row's target and weight, and the outputs that its trees add to."""

    loss: str
    targets: Array
    weights: Floats
    outputs: Sequence[int]


def _target_codes(slots_NC: Rows, targets_NE: Floats, size: int) -> Floats:
    """Return each slot's mean target, shrunk towards the overall mean, which is 0."""
    counts = np.bincount(slots_NC.ravel(), minlength=size) + _CODE_PRIOR
    each = (np.bincount(slots_NC.ravel(), column.repeat(slots_NC.shape[1]), size) / counts for column in targets_NE.T)
    return np.column_stack(list(each)).astype(np.float32)


def _with_codes(numbers_NF: Array, coded_NCE: Array) -> Floats:
    return np.hstack([numbers_NF, coded_NCE.reshape(len(numbers_NF), -1)])


def _validation_arguments(fit: _Fit, check: _Fit, x_NF: Floats) -> dict[str, Array]:
    """Return those rows of `check` that scikit-learn can score, if there are any."""
    is_usable = np.isin(check.targets, fit.targets) if fit.loss == "log_loss" else np.full(len(x_NF), True)
    is_usable &= fit.loss != "poisson" or check.targets.any()
    arrays = {"X_val": x_NF, "y_val": check.targets, "sample_weight_val": check.weights}
    return {name: values[is_usable] for name, values in arrays.items()} if is_usable.any() else {}


def _as_arrays(nodes: Any) -> tuple[Array, Array, Array]:
    """Return the features, the thresholds and the leaves of one of scikit-learn's trees, completed to `DEPTH`."""
    level, features, thresholds = nodes[:1], [], []
    for _ in range(DEPTH):
        is_leaf = level["is_leaf"].astype(bool)
        features.append(np.where(is_leaf, 0, level["feature_idx"]))
        thresholds.append(np.where(is_leaf, 0, level["num_threshold"]))
        children = nodes[np.column_stack([level["left"], level["right"]]).ravel()]
        level = np.where(is_leaf.repeat(2), level.repeat(2), children)
    rounded = (exact := np.concatenate(thresholds)).astype(np.float32)
    rounded = np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)  # Keeps each value on its side.
    return np.concatenate(features).astype(np.int32), rounded, level["value"].astype(np.float32)


def tree_sums(trees: Mapping[str, Array], examples: Examples) -> Floats:
    """Return (N, O): the outputs of trees, before any link."""
    import torch

    from addnorm.nn.trees import Forest

    count, outputs = trees["outputs"].shape
    forest = Forest(
        trees=count,
        depth=DEPTH,
        outputs=outputs,
        slots=len(trees["codes"]),
        codes=trees["codes"].shape[1],
        log_link=None,
    )
    forest.load_state_dict({name: torch.tensor(values) for name, values in trees.items()})
    passes = zip(*(torch.from_numpy(part).split(500) for part in examples[:2]), strict=True)
    return torch.cat([forest.sums(*inputs) for inputs in passes]).double().numpy()


@dataclass(frozen=True, kw_only=True)
class Booster:
    task: RowTask
    slots: int
    loss: str  # scikit-learn's name: `log_loss`, `poisson`, `absolute_error` or `squared_error`.
    log_link: float | None  # With the loss `poisson`, as in `Ensemble`.
    rate: float
    rounds: tuple[int, ...]  # For each call of scikit-learn, or one number for all. With validation rows, the most.
    seed: int
    start: Trees | None = None  # An earlier model's trees, whose errors the new ones learn.

    def linked(self, sums_NO: Floats) -> Floats:
        return np.expm1(sums_NO.clip(max=30)) / self.log_link if self.log_link else sums_NO

    def _fits_from(self, start: Trees, examples: Examples, targets_NO: Floats) -> Iterator[_Fit]:
        """scikit-learn cannot start from given outputs, so each fit is of what they leave to be learnt.

        That is a difference or a ratio, or for classes a Newton step of limited length, as in LogitBoost.
        """
        sums_NO, weights = tree_sums(start, examples), examples.weights
        if self.log_link:
            yield _Fit(self.loss, targets_NO[:, 0] / np.exp(sums_NO[:, 0]), weights * np.exp(sums_NO[:, 0]), [0])
        elif self.loss != "log_loss":
            yield _Fit(self.loss, (targets_NO - sums_NO)[:, 0], weights, [0])
        else:
            means_NO = self.task.activate(sums_NO)[:, -sums_NO.shape[1] :]
            for output, (misses, means) in enumerate(zip((targets_NO - means_NO).T, means_NO.T, strict=True)):
                curvatures = np.maximum(means * (1 - means), np.abs(misses) / _LONGEST_STEP).clip(_LEAST_CURVATURE)
                yield _Fit("squared_error", misses / curvatures, weights * curvatures, [output])

    def _fits(self, examples: Examples) -> list[_Fit]:
        """Return what scikit-learn is to learn: several classes at once, and otherwise each output on its own."""
        targets_NO = self.task.least_squares_targets(examples.truth)
        targets_NO = (1 + self.log_link * targets_NO).clip(0) if self.log_link else targets_NO
        if self.start:
            return list(self._fits_from(self.start, examples, targets_NO))
        if examples.truth.ndim == 1 and targets_NO.shape[1] > 1:
            return [_Fit(self.loss, examples.truth, examples.weights, range(targets_NO.shape[1]))]
        return [_Fit(self.loss, targets, examples.weights, [output]) for output, targets in enumerate(targets_NO.T)]

    def _features(self, train: Examples) -> tuple[Floats, Floats]:
        """Return the categories' codes, and the rows' features. Among many levels, a code leaves out the row's fold."""
        if self.start:
            return self.start["codes"], _with_codes(train.numbers, self.start["codes"][train.slots])
        targets_NE = self.task.least_squares_targets(train.truth)
        codes = _target_codes(train.slots, targets_NE := targets_NE - targets_NE.mean(axis=0), self.slots)
        coded_NCE, is_varied_C = codes[train.slots], [len(np.unique(column)) > _FEW_LEVELS for column in train.slots.T]
        folds_N = np.random.default_rng(self.seed).integers(_CODE_FOLDS, size=len(train.truth))
        for fold in range(_CODE_FOLDS * any(is_varied_C)):
            others = _target_codes(train.slots[folds_N != fold], targets_NE[folds_N != fold], self.slots)
            own = np.ix_(folds_N == fold, is_varied_C)
            coded_NCE[own] = others[train.slots[own]]
        return codes, _with_codes(train.numbers, coded_NCE)

    def _estimator(self, loss: str, rows: int, rounds: int, stops_early: bool) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        return (HistGradientBoostingClassifier if loss == "log_loss" else HistGradientBoostingRegressor)(
            loss=loss,
            learning_rate=self.rate,
            max_iter=rounds,
            max_leaf_nodes=int(np.clip(12 * (rows / 2000) ** 0.35, 3, 2**DEPTH)),
            max_depth=DEPTH,
            min_samples_leaf=_LEAF_ROWS,
            l2_regularization=_PENALTY,
            max_features=_FEATURE_SHARE,
            early_stopping=stops_early,
            n_iter_no_change=_PATIENCE,
            tol=1e-7,
            random_state=self.seed,
        )

    def _boost(self, fit: _Fit, x_NF: Floats, most: int, validation: Mapping[str, Array]) -> tuple[Floats, list[Any]]:
        """Return the outputs that boosting starts from, and the trees of each round."""
        from threadpoolctl import threadpool_limits

        model, weights = self._estimator(fit.loss, len(x_NF), most, bool(validation)), fit.weights
        with threadpool_limits(1 if x_NF.size < _ONE_THREAD_CELLS else None, "openmp"):
            model.fit(x_NF, fit.targets, sample_weight=weights if np.ptp(weights) else None, **validation)
        # The validation loss is flat and noisy near its least, so the trees go on halfway to where boosting stopped.
        rounds = max(1, (int(np.argmax(model.validation_score_)) + model.n_iter_) // 2) if validation else most
        return model._baseline_prediction.ravel(), model._predictors[:rounds]

    def fit(self, train: Examples, valid: Examples | None = None) -> tuple[Trees, "Booster"]:
        """Return the trees, if any, and the booster that fits as many. `valid` is for early stopping."""
        (codes, x_NF), count, fits = self._features(train), self.task.head.outputs, self._fits(train)
        bias = self.start["bias"].astype(float) if self.start else np.full(count, _NO_CLASS * (self.loss == "log_loss"))
        found = list(zip(*(self.start[name] for name in _BY_TREE), strict=True)) if self.start else []
        rounds, checks = np.resize(self.rounds, len(fits)).tolist(), self._fits(valid) if valid else []
        x_valid = _with_codes(valid.numbers, codes[valid.slots]) if valid else x_NF[:0]
        for place, fit in enumerate(fits):
            if len(present := np.unique(fit.targets)) < 2:
                if len(fit.outputs) == 1 and not self.start:  # A label that every row has, or none.
                    bias[fit.outputs] *= 1 - 2 * present
                continue
            validation = _validation_arguments(fit, checks[place], x_valid) if checks else {}
            first, by_round = self._boost(fit, x_NF, rounds[place], validation)
            learnt = fit.outputs if len(fit.outputs) == 1 else present  # Training may lack some of several classes.
            outputs, rounds[place] = learnt[-len(first) :], len(by_round)  # Two classes share the second's output.
            bias[learnt] *= bool(self.start)
            bias[outputs] += first
            marks = np.eye(count, dtype=np.float32)[outputs]
            found += [
                (*_as_arrays(tree.nodes), mark) for one in by_round for tree, mark in zip(one, marks, strict=True)
            ]
        trees = dict(zip(_BY_TREE, map(np.stack, zip(*found, strict=True)), strict=False))
        return trees and trees | {"bias": bias.astype(np.float32), "codes": codes}, replace(self, rounds=tuple(rounds))
