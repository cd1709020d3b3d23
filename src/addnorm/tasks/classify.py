"""One class per row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from addnorm.data.categories import category_keys, natural_order
from addnorm.data.numbers import tidy
from addnorm.errors import ConfigError, DataError, listing, plural
from addnorm.notices import notify
from addnorm.tasks.base import Task

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from addnorm.config import Settings
    from addnorm.data.table import Rows, Table
    from addnorm.metrics import Floats, Metrics

MAX_CLASSES = 2000


def _label_type(table: Table, target: str, classes: list[str]) -> str:
    """Predictions come back in the type that the labels came in."""
    dtype, names = table.raw(target).dtype, pl.Series(classes)
    is_whole = names.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(names).all()
    if is_whole and (dtype.is_integer() or not table.typed):
        return "integer"
    return "float" if dtype.is_float() else "boolean" if dtype == pl.Boolean else "string"


@dataclass(frozen=True, kw_only=True)
class Classify(Task):
    """Two classes share one logit; more get a softmax."""

    name = "classify"
    headline = "accuracy"
    constant_name = "majority"

    classes: list[str]
    label_type: str

    @classmethod
    def labelled(cls, table: Table, target: str) -> NDArray[np.bool_]:
        return table.strings(target).is_not_null().to_numpy()

    @classmethod
    def strata(cls, table: Table, target: str) -> NDArray[np.int64]:
        keys = category_keys(table.strings(target))
        count = keys.n_unique()
        if count == 1:
            raise DataError(
                f"{table.source}, column {target!r}: every row has the one class {table.strings(target)[0]!r}. "
                "Training needs rows of two or more classes; check --target."
            )
        if count > MAX_CLASSES or (count > 0.5 * len(table) and count > 20) or count == len(table):
            raise DataError(
                f"{table.source}, column {target!r}: {count:,} classes in {len(table):,} rows are too many to learn "
                f"(the limit is {MAX_CLASSES:,}, with several rows each). Check --target, add rows, or use "
                "--task regress if the values are amounts, or --task translate if they are texts to write."
            )
        return keys.rank("dense").cast(pl.Int64).to_numpy()

    @classmethod
    def fit(cls, table: Table, target: str, train_rows: Rows, settings: Settings) -> Self:
        if settings.output_activation != "none":
            raise ConfigError("output_activation suits a number, not classes. Remove it, or add --task regress.")
        labels = table.strings(target)
        spellings = pl.DataFrame({"key": category_keys(labels), "label": labels}).group_by("key", "label").len()
        groups = spellings.sort(["len", "label"], descending=[True, False]).group_by("key").agg("label", pl.sum("len"))
        counts = {names[0]: count for _, names, count in groups.iter_rows()}
        classes = sorted(counts, key=natural_order)
        where = f"{table.source}, column {target!r}"
        if merged := sorted(" = ".join(names) for names in groups["label"].to_list() if len(names) > 1):
            notify(f"{where}: labels that differ only in spelling count as one class: {listing(merged, 4)}.")
        if lone := [name for name in classes if counts[name] == 1]:
            notify(f"{where}: {listing(lone, 5)} occurs in one row only, too few to learn or to score.")
        if marks := pl.Series(classes).filter(tidy(pl.Series(classes)).is_null()).to_list():
            notify(f"{where}: {listing(marks)} counts as a class. Empty those cells if they mean 'not labelled'.")
        return cls(target=target, classes=classes, label_type=_label_type(table, target, classes))

    @property
    def outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def labels(self) -> pl.Series:
        names = pl.Series(self.classes)
        if self.label_type == "boolean":
            return names == "true"
        return names.cast({"integer": pl.Int64, "float": pl.Float64, "string": pl.String}[self.label_type])

    def describe(self) -> str:
        return f"{len(self.classes)} classes: {listing(self.classes)}"

    def encode(self, table: Table) -> NDArray[np.int64]:
        """Each row's place in `classes`, or -1."""
        labels = table.strings(self.target)
        places = {key: place for place, key in enumerate(category_keys(pl.Series(self.classes)))}
        truth = category_keys(labels).replace_strict(places, default=-1, return_dtype=pl.Int64).to_numpy()
        if (truth < 0).any():
            found = f"{table.source}, column {self.target!r}: {listing(labels.filter(truth < 0).unique().sort(), 5)}"
            if (truth < 0).all():
                raise DataError(f"{found}: none is a class of the model. Use the same labels: {listing(self.classes)}.")
            rows = plural(int((truth < 0).sum()), "row")
            notify(f"{found} did not occur in training. That makes {rows} wrong, and left out of the log loss.")
        return truth

    def start_bias(self, truth: NDArray[np.int64]) -> Floats:
        logs = np.log(np.bincount(truth, minlength=len(self.classes)).clip(0.5))  # A split by time can miss a class.
        return logs[1:] - logs[0] if self.outputs == 1 else logs - logs.mean()

    def losses(self, outputs: Tensor, truth: NDArray[np.int64]) -> Tensor:
        import torch
        import torch.nn.functional as F

        classes = torch.as_tensor(truth, device=outputs.device)
        if self.outputs == 1:
            return F.binary_cross_entropy_with_logits(outputs[:, 0], classes.to(outputs.dtype), reduction="none")
        return F.cross_entropy(outputs, classes, reduction="none")

    def activate(self, outputs: Floats) -> Floats:
        logits = np.column_stack([np.zeros(len(outputs)), outputs]) if self.outputs == 1 else outputs
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def decode(self, predictions: Floats) -> list[pl.Series]:
        return [
            self.labels.gather(predictions.argmax(axis=1)).alias("prediction"),
            pl.Series("confidence", predictions.max(axis=1)),
            *(pl.Series(f"probability_{name}", p) for name, p in zip(self.classes, predictions.T, strict=True)),
        ]

    def score(self, predictions: Floats, truth: NDArray[np.int64]) -> Metrics:
        from addnorm.metrics import classification_metrics

        return classification_metrics(predictions, truth)

    def error(self, metrics: Metrics) -> float:
        return 1 - metrics["accuracy"]

    def row_errors(self, predictions: Floats, truth: NDArray[np.int64]) -> Floats:
        return (predictions.argmax(axis=1) != truth).astype(np.float64)

    def mean_loss(self, metrics: Metrics) -> float:
        return metrics["log_loss"]

    def linear(self, features: Any, truth: NDArray[np.int64], new_features: Any, *, ngrams: bool) -> Floats:
        from sklearn.linear_model import LogisticRegression
        from sklearn.multiclass import OneVsRestClassifier

        # With far more n-grams than rows, the dual problem is much the quicker one.
        dual = LogisticRegression(C=5, solver="liblinear", dual=True, tol=1e-2, random_state=0)
        model = (OneVsRestClassifier(dual) if ngrams else LogisticRegression(max_iter=200)).fit(features, truth)
        predictions = np.zeros((new_features.shape[0], len(self.classes)))
        predictions[:, model.classes_] = model.predict_proba(new_features)
        return predictions

    def hf_head(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """The one logit of two classes becomes (0, logit), whose softmax is the same."""
        import torch

        if self.outputs == 1:
            weight, bias = (torch.cat([torch.zeros_like(part), part]) for part in (weight, bias))
        names = {"id2label": dict(enumerate(self.classes)), "label2id": {c: n for n, c in enumerate(self.classes)}}
        return weight, bias, {"problem_type": "single_label_classification", **names}

    def details(self, predictions: Floats, truth: NDArray[np.int64]) -> dict[str, Any]:
        from addnorm.metrics import per_class_metrics

        predicted = np.unique(predictions.argmax(axis=1))
        if len(predicted) == 1 and len(np.unique(truth)) > 1:
            notify(
                f"The model predicts {self.classes[predicted[0]]!r} for every row: it does not tell the classes apart."
            )
        return {"classes": dict(zip(self.classes, per_class_metrics(predictions, truth), strict=True))}
