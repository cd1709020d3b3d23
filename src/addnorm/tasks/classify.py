"""Classification: one class per row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings, given_or
from addnorm.core.errors import ConfigError, DataError, ModelError, listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.categories import (
    category_indices,
    category_keys,
    natural_order,
    usual_spellings,
    with_written_spellings,
)
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.label_cells import with_single_labels
from addnorm.data.tabular.placeholders import doubtful_labels, doubtful_placeholders, without_placeholders
from addnorm.data.tabular.target import keep_labelled
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.levels import Tree, parents_of, with_usual_spacing
from addnorm.tasks.base.task import Head, ScoredPrediction
from addnorm.tasks.metrics import Metrics, classification_metrics, deciles, per_class_metrics

if TYPE_CHECKING:
    from torch import Tensor

MAX_CLASSES = 2000
_MAX_PROBE_COLUMNS = 20
RARE_SHARE = 0.1  # If the classes other than the commonest have at most this share, accuracy says little.
_ENOUGH_RARE_ROWS = 20
_GOOD_RANKING, _FEWEST_FOR_DECILES = 0.7, 20


def _label_type(table: Table, target: str, classes: list[str]) -> str:
    """Return the name of the labels' data type, so that predictions can be given in the same type."""
    dtype, names = table.raw(target).dtype, pl.Series(classes)
    is_whole = names.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(names).all()
    if is_whole and (dtype.is_integer() or not table.typed):
        return "integer"
    if dtype.is_float() and names.cast(pl.Float64, strict=False).drop_nulls().n_unique() == len(names):
        return "float"
    return "boolean" if dtype == pl.Boolean and names.is_in(["false", "true"]).all() else "string"


class Level(NamedTuple):
    """Some rows' predictions, as classes or as their parents."""

    chosen: Rows
    confidences: Floats
    truth: Rows | None


