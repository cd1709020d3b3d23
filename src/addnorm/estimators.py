"""`fit` and `predict` as scikit-learn estimators."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import message
from addnorm.data.io.categories import category_keys
from addnorm.data.io.read import is_pandas, read_table
from addnorm.pipeline.flow import fit

_MIN_ROWS = 4


def _unused_name(name: str, frame: pl.DataFrame) -> str:
    while name in map(str.strip, frame.columns):
        name += "_"
    return name


@dataclass(kw_only=True, eq=False, repr=False)  # Only `__init__`: repr, equality and hashing stay scikit-learn's.
class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The estimators' base. Parameters go to `addnorm.fit` (None: its default); `settings` holds any other setting."""

    members: int | None = None
    hidden: Sequence[int] | None = None
    dropout: float | None = None
    epochs: float | None = None
    steps: int | None = None
    time: float | str | None = None
    batch_size: int | None = None
    lr: float | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _frame(self, X: Any, *, reset: bool) -> pl.DataFrame:
        """Validate `X` and return it as a polars frame. Columns keep their types; unnamed ones become x0, x1, ..."""
        if not (is_pandas(X) or isinstance(X, pl.DataFrame)):
            min_rows = _MIN_ROWS if reset else 1
            cells = np.array(X, dtype=object) if isinstance(X, list | tuple) else X  # Keeps numbers as numbers.
            X = check_array(cells, dtype=None, ensure_all_finite=False, ensure_min_samples=min_rows, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        if isinstance(X, np.ndarray):
            is_numeric = X.dtype.kind in "biuf"
            X = pl.DataFrame(X.astype(float), orient="row") if is_numeric else dict(enumerate(X.T))
        frame = read_table(X, Settings()).frame
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(frame.width)])
        return pl.DataFrame(dict(zip(names, frame.get_columns(), strict=True)))

    def _target(self, X: Any, y: Any) -> NDArray[Any]:
        if y is None:
            raise DataError(message("setting-estimator-without-y", estimator=type(self).__name__))
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y", estimator=self), warn=True)
        check_consistent_length(X, y)
        return y

    def _rows(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[pl.DataFrame, NDArray[Any], NDArray[np.float64] | None]:
        """Return the validated inputs, targets and weights, without the rows of weight 0."""
        frame = self._frame(X, reset=True)
        y = self._target(frame, y)
        if sample_weight is None:
            return frame, y, None
        weights = np.asarray(np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight, float)
        if weights.shape != y.shape:
            raise DataError(message("setting-sample-weight-shape", shape=weights.shape, rows=len(y)))
        kept = weights != 0 if weights.any() else weights == 0  # `addnorm.fit` explains that all weights are zero.
        return frame.filter(kept), y[kept], weights[kept]

    def _train(self, frame: pl.DataFrame, y: pl.Series, sample_weight: Any, **fixed: Any) -> None:
        own = {name: value for name, value in self.get_params().items() if value is not None}
        others, state = dict(own.pop("settings", {})), own.pop("random_state", None)
        is_seed = isinstance(state, numbers.Integral)
        own |= {"seed": state if is_seed else check_random_state(state).randint(2**31), **fixed}
        if twice := sorted(others.keys() & {"target", "class_weight", *own}):
            raise ConfigError(message("setting-of-estimator", settings=listing(twice)))
        if not hasattr(self, "feature_names_in_"):
            given = Settings.of({name: others.get(name) for name in ("ignore", "split_by_group", "types")})
            numeric = [c.name for c in frame if c.dtype.is_numeric() and c.cast(float).is_finite().any()]
            inputs = [name for name in numeric if name not in (*given.ignore, given.split_by_group)]
            others["types"] = dict.fromkeys(inputs, "number") | (given.types or {})
        target = _unused_name("target", frame)
        if sample_weight is not None:
            others["weight"] = _unused_name("sample_weight", frame)
            frame = frame.with_columns(pl.Series(others["weight"], sample_weight))
        model = fit(frame.with_columns(y.alias(target)), target, **own, **others)
        self.model_ = model

    def _predictions(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        assert self.model_.rows
        return self.model_.rows.precise_predictions(self._frame(X, reset=False))


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn classifier for an array, or for a data frame that may hold strings, dates and missing values."""

    class_weight: str | Mapping[Any, float] | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: bool = False
    settings: Mapping[str, Any] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame, y, sample_weight = self._rows(X, y, sample_weight)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        labels = read_table({"y": y}, Settings()).strings("y")
        # `addnorm.fit` would merge labels such as "yes" and "Yes", and skip empty ones. Class indices keep them apart.
        if labels.null_count() or category_keys(labels).n_unique() < len(classes):
            labels = pl.Series(codes).cast(pl.String)
        names = labels.gather(np.unique(codes, return_index=True)[1]).to_list()
        weights = self.class_weight
        if isinstance(weights, Mapping):
            name_of = dict(zip(classes.tolist(), names, strict=True))
            weights = {name_of.get(label, label): weight for label, weight in weights.items()}
        every_label = {"missing_labels": "", "check_cells": False}  # Even `nan` and `#N/A` are classes here.
        self._train(frame, labels, sample_weight, task="classify", class_weight=weights, **every_label)
        self.classes_ = classes
        known = {str(name): place for place, name in enumerate(self.model_.classes or [])}
        self._order = [known[name] for name in names]
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probabilities, with one column per class in the order of `classes_`."""
        return self._predictions(X)[:, self._order]

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn regressor for an array, or for a data frame that may hold strings, dates and missing values."""

    random_state: int | np.random.RandomState | None = 0
    verbose: bool = False
    settings: Mapping[str, Any] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame, y, sample_weight = self._rows(X, y, sample_weight)
        self._train(frame, pl.Series(y.astype(float)), sample_weight, task="regress")
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._predictions(X)
