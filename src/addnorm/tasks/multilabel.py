"""Multi-label classification: a sigmoid for each label, with thresholds tuned on the validation set."""

# N rows, L labels

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from addnorm.core.activations import sigmoid
from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings, given_or
from addnorm.core.errors import DataError, listing
from addnorm.core.libraries import special
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.categories import category_indices, natural_order, usual_spellings
from addnorm.data.io.table import Rows, Table, match_name
from addnorm.data.tabular.label_cells import find_separators, joins_labels, read_marks, split_labels
from addnorm.data.tabular.placeholders import doubtful_labels, missing_labels, without_placeholders
from addnorm.data.tabular.target import find_target, holds_amounts, keep_labelled, named_column, require_target
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.labelled import Schema
from addnorm.tasks.base.optional import OptionalTarget
from addnorm.tasks.base.task import Head, ScoredPrediction
from addnorm.tasks.classify import MAX_CLASSES
from addnorm.tasks.metrics import Counts, Metrics, f1_of, f1_row_errors, per_kind_metrics, set_metrics

if TYPE_CHECKING:
    from torch import Tensor

_FEWEST_FOR_OWN_THRESHOLD = 10  # Validation rows that a label needs. Rarer labels share one threshold.
_THRESHOLD_GRID = np.array(sorted(np.arange(5, 100, 5) / 100, key=lambda value: abs(value - 0.5)))  # Ties favour 0.5.
_SAMPLE_ROWS, _MAX_PROBE_COLUMNS = 20_000, 20


def _several_targets(table: Table, settings: Settings) -> list[str]:
    parts = [] if named_column(table, settings.target) else settings.target_parts
    if not any(match_name(part, table.columns) for part in parts):
        return []
    return list(dict.fromkeys(table.find(part, "to use as a target") for part in parts))


def _are_numbered_labels(table: Table, target: str, settings: Settings) -> bool:
    """Return whether cells such as 1,14 list labels rather than spell a number. Raise if they may do either."""
    cells = table.strings(target).drop_nulls()
    if settings.task or not (settings.detect_layout and cells.str.contains(r"^\d{1,3}(,\d{1,3})*$").all()):
        return False
    if not joins_labels(cells.to_list(), ","):
        return False
    if cells.str.contains(r",\d{1,2},").any():
        return True
    if table.read_as.get("separator") == ";":  # Excel writes that where the comma is the decimal mark.
        return False
    examples = listing(cells.filter(cells.str.contains(",")).unique().sort(), 3)
    raise DataError(message("labels-or-numbers", where=table.in_column(target), cells=examples))


def _only_labels(table: Table, target: str, settings: Settings) -> Table:
    """Empty the cells such as #N/A and N/A, whose characters would otherwise be taken for separators."""
    setting = settings.missing_labels
    return table.emptied(target, missing_labels(table, target, setting) | doubtful_labels(table, target, setting))


def _lists_labels(cells: list[Any]) -> bool:
    """Return whether one file's cells are lists of labels, and some list has several."""
    lists = [cell for cell in cells if cell is not None]
    are_labels = all(isinstance(cell, list) and all(isinstance(x, str | int) for x in cell) for cell in lists)
    return are_labels and any(len(cell) > 1 for cell in lists)


def _counts(chosen_NL: Array, true_NL: Array, axis: int) -> Counts:
    """Count true positives, predicted labels and true labels: per label (axis 0) or per row (axis 1)."""
    return np.stack([part.sum(axis=axis) for part in (chosen_NL & true_NL, chosen_NL, true_NL)], axis=-1)