@dataclass(frozen=True, kw_only=True)
class Classify(ClassTask):
    """Classification, with a single logit for two classes and a softmax for more."""

    name = "classify"
    headline = "accuracy"
    target_type = "category"
    constant_name = "majority"
    other_metrics = ("macro_f1", "roc_auc", "pr_auc", "log_loss", "cost")

    label_type: str = "string"
    costs: list[float] | None = None  # The cost of missing each class. The prediction is then the cheapest class.
    threshold: float | None = None  # Predict the positive class from this probability on. It overrides `costs`.
    tunes_threshold: bool = False
    parents: list[str] | None = None  # Each class's parent, if the classes have two levels.

    def labelled(self, table: Table, settings: Settings) -> Table:
        table.require_reconciled(self.target)
        table = with_written_spellings(table, self.target) if settings.check_cells else table.as_written()
        has_list_classes = any(name.startswith("[") for name in self.classes)  # From a release that kept the brackets.
        if settings.detect_layout and not has_list_classes:
            table = with_single_labels(table, self.target)
        name, known = self.target, [*self.classes, *(settings.classes or [])]
        table = without_placeholders(table, name, self.placeholders(table, name, settings, self.classes))
        found = doubtful_labels(table, name, given_or(settings.missing_labels, self.missing_labels), known)
        table = without_placeholders(table, name, found if known else doubtful_placeholders(table, name, found))
        if settings.check_cells:
            spaced = with_usual_spacing(table.strings(name), self.classes)
            table = (
                table
                if spaced.equals(table.strings(name))
                else table.with_column(table.find(name, "to use as the target"), spaced)
            )
        return keep_labelled(table, table.strings(name).is_not_null().to_numpy(), name)

    def strata(self, table: Table) -> NDArray[np.int64]:
        target = self.target
        keys = category_keys(table.strings(target))
        count = keys.n_unique()
        if count == 1:
            raise DataError(
                message("classes-only-one", source=table.source, column=target, name=table.strings(target)[0])
            )
        if count > MAX_CLASSES or (count > 0.5 * len(table) and count > 20) or count == len(table):
            raise DataError(
                message(
                    "classes-too-many",
                    source=table.source,
                    column=target,
                    classes=count,
                    rows=len(table),
                    limit=MAX_CLASSES,
                )
            )
        return keys.rank("dense").cast(pl.Int64).to_numpy()

    def fitted(self, table: Table, train_rows: Rows, settings: Settings) -> Self:
        labels, where = table.strings(self.target), table.in_column(self.target)
        counts = dict(labels.replace_strict(usual_spellings(labels, where)).value_counts().iter_rows())
        classes = sorted(counts, key=natural_order)
        if singletons := [name for name in classes if counts[name] == 1]:
            notify(message("class-in-one-row", where=where, classes=listing(singletons, 5)))
        return self.with_classes(table, classes)

    def with_classes(self, table: Table, classes: list[str]) -> Self:
        parents = parents_of(classes) if self.detect_layout else None
        return replace(self, classes=classes, label_type=_label_type(table, self.target, classes), parents=parents)

    @property
    def tree(self) -> Tree | None:
        return Tree.of(self.parents) if self.parents else None

    def indicators(self, truth: NDArray[np.int64]) -> Floats:
        return 1.0 * (truth[:, None] == np.arange(len(self.classes)))

    def has_unknown(self, truth: NDArray[np.int64]) -> Array:
        return truth < 0

    def margins(self, predictions: Floats) -> Floats:
        return np.diff(np.sort(predictions, axis=1)[:, -2:], axis=1)[:, 0]

    def configured(self, truth: NDArray[np.int64], settings: Settings) -> Self:
        """Choose the main metric. The positive one of two classes is the costlier, or else the rarer."""
        counts, is_binary = np.bincount(truth, minlength=len(self.classes)), len(self.classes) == 2
        costs = self.by_class(settings.cost, "--cost") if settings.cost else None
        if settings.metric in ("roc_auc", "pr_auc") and not is_binary:
            raise ConfigError(message("flag-metric-needs-two-classes", metric=settings.metric))
        if settings.metric == "cost" and costs is None:
            raise ConfigError(message("flag-metric-needs-cost"))
        metric = super().configured(truth, replace(settings, cost=None)).metric
        if metric is None and (costs is not None or settings.class_weight):
            metric = "macro_f1" if costs is None else "cost"  # Both give up accuracy on purpose.
        elif metric is None and len(truth) and counts.max() >= (1 - RARE_SHARE) * len(truth):
            metric = "pr_auc" if is_binary else "macro_f1"
        stakes = -counts if costs is None or np.ptp(costs) == 0 else costs
        return replace(
            self,
            metric=metric,
            costs=None if costs is None else costs.tolist(),
            positive=int(stakes[1] >= stakes[0]) if is_binary else None,
            tunes_threshold=is_binary and settings.metric == "macro_f1" and not (settings.cost or settings.threshold),
        )._with_decision(settings)

    def by_class(self, values: Mapping[str, float], flag: str) -> Floats:
        """Return the value of each class, which is 1 for a class that `values` does not name."""
        found = np.ones(len(self.classes))
        found[[self.class_index(name, flag) for name in values]] = list(values.values())
        return found

    def class_weights(self, truth: NDArray[np.int64], wanted: str | dict[str, float]) -> Floats:
        counts = np.bincount(truth, minlength=len(self.classes))
        usual = counts.sum() / np.count_nonzero(counts)  # For a class that only the validation rows have.
        weights = np.where(counts, usual / counts.clip(1), 1.0)  # `balanced` equalises the classes.
        if isinstance(wanted, dict):
            weights = self.by_class(wanted, "--class-weight")
        notify(message("class-weights"))
        return weights * counts.sum() / (weights * counts).sum()

    def note_rare_rows(self, train: Table, valid: Table) -> None:
        with collect(muted=True):
            counts, held = np.bincount(self.encode(train)), self.encode(valid)
        rare = int((held != counts.argmax()).sum())
        if counts.max() >= (1 - RARE_SHARE) * counts.sum() and rare < _ENOUGH_RARE_ROWS:
            notify(message("valid-few-rare-rows", count=rare, name=self.classes[counts.argmax()]))

    def inherited_settings(self, earlier: Self, settings: Settings) -> Settings:
        if (category_indices(pl.Series(earlier.classes), self.classes) < 0).any() or settings.positive or settings.cost:
            return settings
        has_costs = earlier.costs and not settings.class_weight
        costs = dict(zip(earlier.classes, earlier.costs or [], strict=True)) if has_costs else None
        is_chosen = earlier.positive is not None and (len(self.classes) == 2 or len(earlier.classes) > 2)
        positive = earlier.classes[earlier.positive or 0] if is_chosen else None
        threshold = settings.threshold or (earlier.threshold if is_chosen and settings.metric != "macro_f1" else None)
        return replace(settings, positive=positive, cost=costs, threshold=threshold)

    def _with_decision(self, settings: Settings) -> Self:
        positive = 1 if self.positive is None and len(self.classes) == 2 else self.positive
        task = replace(self, positive=positive, threshold=settings.threshold or self.threshold)
        if settings.positive is not None:
            task = replace(task, positive=self.class_index(settings.positive, "--positive"))
            if task.positive != positive and settings.threshold is None:  # A saved threshold is another class's.
                task = replace(
                    task, threshold=1 - self.threshold if self.threshold and self.head.outputs == 1 else None
                )
        elif settings.threshold or settings.top:
            name = self.classes[task.positive_for("--threshold" if settings.threshold else "--top")]
            notify(message("positive-class", name=name))
        return task

    def adapted(self, table: Table, settings: Settings) -> Self:
        return self._with_decision(settings)

    def decide(self, predictions: Floats) -> NDArray[np.int64]:
        """Return each row's predicted class: by the threshold, or else the cheapest, or else the likeliest."""
        if self.costs is not None:
            stakes = predictions * self.costs
        else:
            stakes = tree.within_sure_parents(predictions) if (tree := self.tree) else predictions
        if self.threshold is None or self.positive is None:
            return stakes.argmax(axis=1)
        others = np.where(np.arange(len(self.classes)) == self.positive, -1, stakes).argmax(axis=1)
        return np.where(predictions[:, self.positive] >= self.threshold, self.positive, others)

    def levels(self, predictions: Floats, truth: Rows | None = None) -> list[Level]:
        """Return the predicted classes, and then any parents of those."""
        chosen, rows = self.decide(predictions), np.arange(len(predictions))
        levels = [Level(chosen, predictions[rows, chosen], truth)]
        if tree := self.tree:
            parents, true = tree.of_classes(chosen), None if truth is None else tree.of_classes(truth)
            levels.append(Level(parents, tree.probabilities(predictions)[rows, parents], true))
        return levels

    def tuned(self, predictions: Floats, truth: NDArray[np.int64]) -> Self:
        """With `--metric macro_f1` and two classes, return a copy with the threshold that maximises that metric."""
        if not (self.tunes_threshold and self.positive is not None):
            return self
        grid = np.array(sorted(np.arange(2, 100, 2) / 100, key=lambda value: abs(value - 0.5)))  # Ties favour 0.5.
        chosen, true = predictions[:, self.positive] >= grid[:, None], truth == self.positive
        each = [
            2 * (a & b).sum(axis=1) / (a.sum(axis=1) + b.sum()).clip(1) for a, b in ((chosen, true), (~chosen, ~true))
        ]
        return replace(self, threshold=float(grid[np.sum(each, axis=0).argmax()]))

    def constant_outputs(self, truth: NDArray[np.int64], weights: Floats) -> Floats:
        logs = np.log(np.bincount(truth, weights, len(self.classes)).clip(0.5))  # A split by time can miss a class.
        return logs[1:] - logs[0] if self.head.outputs == 1 else logs - logs.mean()

    @property
    def head(self) -> Head:
        return Head(1 if len(self.classes) == 2 else len(self.classes))

    @property
    def labels(self) -> pl.Series:
        names = pl.Series(self.classes)
        if self.label_type == "boolean":
            return names == "true"
        return names.cast({"integer": pl.Int64, "float": pl.Float64, "string": pl.String}[self.label_type])

    def class_counts(self, table: Table) -> dict[str, int]:
        return dict(
            zip(self.classes, np.bincount(self.encode(table), minlength=len(self.classes)).tolist(), strict=True)
        )

    def describe(self) -> Message:
        classes = message("predicts-classes", count=len(self.classes), classes=listing(self.classes))
        return message("predicts-levels", classes=classes, count=len(tree.names)) if (tree := self.tree) else classes

    def encode(self, table: Table) -> NDArray[np.int64]:
        """Return each row's index in `classes`, or -1 for an unknown class."""
        labels = table.strings(self.target)
        truth = category_indices(labels, self.classes, table.in_column(self.target)).to_numpy()
        if (truth < 0).any():
            where, new = table.in_column(self.target), listing(labels.filter(truth < 0).unique().sort(), 5)
            if (truth < 0).all():
                known = listing(self.classes)
                raise DataError(message("classes-all-unknown", where=where, new=new, known=known))
            notify(message("class-unseen", where=where, classes=new, count=(truth < 0).sum()))
        return truth

    def initial_bias(self, truth: NDArray[np.int64]) -> Floats:
        return self.constant_outputs(truth, np.ones(len(truth)))

    def losses(self, outputs: Tensor, truth: NDArray[np.int64]) -> Tensor:
        import torch
        import torch.nn.functional as F

        classes = torch.as_tensor(truth, device=outputs.device)
        if self.head.outputs == 1:
            return F.binary_cross_entropy_with_logits(outputs[:, 0], classes.to(outputs.dtype), reduction="none")
        return F.cross_entropy(outputs, classes, reduction="none")

    def row_losses(self, predictions: Floats, truth: NDArray[np.int64]) -> Floats:
        return -np.log(predictions[np.arange(len(truth)), truth].clip(1e-15)) * (truth >= 0)

    def calibration_losses(self, predictions: Floats, truth: NDArray[np.int64]) -> Floats:
        """Return the Brier score for more than two classes, where log loss leaves the top class overconfident."""
        if len(self.classes) == 2:
            return self.row_losses(predictions, truth)
        right = predictions[np.arange(len(truth)), truth]
        return (np.square(predictions).sum(axis=1) - 2 * right + 1) * (truth >= 0)

    def expected_error(self, predictions: Floats, deciding: Floats) -> Floats:
        return 1 - predictions[np.arange(len(predictions)), deciding.argmax(axis=1)]

    def activate(self, outputs: Floats) -> Floats:
        logits = np.column_stack([np.zeros(len(outputs)), outputs]) if self.head.outputs == 1 else outputs
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def decode(self, predictions: Floats) -> list[pl.Series]:
        classes, *others = self.levels(predictions)
        added = [self.labels.gather(classes.chosen).alias("prediction"), pl.Series("confidence", classes.confidences)]
        if tree := self.tree:
            added.append(pl.Series("prediction_parent", tree.names).gather(others[0].chosen))
            added.append(pl.Series("confidence_parent", others[0].confidences))
        return added + [
            pl.Series(f"probability_{name}", p) for name, p in zip(self.classes, predictions.T, strict=True)
        ]

    def score(self, predictions: Floats, truth: NDArray[np.int64]) -> Metrics:
        chosen = self.decide(predictions)
        scores = classification_metrics(predictions, truth, chosen, 1 if self.positive is None else self.positive)
        if tree := self.tree:
            true, ours = tree.of_classes(truth), tree.of_classes(chosen)
            above = classification_metrics(tree.probabilities(predictions), true, ours, 1)
            scores |= {f"parent_{name}": above[name] for name in ("accuracy", "macro_f1")}
        return scores | (
            {"cost": float((np.append(self.costs, 1)[truth] * (chosen != truth)).mean())} if self.costs else {}
        )

    def as_numbers(self, truth: NDArray[np.int64]) -> Floats:
        return 1.0 * (truth[:, None] == np.argsort(-np.bincount(truth), kind="stable")[:_MAX_PROBE_COLUMNS])

    def row_errors(self, predictions: Floats, truth: NDArray[np.int64]) -> Floats:
        return (self.decide(predictions) != truth).astype(np.float64)

    def scored_predictions(self, predictions: Floats, truth: NDArray[np.int64]) -> list[ScoredPrediction]:
        names, chosen = self.classes, self.decide(predictions).tolist()
        rows = enumerate(zip(truth.tolist(), chosen, predictions[np.arange(len(chosen)), chosen].tolist(), strict=True))
        return [
            ScoredPrediction(n, names[true] if true >= 0 else None, names[ours], p, true == ours)
            for n, (true, ours, p) in rows
        ]

    def details(self, predictions: Floats, truth: NDArray[np.int64]) -> dict[str, Any]:
        chosen, positive = self.decide(predictions), self.positive
        if len(np.unique(chosen)) == 1 and len(np.unique(truth)) > 1:
            auc = self.score(predictions, truth).get("roc_auc", 0.5)
            id = "class-only-ranked" if auc >= _GOOD_RANKING else "class-always-predicted"
            notify(message(id, name=self.classes[chosen[0]], auc=auc))
        found: dict[str, Any] = {
            "classes": dict(zip(self.classes, per_class_metrics(chosen, truth, len(self.classes)), strict=True))
        }
        if tree := self.tree:
            each = per_class_metrics(tree.of_classes(chosen), tree.of_classes(truth), len(tree.names))
            found["parents"] = dict(zip(tree.names, each, strict=True))
        if positive is not None and len(truth) >= _FEWEST_FOR_DECILES and (truth == positive).any():
            found |= {
                "positive": self.classes[positive],
                "deciles": deciles(predictions[:, positive], truth == positive),
            }
        return found

    def judging(self, other: Classify, name: str) -> Classify:
        if self.classes == other.classes:
            return _DecidedByOther(**{one.name: getattr(self, one.name) for one in fields(self)}, other=other)
        if self.metric in ("cost", "pr_auc", "roc_auc"):
            raise ModelError(message("classes-differ-in-other-model", name=name, metric=self.metric))
        return replace(other, target=self.target)


@dataclass(frozen=True, kw_only=True)
class _DecidedByOther(Classify):
    """Scores another model's own decisions with this task's costs and its positive class."""

    other: Classify

    def decide(self, predictions: Floats) -> Rows:
        return self.other.decide(predictions)
