"""Decide what an empty target means where a row can have no labels, entities or answer: none, or not labelled yet."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.libraries import sparse
from addnorm.core.messages import lookup, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.formats import doccano, suggested
from addnorm.data.io.table import Table
from addnorm.data.tabular.columns import type_columns
from addnorm.data.tabular.schema import used_columns
from addnorm.data.text.ngram_features import NgramFeatures, table_features, text_columns

Mask = NDArray[np.bool_]

NONE, UNLABELLED = "none", "unlabelled"
_BY_CHANCE = 1e-4  # A run of empty rows that is less likely than this was left by an annotator.
_FEW_ROWS, _FEW_SHARE = 2, 0.05
_PROBE_ROWS, _PROBE_CHARACTERS, _FOLDS = 500, 300, 5  # The rows are those of each kind: empty, and labelled.
_TREES, _LEAF_ROWS = 60, 3
_ALIKE_AUC, _DIFFERENT_AUC = 0.62, 0.75  # In between, the empty rows are often of both kinds.
_CLEAREST, _MIXED_SHARE = 0.25, 0.15  # The labelled rows that look most so; the empty rows that may be just like them.


class Likeness(Enum):
    """How the inputs of the empty rows compare with those of the labelled rows."""

    ALIKE = auto()  # As for rows that nobody has reached.
    DIFFERENT = auto()  # As for rows that have no label.
    MIXED = auto()  # Some are different, and many are alike.
    UNCLEAR = auto()


def _long_runs(is_empty: Mask) -> Mask:
    """Mark the runs of empty rows that are far too long for the share of empty rows elsewhere in the file."""
    found, count = np.zeros(len(is_empty), bool), is_empty.sum()
    for start, end in np.flatnonzero(np.diff(is_empty, prepend=False, append=False)).reshape(-1, 2):
        length, places = end - start, 1 if start == 0 or end == len(is_empty) else len(is_empty)
        share = (count - length + 1) / (len(is_empty) - length + 2)
        is_large = length == count or length >= _FEW_SHARE * len(is_empty)  # Rows of one document come in short runs.
        found[start:end] = is_large and places * share**length < _BY_CHANCE
    return found


def _scores(sample: Table, columns: dict[str, str], is_empty: Mask) -> list[NDArray[np.float64]]:
    """Return how empty each row looks to models that have not seen it: a linear one, and a forest without the texts."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    texts, scores = text_columns(columns), []
    parts = [NgramFeatures.fit(sample, texts, as_pair=False).encode(sample)] if texts else []
    if others := {name: kind for name, kind in columns.items() if name not in texts}:
        parts.append(sparse.csr_array(cells := table_features(sample, others)))
        forest = RandomForestClassifier(_TREES, min_samples_leaf=_LEAF_ROWS, oob_score=True, random_state=0)
        scores.append(forest.fit(cells, is_empty).oob_decision_function_[:, 1])
    linear = LogisticRegression(solver="liblinear", class_weight="balanced", random_state=0)
    features = sparse.csr_matrix(sparse.hstack(parts).astype(np.float64))
    return [*scores, cross_val_predict(linear, features, is_empty, cv=_FOLDS, method="decision_function")]


def _judged(scores: list[NDArray[np.float64]], is_empty: Mask) -> Likeness:
    """Judge by the model that best tells the empty rows from the labelled."""
    from sklearn.metrics import roc_auc_score

    aucs = [roc_auc_score(is_empty, one) for one in scores]
    auc, best = max(aucs), scores[np.argmax(aucs)]
    empty, labelled = best[is_empty], best[~is_empty]
    error = np.sqrt((len(best) + 1) / (12 * len(empty) * len(labelled)))  # That of an AUC of 0.5.
    if auc < max(_DIFFERENT_AUC, 0.5 + 2.5 * error):
        return Likeness.ALIKE if auc + error < _ALIKE_AUC else Likeness.UNCLEAR
    # A row that was skipped is as likely as a labelled row to be among the clearest. A row with no label hardly is.
    among_clearest = np.sum(empty <= np.quantile(labelled, _CLEAREST))
    expected = _MIXED_SHARE * _CLEAREST * len(empty)
    return Likeness.MIXED if among_clearest > expected + np.sqrt(expected) + 1 else Likeness.DIFFERENT


def _likeness(table: Table, empty: Mask, labelled: Mask, settings: Settings) -> Likeness:
    rng = np.random.default_rng(0)
    sides = [rng.permutation(np.flatnonzero(mask))[:_PROBE_ROWS] for mask in (empty, labelled)]
    if min(map(len, sides)) < _FOLDS:
        return Likeness.UNCLEAR
    sample, truth = table.take(np.concatenate(sides)), np.repeat([True, False], list(map(len, sides)))
    with collect(muted=True):
        columns = used_columns(type_columns(sample, None, Settings(base=settings.base)))
        for name, kind in list(columns.items()):  # A status, a remark or a time can show how far the annotator got.
            cells = sample.strings(name)
            is_status = cells.filter(~truth).n_unique() == 1 or np.mean(cells.is_null().to_numpy() == truth) > 0.9
            if is_status or kind == "date":
                del columns[name]
            elif kind == "text":
                sample = sample.with_column(name, cells.str.head(_PROBE_CHARACTERS))
        found = _judged(_scores(sample, columns, truth), truth) if columns else Likeness.UNCLEAR
    # N-grams misjudge so many of a few hundred texts that rows with no label would also seem mixed.
    return Likeness.DIFFERENT if found is Likeness.MIXED and text_columns(columns) else found


