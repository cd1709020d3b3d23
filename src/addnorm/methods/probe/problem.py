"""Texts with few labels for each class, or none: their classes, their unlabelled rows and their folds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.config import FEW_LABELS, Settings
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.libraries import special
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify, omitting
from addnorm.data.io.categories import category_indices, natural_order
from addnorm.data.io.table import Rows, Table, plain_name
from addnorm.data.tabular.columns import note_unused, type_columns
from addnorm.data.tabular.duplicates import count_duplicates, row_hashes
from addnorm.data.tabular.schema import IGNORED, Column, describe_columns, used_columns
from addnorm.data.tabular.split import group_numbers, linked_groups, stratified_folds
from addnorm.data.tabular.totals import without_footer
from addnorm.data.text.checksums import distinct_rows, text_checksums
from addnorm.data.text.ngram_features import text_columns, text_lengths
from addnorm.data.text.text_tables import read_unlabelled
from addnorm.methods.blending import Targets
from addnorm.methods.neural.spec import RowPreprocessor
from addnorm.methods.probe.spec import DEFAULT_BASES
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.problem.base import hash_cells
from addnorm.tasks.problem.columns import without_leaks
from addnorm.tasks.problem.labelled import LabelledProblem, check_rows, configured, describe_rows, language_of
from addnorm.tasks.problem.source import Source
from addnorm.tasks.problem.splitting import cross_validation_split, grouped, with_saved_groups

_MOST_ROWS_ASKED = 10_000  # The limit with few_labels=true. The fit's time grows with the cube of the rows.
_UNLABELLED_ROWS, _UNLABELLED_TOKENS, _USUAL_SECONDS = 1000, 50_000, 200  # The default sample, and the time it suits.
_CHARACTERS_PER_TOKEN = {"Chinese": 1, "English": 4, "other": 3}
_NOT_NAMES = {"yes", "no", "true", "false", "是", "否"}  # These answer a question that the model is not told.


_FOLDS, _MANY_ROWS, _FOLDS_OF_MANY = 10, 500, 5
_FEWEST_TO_SCORE = 4


class FoundRows(NamedTuple):
    task: ClassTask  # With its columns found, and its classes not yet.
    labelled: Table
    whole: Table


def find_rows(source: Source, task: ClassTask) -> FoundRows:
    table, settings = without_footer(source.rows, source.settings), source.settings
    if settings.classes and not any(table.strings(name).count() for name in task.schema.targets):
        empty = table.head(0).with_values(task.target, [])
        return FoundRows(task, empty, table)
    with omitting("rows-unlabelled"):  # Those rows are used here.
        labelled = task.labelled(table, settings)
    return FoundRows(task, labelled, table)


def found_task(source: Source, task: type[ClassTask]) -> ClassTask:
    return replace(task.find(source.rows, source.settings), detect_layout=source.settings.detect_layout)


def with_classes(rows: FoundRows, settings: Settings) -> ClassTask:
    """Return the task with the classes of the labels, and those that only --classes lists."""
    task, table = rows.task, rows.labelled
    if not settings.classes:
        task.strata(table)  # Refuses a target that cannot be learnt.
    known = task.fitted(table, np.arange(len(table)), settings).classes if len(table) else []
    listed = pl.Series(list(settings.classes or []), dtype=pl.String)
    new = listed.filter(category_indices(listed, known) < 0).to_list() if known else listed.to_list()
    if known and len(new) == len(listed) > 0:
        raise ConfigError(
            message(
                "setting-classes-not-labels",
                classes=listing(new),
                target=task.target,
                labels=listing(known),
                label=known[0],
            )
        )
    for code, name in (settings.classes or {}).items():
        if name != code and name not in listed and plain_name(name) in map(plain_name, known):
            raise DataError(
                message("setting-class-name-as-label", where=table.in_column(task.target), name=name, code=code)
            )
    if known and new:
        notify(message("classes-without-labels", classes=listing(new)))
    return task.with_classes(table if known else replace(table, typed=False), sorted(known + new, key=natural_order))


def _class_names(task: ClassTask, settings: Settings) -> list[str] | None:
    """Return a word for each class, or None unless all have one."""
    given = settings.classes or {}
    places = category_indices(pl.Series(task.classes), list(given)) if given else [-1] * len(task.classes)
    names = [list(given.values())[at] if at >= 0 else name for name, at in zip(task.classes, places, strict=True)]
    names = [name.replace("_", " ").strip() for name in names]
    is_word = re.compile(r"[\u3040-\u9fff]|[^\W\d_]{2}")
    is_numbered = len({re.sub(r"\d+|\b\w$", "", name) for name in names}) == 1  # Such as class 1 and class 2.
    are_words = all(is_word.search(name) and plain_name(name) not in _NOT_NAMES for name in names)
    return names if are_words and not is_numbered else None


def _text_only(rows: FoundRows, settings: Settings) -> dict[str, Column]:
    """Type the columns by all the rows, labelled or not, and ignore those that are not text."""
    table = rows.whole.with_values(rows.task.target, [None] * len(rows.whole), without=rows.task.schema.targets)
    columns = type_columns(table, rows.task.target, settings)
    if not text_columns(used_columns(columns)):  # Short texts look like categories or ids, unless a base is asked for.
        columns = type_columns(
            table, rows.task.target, replace(settings, base=settings.base or DEFAULT_BASES["other"][0])
        )
    note_unused(columns)
    if not text_columns(inputs := used_columns(columns)):
        raise DataError(message("setting-few-labels-without-text", source=table.source))
    if others := [name for name, kind in inputs.items() if kind != "text"]:
        notify(message("few-labels-text-only", columns=listing(others)))
    return columns | dict.fromkeys(others, Column(IGNORED, message("column-too-few-labels")))


def _sample_unlabelled(rows: FoundRows, columns: list[str], language: str, settings: Settings) -> tuple[Table, int]:
    """Return a sample of the distinct texts that have no label, and the number of all such texts."""
    tables = [rows.whole, *([read_unlabelled(settings, columns)] if settings.unlabelled else [])]
    frame = pl.DataFrame({name: pl.concat([table.strings(name) for table in tables]) for name in columns})
    pool = Table(message("source-unlabelled"), frame, np.arange(1, len(frame) + 1))
    order = distinct_rows(text_checksums(pool, columns), text_checksums(rows.labelled, columns))
    count = settings.unlabelled_rows
    if count is None:
        tokens = text_lengths(pool.take(order[:_UNLABELLED_ROWS]), columns) / _CHARACTERS_PER_TOKEN[language]
        allowed = _UNLABELLED_TOKENS * min(1.0, (settings.time or np.inf) / _USUAL_SECONDS)
        count = max(2, int(np.searchsorted(np.cumsum(tokens.clip(max=256)), allowed)))
    return pool.take(order[: min(count, _MOST_ROWS_ASKED)]), len(order)


@dataclass(frozen=True, kw_only=True)
class FewLabelProblem(LabelledProblem):
    """The labelled rows, if any, and a sample of the unlabelled ones. With no --valid file, `valid` is `train`."""

    settings_read = (
        *("target", "task", "ignore", "types", "day_first", "metric", "cost", *FEW_LABELS),
        *("split", "split_by_group", "split_by_time", "folds"),
    )

    task: ClassTask
    unlabelled: Table

    @classmethod
    def of(cls, source: Source, task: Any, reason: str) -> Self:
        settings, rows = source.settings, find_rows(source, found_task(source, task))
        if len(rows.labelled) > _MOST_ROWS_ASKED:
            raise ConfigError(message("setting-few-labels-too-many", most=_MOST_ROWS_ASKED))
        fitted = with_classes(rows, settings)
        columns, leaks = without_leaks(rows.labelled, fitted.target, _text_only(rows, settings))
        fitted = configured(fitted, fitted.encode(rows.labelled), source)
        inputs, names = used_columns(columns), _class_names(fitted, settings)
        if not (names or len(rows.labelled)):
            raise ConfigError(message("setting-classes-need-names"))
        if names is None:
            notify(message("classes-are-codes", example=",".join(f"{code}=..." for code in fitted.classes[:2])))
        language = str(language_of(rows.whole, texts := list(inputs)))
        unlabelled, total = _sample_unlabelled(rows, texts, language, settings)
        if len(rows.labelled) + len(unlabelled) < 2:
            raise DataError(message("text-fewer-than-two", source=rows.whole.source))

        if len(labelled := rows.labelled):
            labelled = grouped(labelled, columns, fitted, settings).table
            checks = {**check_rows(fitted, labelled, inputs), "leaks": leaks}
        else:
            notify(message("no-labels", target=fitted.target))
            checks = {"balance": None, "duplicates": count_duplicates(row_hashes(rows.whole, texts)), "leaks": []}
        split = cross_validation_split(source, fitted, labelled, texts)
        facts = describe_rows(fitted, reason, columns, split) | checks
        facts["columns"] |= describe_columns(rows.whole.without(set(rows.whole.columns) - set(columns)), columns)
        few = {"labelled": len(labelled), "unlabelled": len(unlabelled), "unlabelled_total": total, "names": names}
        facts |= {"few_labels": few, "rows": len(labelled) or len(rows.whole), "language": language}
        return cls.of_rows(source, fitted, split.train, split.valid, columns=inputs, facts=facts, unlabelled=unlabelled)

    @classmethod
    def restore(cls, source: Source, task: Any, plan: Mapping[str, Any]) -> Self:
        rows, columns, facts = find_rows(source, task), plan["inputs"]["columns"], plan["facts"]
        unlabelled, _ = _sample_unlabelled(rows, list(columns), facts["language"], source.settings)
        split = cross_validation_split(source, task, with_saved_groups(rows.labelled, plan["split"]), list(columns))
        return cls.of_rows(source, task, split.train, split.valid, columns=columns, facts=facts, unlabelled=unlabelled)

    def fingerprint(self) -> str:
        return super().fingerprint() + hash_cells([self.unlabelled], list(self.columns))

    @property
    def names(self) -> list[str] | None:
        """A word for each class, or None if the classes are codes."""
        return self.facts["few_labels"]["names"]

    @cached_property
    def marks(self) -> Floats:
        """A 0 or a 1 for each labelled row and each class."""
        return self.task.indicators(self.train.truth)

    @property
    def lacks_a_class(self) -> bool:
        """Whether some class is known by its name alone. The labels then say nothing about its share or its texts."""
        return not self.marks.any(axis=0).all()

    @property
    def targets(self) -> Targets:
        return Targets(self.task, self.train.truth, np.ones(len(self.train.rows)))

    @property
    def prior(self) -> Floats:
        """The logits of the class shares. With too few labels to tell them, all classes are equally likely."""
        if self.scoring_folds is None or self.lacks_a_class:
            return np.full(self.task.head.outputs, special.logit(1 / max(2, len(self.task.classes))))
        return self.task.initial_bias(self.train.truth)

    def encoded_unlabelled(self, inputs: RowPreprocessor) -> Any:
        with collect(muted=len(self.train.rows) > 0):  # The labelled rows give the notices.
            return self.once(type(inputs).encode, inputs, self.unlabelled)

    @cached_property
    def scoring_folds(self) -> Rows | None:
        """Each labelled row's fold, or None if the rows are too few to score. Equal texts share a fold."""
        table, group = self.train.whole, self.settings.split_by_group
        groups = text_checksums(table, list(self.columns))
        if len(np.unique(groups)) < _FEWEST_TO_SCORE:
            return None
        if group:
            groups = linked_groups(groups, group_numbers(table, group))
            if len(np.unique(groups)) == 1:
                raise DataError(message("setting-labels-in-one-group", where=table.in_column(group)))
        elif table.groups is not None:
            linked = linked_groups(groups, table.groups)
            groups = linked if np.bincount(linked).max() <= len(table) / 2 else table.groups
        rarest = (self.marks / self.marks.sum(axis=0).clip(1)).argmax(axis=1)
        return stratified_folds(
            rarest, groups, _FOLDS if len(table) < _MANY_ROWS else _FOLDS_OF_MANY, self.settings.seed
        )