@dataclass(frozen=True, kw_only=True)
class Multilabel(ClassTask, OptionalTarget):
    """Multi-label classification. The truth is (N, L + 1): a 0 or 1 per label, then the count of unknown labels."""

    name = "multilabel"
    headline = "f1"
    target_type = "labels"
    constant_name = "commonest"
    none_of = "labels"
    validation_note = "thresholds"
    other_metrics = ("macro_f1", "exact_match", "log_loss")

    columns: list[str] = field(default_factory=list)  # One column per label; empty if a single column lists them.
    separators: str = ""
    thresholds: list[float] = field(default_factory=list)

    @classmethod
    def recognise(cls, table: Table, settings: Settings) -> Message | None:
        if columns := _several_targets(table, settings):
            return message("reason-target-columns", count=len(columns))
        with collect(muted=True):
            target = named_column(table, settings.target) if settings.target else find_target(table, None)
            sample = table.take(np.arange(0, len(table), 1 + len(table) // _SAMPLE_ROWS))
            if target is None:
                return None
            is_number = holds_amounts(sample := _only_labels(sample, target, settings), target)[0]
        if is_number:
            return message("reason-several-labels") if _are_numbered_labels(sample, target, settings) else None
        separators = find_separators(sample, target, settings)
        rows = [tuple(row) for row in split_labels(sample, target, settings) if row]
        are_lists = any(_lists_labels(file.values(target)) for _, file in sample.only([target]).by_file())
        are_combined = len({len(row) for row in rows}) > 1 and len({x for row in rows for x in row}) < len(set(rows))
        alone, parents = ({row[0] for row in rows if (len(row) > 1) == has_more} for has_more in (False, True))
        later = {label for row in rows for label in row[1:]}
        # Paths are like food/fruit. A name such as `other` may be a child, and also a class of its own.
        are_paths = parents.isdisjoint(later) and len(alone & later) <= (len(later) // 3 if separators == "/" else 0)
        is_doccano = separators == "#" and any(alone.intersection(row) for row in rows if len(row) > 1)
        if rows and max(map(len, rows)) > 1 and (are_lists or is_doccano or (are_combined and not are_paths)):
            return message("reason-several-labels")
        return None

    @classmethod
    def find(cls, table: Table, settings: Settings) -> Self:
        if columns := _several_targets(table, settings):
            return cls(target=str(settings.target), columns=columns).remembering(table, settings)
        target = require_target(table, settings.target)
        separators = find_separators(_only_labels(table, target, settings), target, settings)
        return cls(target=target, separators=separators).remembering(table, settings)

    @property
    def schema(self) -> Schema:
        return Schema(self.columns or [self.target])

    def adapted(self, table: Table, settings: Settings) -> Self:
        """Apply `--threshold`, `--positive`, and a `--target` of either form: a column of lists, or 0/1 columns."""
        positive = None if settings.positive is None else self.class_index(settings.positive, "--positive")
        thresholds = [
            settings.threshold if settings.threshold and positive in (None, place) else saved
            for place, saved in enumerate(self.thresholds)
        ]
        columns = _several_targets(table, settings) if settings.target else self.columns
        return replace(self, columns=columns, positive=positive, thresholds=thresholds)

    def labelled(self, table: Table, settings: Settings) -> Table:
        names = [table.find(name, "to use as the target") for name in self.schema.targets]
        unknown, setting = np.zeros(len(table), bool), given_or(settings.missing_labels, self.missing_labels)
        for name in names:  # N/A or a dash says no more than an empty cell does.
            unknown |= (found := self.placeholders(table, name, settings, self.classes))
            table = without_placeholders(table, name, found)
            table = table.emptied(name, doubtful_labels(table, name, setting, self.classes))
        if self.columns:
            rows, has_gap, is_blank = read_marks(table, self.columns, settings)
            unknown, is_empty_list, target = unknown | has_gap, np.zeros(len(table), bool), self.target
        else:
            rows, target = self._listed(table, names[0], settings), names[0]
            is_blank = table.strings(target).is_null().to_numpy()
            is_empty_list = (table.strings(target) == "[]").fill_null(False).to_numpy()
        for some, _ in table.only(names).by_file() if table.files is not None else []:
            unknown[some] |= is_blank[some].all()  # Among several files, one with no label has not been labelled yet.
        has_labels = np.array(list(map(bool, rows))) & ~unknown
        unknown |= self.unlabelled_rows(
            table, settings, is_blank & ~unknown, is_empty_list, has_labels, np.zeros(len(table), bool)
        )
        return keep_labelled(table.with_values(target, rows, without=self.columns), ~unknown, target)

    def _listed(self, table: Table, name: str, settings: Settings) -> list[list[str]]:
        """Return each cell's labels, sorted and in their usual spelling."""
        trained = (self.classes, self.separators) if self.is_trained else (settings.classes or (), "")
        rows, where = split_labels(table, name, settings, *trained), table.in_column(name)
        spelling = usual_spellings(pl.Series([label for row in rows for label in row], dtype=pl.String), where)
        return [sorted({spelling[label] for label in row}) for row in rows]

    def strata(self, table: Table) -> Rows:
        """Return each row's rarest label, as its stratum."""
        rows = table.values(self.target)
        counts = Counter(label for row in rows for label in row)
        if len({tuple(row) for row in rows}) == 1 or len(counts) > min(MAX_CLASSES, max(20, counts.total() / 2)):
            raise DataError(
                message(
                    "labels-unlearnable",
                    source=table.source,
                    column=self.target,
                    count=len(counts),
                    rows=len(rows),
                    limit=MAX_CLASSES,
                )
            )
        ranks = {label: rank for rank, (label, _) in enumerate(counts.most_common(), 1)}
        return np.array([max((ranks[label] for label in row), default=0) for row in rows])

    def fitted(self, table: Table, train_rows: Rows, settings: Settings) -> Self:
        counts = Counter(label for row in table.values(self.target) for label in row)
        classes = self.columns or sorted(counts, key=natural_order)
        if all(len(row) < 2 for row in table.values(self.target)):
            notify(message("labels-all-single", source=table.source))
        if rare := [name for name in classes if counts[name] < 2]:
            notify(message("labels-rare", source=table.source, labels=listing(rare, 5)))
        return self.with_classes(table, classes).with_empty_rows_of(table.values(self.target))

    def with_classes(self, table: Table, classes: list[str]) -> Self:
        return replace(self, classes=classes, thresholds=[0.5] * len(classes))

    def indicators(self, truth: Array) -> Floats:
        return (truth[:, :-1] > 0).astype(np.float64)

    def has_unknown(self, truth: Array) -> Array:
        return truth[:, -1] > 0

    def margins(self, predictions: Floats) -> Floats:
        return np.abs(predictions - self.thresholds).min(axis=1)

    def tuned(self, predictions: Floats, truth: Array) -> Self:
        """Return a copy with the thresholds that maximise F1."""
        true_NL = truth[:, :-1] > 0
        counts = np.stack([_counts(predictions >= threshold, true_NL, axis=0) for threshold in _THRESHOLD_GRID])
        shared, own = (_THRESHOLD_GRID[f1_of(part).argmax(axis=0)] for part in (counts.sum(axis=1), counts))
        return replace(
            self, thresholds=np.where(true_NL.sum(axis=0) >= _FEWEST_FOR_OWN_THRESHOLD, own, shared).tolist()
        )

    @property
    def head(self) -> Head:
        return Head(len(self.classes))

    def describe(self) -> Message:
        id = "predicts-separated-labels" if self.separators else "predicts-labels"
        return message(id, count=len(self.classes), mark=self.separators[:1], labels=listing(self.classes))

    def class_counts(self, table: Table) -> dict[str, int]:
        return dict(zip(self.classes, self.encode(table)[:, :-1].sum(axis=0).tolist(), strict=True))

    def encode(self, table: Table) -> Array:
        rows = table.values(self.target)
        labels = pl.Series([label for row in rows for label in row], dtype=pl.String)
        places = category_indices(labels, self.classes).to_numpy()
        if (places < 0).any():
            where, new = table.in_column(self.target), listing(labels.filter(places < 0).unique().sort(), 5)
            if (places < 0).all():
                known = listing(self.classes)
                raise DataError(message("labels-all-unknown", where=where, new=new, known=known))
            notify(message("labels-unseen", where=where, labels=new))
        truth = np.zeros((len(rows), len(self.classes) + 1), np.int16)
        np.add.at(truth, (np.repeat(np.arange(len(rows)), list(map(len, rows))), places), 1)
        return truth

    def initial_bias(self, truth: Array) -> Floats:
        return special.logit((truth[:, :-1].sum(axis=0) + 0.5) / (len(truth) + 1))

    def losses(self, outputs: Tensor, truth: Array) -> Tensor:
        import torch.nn.functional as F

        marks = outputs.new_tensor(truth[:, :-1])
        return F.binary_cross_entropy_with_logits(outputs, marks, reduction="none").mean(dim=1)

    def row_losses(self, predictions: Floats, truth: Array) -> Floats:
        return -np.log(np.where(truth[:, :-1] > 0, predictions, 1 - predictions).clip(1e-15)).sum(axis=1)

    def expected_error(self, predictions: Floats, deciding: Floats) -> Floats:
        """Return each row's expected number of wrong labels, weighted so that the tuned thresholds minimise it."""
        thresholds = np.array(self.thresholds)
        costs = np.where(deciding >= thresholds, thresholds * (1 - predictions), (1 - thresholds) * predictions)
        return 2 * costs.sum(axis=1)

    def uncertainty(self, outputs: Floats) -> Floats:
        return 1 - sigmoid(np.abs(outputs)).prod(axis=1)  # The thresholds play no part, as they are tuned later.

    def activate(self, outputs: Floats) -> Floats:
        return sigmoid(outputs)

    def as_numbers(self, truth: Array) -> Floats:
        return truth[:, np.argsort(-truth[:, :-1].std(axis=0), kind="stable")[:_MAX_PROBE_COLUMNS]].astype(np.float64)

    def decode(self, predictions: Floats) -> list[pl.Series]:
        chosen = [[self.classes[place] for place in np.flatnonzero(row)] for row in predictions >= self.thresholds]
        return [
            pl.Series("prediction", chosen, pl.List(pl.String)),
            *(pl.Series(f"probability_{name}", p) for name, p in zip(self.classes, predictions.T, strict=True)),
        ]

    def _row_counts(self, predictions: Floats, truth: Array) -> Counts:
        return _counts(predictions >= self.thresholds, truth[:, :-1] > 0, axis=1) + np.outer(truth[:, -1], [0, 0, 1])

    def score(self, predictions: Floats, truth: Array) -> Metrics:
        true_NL, rows = truth[:, :-1] > 0, self._row_counts(predictions, truth)
        counts = np.vstack([_counts(predictions >= self.thresholds, true_NL, axis=0), [0, 0, truth[:, -1].sum()]])
        return {
            **set_metrics(counts),
            "exact_match": float((np.ptp(rows, axis=1) == 0).mean()),
            "log_loss": float(self.row_losses(predictions, truth).mean()) / len(self.classes),
        }

    def row_errors(self, predictions: Floats, truth: Array) -> Floats:
        return f1_row_errors(self._row_counts(predictions, truth))

    def scored_predictions(self, predictions: Floats, truth: Array) -> list[ScoredPrediction]:
        """Return one entry per row, whose confidence is the probability that all of the row's labels are right."""
        chosen_NL = predictions >= self.thresholds
        probs = np.where(chosen_NL, predictions, 1 - predictions).prod(axis=1).tolist()
        given = [None if row[-1] else " | ".join(compress(self.classes, row)) for row in truth]
        rows = enumerate(zip(given, (" | ".join(compress(self.classes, row)) for row in chosen_NL), probs, strict=True))
        return [ScoredPrediction(row, true, ours, prob, true == ours) for row, (true, ours, prob) in rows]

    def details(self, predictions: Floats, truth: Array) -> dict[str, Any]:
        scores = per_kind_metrics(_counts(predictions >= self.thresholds, truth[:, :-1] > 0, axis=0), "rows")
        rows = zip(self.classes, scores, self.thresholds, strict=True)
        return {"classes": {name: {**score, "threshold": threshold} for name, score, threshold in rows}}