@dataclass(frozen=True)
class EmptyRows:
    """The rows whose target is empty, in a table or in one of its files."""

    table: Table  # Its columns of inputs.
    is_blank: Mask  # The cell is empty.
    is_empty_list: Mask  # The cell is `[]`.
    is_labelled: Mask
    are_lists: Mask  # Only `[]` can mean none in the row's file.
    inputs_tell: bool = True  # Whether the inputs can show that a row has none. A question without an answer does not.

    def _by_file(self) -> list[tuple[NDArray[np.int64], Self]]:
        masks = ("is_blank", "is_empty_list", "is_labelled", "are_lists")
        return [
            (rows, replace(self, table=part, **{name: getattr(self, name)[rows] for name in masks}))
            for rows, part in self.table.by_file()
        ]

    def _stated(self) -> Mask | None:
        """Return the unlabelled rows if the file itself says which they are."""
        table = self.table
        if table.read_as.get("format", doccano.FORMAT) != doccano.FORMAT:  # Such as CoNLL, SQuAD or Label Studio.
            submitted = [place for place, annotation in table.annotations.items() if annotation.is_submitted]
            return self.is_blank & ~np.isin(table.places, submitted)
        return self.is_blank if self.is_blank.any() and (self.are_lists.all() or self.is_empty_list.any()) else None

    def _inferred(self, settings: Settings, usual: str | None, marked_elsewhere: Mask) -> Mask | None:
        """Return the unlabelled rows, judged by where the empty rows stand and what they hold. None if unclear."""
        empty, is_doccano = self.is_blank | self.is_empty_list, self.table.read_as.get("format") == doccano.FORMAT
        is_deliberate = self.is_empty_list.any() and not is_doccano  # doccano writes `[]` for every new text.

        def likeness(rows: Mask) -> Likeness:
            return _likeness(self.table, rows, self.is_labelled, settings) if self.inputs_tell else Likeness.UNCLEAR

        runs = _long_runs(empty) if self.is_labelled.any() else empty
        # The rows that have none may have been sorted to the end, or given a file of their own.
        are_sorted = not is_doccano and likeness(runs) in (Likeness.DIFFERENT, Likeness.MIXED)
        if (is_deliberate and not self.is_labelled.any()) or are_sorted:
            return None if usual is None else empty & (usual == UNLABELLED)
        if not (scattered := empty & ~runs).any() or marked_elsewhere[scattered].mean() > 0.5:
            return empty
        match likeness(scattered):
            case Likeness.DIFFERENT:
                return runs
            case Likeness.ALIKE if not is_deliberate:
                return empty
            case Likeness.ALIKE if usual is None:
                return None
        if is_deliberate or usual == NONE:
            return runs
        are_few = scattered.sum() <= max(_FEW_ROWS, _FEW_SHARE * (~runs).sum())
        return empty if usual or are_few else None

    def unlabelled(self, target: str, none_of: str, settings: Settings, chosen: str | None, usual: str | None) -> Mask:
        """Mark the empty rows that are not labelled yet. Raise if neither the file nor the user says which they are.

        `chosen` is the user's setting in training. `usual` is what such rows meant there, if this is a later file.
        `none_of` is the key of the message that completes "a row has no ...".
        """
        found, files = np.zeros(len(self.table), bool), self._by_file()
        marked = {item for _, one in files for item in one._items(one.is_labelled)} - {None}
        for rows, file in files:
            empty, where = file.is_blank | file.is_empty_list, file.table.in_column(target)
            if not empty.any():
                continue
            stated, meaning = file._stated(), settings.empty_labels or chosen
            if stated is not None and not settings.empty_labels:
                found[rows] = stated
            elif meaning == UNLABELLED:
                found[rows] = empty
            elif meaning == NONE:
                found[rows] = stated if stated is not None and file.are_lists.all() else False
            else:
                elsewhere = np.array([item in marked for item in file._items(np.ones(len(rows), bool))])
                # A pre-marked text has been read by a model at least, so its `[]` is not that of a new text.
                likely = NONE if suggested.is_premarked(file.table) else usual
                if (inferred := file._inferred(settings, likely, elsewhere)) is None:
                    place, what = file.table.place(int(empty.argmax())), lookup("empty-of", none_of)
                    raise DataError(message("empty-unclear", where=where, count=empty.sum(), place=place, what=what))
                found[rows] = inferred
                if inferred.any():
                    notify(message("empty-as-unlabelled", where=where, count=inferred.sum()))
                if count := (empty & ~inferred).sum():
                    notify(message("empty-as-none", where=where, count=count))
        return found

    def _items(self, rows: Mask) -> list[object]:
        """Return what identifies each of these rows' texts among all annotators' files, or None."""
        found = map(self.table.annotations.get, self.table.places[rows].tolist())
        return [annotation and annotation.item for annotation in found]
