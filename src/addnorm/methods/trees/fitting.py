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
_NO_CLASS, _LEAST_CURVATURE = -10.0, 0.05
_ONE_THREAD_CELLS = 100_000  # On less, threads cost more than they save.


class Examples(NamedTuple):
    numbers: Array
    slots: Rows
    truth: Array
    weights: Floats

    def take(self, rows: Rows) -> "Examples":
        return Examples(*(part[rows] for part in self))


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
    forest = Forest(trees=count, depth=DEPTH, outputs=outputs, slots=len(trees["codes"]), codes=trees["codes"].shape[1], log_link=None)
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

    def _fits(self, examples: Examples) -> Iterator[_Fit]:
        """Yield what scikit-learn is to learn. It cannot start from given outputs, so it then fits one Newton step."""
        task, (_, _, truth, weights) = self.task, examples
        targets_NO = task.least_squares_targets(truth)
        targets_NO = (1 + self.log_link * targets_NO).clip(0) if self.log_link else targets_NO
        if self.start:
            means_NO = tree_sums(self.start, examples)
            curvatures_NO = np.ones_like(means_NO)
            if self.loss == "log_loss":
                means_NO = task.activate(means_NO)[:, -means_NO.shape[1] :]
                curvatures_NO = means_NO * (1 - means_NO)
            elif self.log_link:
                means_NO = curvatures_NO = np.exp(means_NO)
            loss, curvatures_NO = self.loss.replace("log_loss", "squared_error").replace("poisson", "squared_error"), curvatures_NO.clip(_LEAST_CURVATURE)
            for output, (steps, curvatures) in enumerate(zip(((targets_NO - means_NO) / curvatures_NO).T, curvatures_NO.T, strict=True)):
                yield _Fit(loss, steps, weights * curvatures, [output])
        elif truth.ndim == 1 and targets_NO.shape[1] > 1:
            yield _Fit(self.loss, truth, weights, range(targets_NO.shape[1]))
        else:
            yield from (_Fit(self.loss, targets, weights, [output]) for output, targets in enumerate(targets_NO.T))

    def _features(self, train: Examples) -> tuple[Floats, Floats]:
        """Return the categories' codes, and the rows' features. A rare category's code leaves out the row's fold."""
        targets_NE = self.task.least_squares_targets(train.truth)
        targets_NE = targets_NE - targets_NE.mean(axis=0)
        codes = self.start["codes"] if self.start else _target_codes(train.slots, targets_NE, self.slots)
        coded_NCE, is_varied_C = codes[train.slots], [len(np.unique(column)) > _FEW_LEVELS for column in train.slots.T]
        folds_N = np.random.default_rng(self.seed).integers(_CODE_FOLDS, size=len(train.truth))
        for fold in range(_CODE_FOLDS if any(is_varied_C) and not self.start else 0):
            others = _target_codes(train.slots[folds_N != fold], targets_NE[folds_N != fold], self.slots)
            coded_NCE[own] = others[train.slots[own := np.ix_(folds_N == fold, is_varied_C)]]
        return codes, np.hstack([train.numbers, coded_NCE.reshape(len(folds_N), -1)])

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

    def fit(self, train: Examples, valid: Examples | None = None) -> tuple[Trees, "Booster"]:
        """Return the trees, and the booster that fits as many. `valid` stops the boosting once it no longer helps."""
        from threadpoolctl import threadpool_limits

        (codes, x_NF), count = self._features(train), self.task.head.outputs
        bias = self.start["bias"].astype(float) if self.start else np.full(count, _NO_CLASS * (self.loss == "log_loss"))
        fits, found, rounds = list(self._fits(train)), [], []
        checks = self._fits(valid) if valid else [None] * len(fits)
        for fit, check, most in zip(fits, checks, np.resize(self.rounds, len(fits)).tolist(), strict=True):
            present, checking = np.unique(fit.targets), {}
            if len(present) < 2:  # Nothing is to be learnt, as of a label that no training row has.
                rounds.append(most)
                continue
            if valid and check and (is_usable := np.isin(check.targets, present) | (fit.loss != "log_loss")).any() and (fit.loss != "poisson" or check.targets.any()):
                x_valid = np.hstack([valid.numbers, codes[valid.slots].reshape(len(valid.truth), -1)])
                checking = {"X_val": x_valid[is_usable], "y_val": check.targets[is_usable], "sample_weight_val": check.weights[is_usable]}
            with threadpool_limits(1 if x_NF.size < _ONE_THREAD_CELLS else None, "openmp"):
                model = self._estimator(fit.loss, len(x_NF), most, bool(checking))
                model.fit(x_NF, fit.targets, sample_weight=fit.weights if np.ptp(fit.weights) else None, **checking)
            # The validation loss is flat and noisy near its least, so the trees go on halfway to where boosting stopped.
            rounds.append(max(1, (int(np.argmax(model.validation_score_)) + model.n_iter_) // 2) if checking else most)
            outputs = fit.outputs if len(fit.outputs) == 1 else present[len(present) == 2 :]
            if not self.start:
                bias[fit.outputs if len(fit.outputs) == 1 else present] = 0
            bias[outputs] += model._baseline_prediction.ravel()
            found += [(*_as_arrays(tree.nodes), np.eye(count, dtype=np.float32)[output]) for one in model._predictors[: rounds[-1]] for tree, output in zip(one, outputs, strict=True)]
        earlier = list(zip(*(self.start[name] for name in _BY_TREE), strict=True)) if self.start else []
        trees = dict(zip(_BY_TREE, map(np.stack, zip(*earlier, *found, strict=True)), strict=False))
        return trees and trees | {"bias": bias.astype(np.float32), "codes": codes}, replace(self, rounds=tuple(rounds))
