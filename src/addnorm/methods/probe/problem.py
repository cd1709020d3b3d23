"""The profile of texts with few labels for each class, or none, which get a linear probe in place of fine-tuning."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from addnorm.core.config import FEW_LABELS, NEW_BERT, PLAIN_MLP, Settings
from addnorm.core.errors import ConfigError, DataError, ModelError, listing
from addnorm.core.files import user_path
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify, omitting
from addnorm.data.io.categories import category_indices, natural_order
from addnorm.data.io.lines import is_lines, read_line_table
from addnorm.data.io.read import read_table
from addnorm.data.io.table import Subset, Table, match_name, plain_name
from addnorm.data.tabular.columns import note_unused, type_columns
from addnorm.data.tabular.duplicates import count_duplicates, row_hashes
from addnorm.data.tabular.schema import IGNORED, Column, describe_columns, used_columns
from addnorm.data.tabular.totals import without_footer
from addnorm.data.text.checksums import distinct_rows, text_checksums
from addnorm.data.text.language import detect_language
from addnorm.data.text.ngram_features import text_lengths
from addnorm.data.text.text_tables import text_column
from addnorm.methods.neural.examples import FewLabelDataset
from addnorm.methods.neural.tokens import text_columns
from addnorm.methods.probe.spec import DEFAULT_BASES, ProbeSpec
from addnorm.pipeline.plan import Plan
from addnorm.pipeline.source import Source
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.task import Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.problem.columns import choose_columns, without_leaks
from addnorm.tasks.problem.earlier import EarlierModel, with_earlier_decisions
from addnorm.tasks.problem.labelled import LabelledProfile, check_rows, encode_dataset
from addnorm.tasks.problem.splitting import Split, grouped, read_valid, rows_not_in, with_saved_groups

# A probe is used up to this many labelled rows for each class, or far fewer if other columns would be left out.
_MOST_PER_CLASS, _MOST_BESIDE_COLUMNS, _MOST_ROWS = 100, 20, 3000
_ROWS_TO_FINE_TUNE = 1000  # With fewer rows, fine-tuning trails a probe on sentiment and topics, even for two classes.
_MOST_ROWS_ASKED = 10_000  # The limit with few_labels=true. The fit's time grows with the cube of the rows.
_UNLABELLED_ROWS, _UNLABELLED_TOKENS, _USUAL_SECONDS = 1000, 50_000, 200  # The default sample, and the time it suits.
_CHARACTERS_PER_TOKEN = {"Chinese": 1, "English": 4, "other": 3}
_FINE_TUNING = (  # Each of these settings asks for the training loop.
    *("quality", "epochs", "steps", "lr", "head_lr", "batch_size", "accumulate", "layers", "freeze", "dropout"),
    *("weight_decay", "warmup", "patience", "validate_every", "valid_rows", "valid_share", "pretrained"),
    *("split_by_time", "class_weight", "weight", "folds", *NEW_BERT, *PLAIN_MLP),
)
_NOT_NAMES = {"yes", "no", "true", "false", "是", "否"}  # These answer a question that the model is not told.


class _Rows(NamedTuple):
    task: ClassTask  # With its columns found, and its classes not yet.
    labelled: Table
    whole: Table


def _find_rows(source: Source, task: ClassTask) -> _Rows:
    assert source.table is not None
    table, settings = without_footer(source.table, source.settings), source.settings
    if settings.classes and not any(table.strings(name).count() for name in task.schema.targets):
        empty = table.head(0).with_values(task.target, [])
        return _Rows(task, empty, table)
    with omitting("rows-unlabelled"):  # Those rows are used here.
        labelled = task.labelled(table, settings)
    return _Rows(task, labelled, table)


def _has_head(settings: Settings) -> bool:
    """Return whether --base is a model that `fit` fine-tuned, whose head a probe would throw away."""
    earlier = EarlierModel.open(settings)
    return earlier is not None and not isinstance(earlier.spec, ProbeSpec)


def _found_task(source: Source, task: type[ClassTask]) -> ClassTask:
    assert source.table is not None
    return replace(task.find(source.table, source.settings), detect_layout=source.settings.detect_layout)


def _with_classes(rows: _Rows, settings: Settings) -> ClassTask:
    """Return the task with the classes of the labels, and those that only --classes lists."""
    task, table = rows.task, rows.labelled
    if not settings.classes:
        task.strata(table)  # Refuses a target that cannot be learnt.
    known = task.fitted(table, np.arange(len(table)), settings).classes if len(table) else []
    listed = pl.Series(list(settings.classes or []), dtype=pl.String)
    new = listed.filter(category_indices(listed, known) < 0).to_list() if known else listed.to_list()
    if known and len(new) == len(listed) > 0:
        raise ConfigError(
            f"--classes lists {listing(new)}, but the labels of {task.target!r} are {listing(known)}. "
            f"To name those, write --classes {known[0]}=NAME,... If they are not the labels, give --target a new name."
        )
    for code, name in (settings.classes or {}).items():
        if name != code and name not in listed and plain_name(name) in map(plain_name, known):
            raise DataError(
                f"{table.in_column(task.target)}: some rows have the label {name!r}, which --classes gives as the name "
                f"of {code!r}. Write {code} in those cells."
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


def _text_only(rows: _Rows, settings: Settings) -> dict[str, Column]:
    """Type the columns by all the rows, labelled or not, and ignore those that are not text."""
    table = rows.whole.with_values(rows.task.target, [None] * len(rows.whole), without=rows.task.schema.targets)
    columns = type_columns(table, rows.task.target, settings)
    if not text_columns(used_columns(columns)):  # Short texts look like categories or ids, unless a base is asked for.
        columns = type_columns(
            table, rows.task.target, replace(settings, base=settings.base or DEFAULT_BASES["other"][0])
        )
    note_unused(columns)
    if not text_columns(inputs := used_columns(columns)):
        raise DataError(f"{table.source} has no column of text, which few labels need. Name one with --type COL=text.")
    if others := [name for name, kind in inputs.items() if kind != "text"]:
        notify(message("few-labels-text-only", columns=listing(others)))
    return columns | dict.fromkeys(others, Column(IGNORED, message("column-too-few-labels")))


def _read_unlabelled(settings: Settings, columns: list[str]) -> Table:
    path = user_path(str(settings.unlabelled))
    if len(columns) == 1 and is_lines(path, columns[0], settings):
        return read_line_table(path, columns[0], settings)
    table = read_table(path, replace(settings, sheet=None, header_row=None), columns)
    if len(columns) == 1 and match_name(columns[0], table.columns) is None:
        return table.aliased(columns[0], text_column(table, None))
    table.require(columns)
    return table


def _sample_unlabelled(rows: _Rows, columns: list[str], language: str, settings: Settings) -> tuple[Table, int]:
    """Return a sample of the distinct texts that have no label, and the number of all such texts."""
    tables = [rows.whole, *([_read_unlabelled(settings, columns)] if settings.unlabelled else [])]
    frame = pl.DataFrame({name: pl.concat([table.strings(name) for table in tables]) for name in columns})
    pool = Table(message("source-unlabelled"), frame, np.arange(1, len(frame) + 1))
    order = distinct_rows(text_checksums(pool, columns), text_checksums(rows.labelled, columns))
    count = settings.unlabelled_rows
    if count is None:
        tokens = text_lengths(pool.take(order[:_UNLABELLED_ROWS]), columns) / _CHARACTERS_PER_TOKEN[language]
        allowed = _UNLABELLED_TOKENS * min(1.0, (settings.time or np.inf) / _USUAL_SECONDS)
        count = max(2, int(np.searchsorted(np.cumsum(tokens.clip(max=256)), allowed)))
    return pool.take(order[: min(count, _MOST_ROWS_ASKED)]), len(order)


def _language(table: Table, columns: list[str]) -> str:
    return detect_language(pl.concat([table.strings(name) for name in columns]))


def _dataset(task: ClassTask, spec: ProbeSpec, train: Subset, valid: Subset, unlabelled: Table) -> FewLabelDataset:
    dataset = encode_dataset(task, spec, train, valid, None, None)
    with collect(muted=len(train.rows) > 0):
        encoded = spec.preprocessor.encode(unlabelled)
    return FewLabelDataset(**vars(dataset), unlabelled=unlabelled, unlabelled_encoded=encoded)


def _split(source: Source, task: ClassTask, labelled: Table, columns: list[str]) -> Split:
    train = Subset(labelled, np.arange(len(labelled)))
    if source.valid is None:
        return Split(train, train, message("split-cross-validation"))
    task.encode(other := read_valid(source, task, columns))  # Reports any label that the model will lack.
    rows, is_seen = rows_not_in(labelled, other, dict.fromkeys(columns, "text"))
    return Split(train, Subset(other, rows), message("split-given"), on_training_rows=is_seen)


@dataclass(frozen=True, kw_only=True)
class FewLabelProfile(LabelledProfile):
    task: ClassTask
    names: list[str] | None
    whole: Table
    unlabelled: Table
    unlabelled_total: int

    @staticmethod
    def suits(source: Source, task: type[Task]) -> bool:
        """Return whether the settings ask for a probe, or leave the choice open and the labels are few."""
        settings = source.settings
        if not issubclass(task, ClassTask):
            if settings.few_labels or settings.classes:
                raise ConfigError(f"--classes and few_labels suit classes, not the task {task.name}. Leave them out.")
            return False
        is_open = not settings.given_among(_FINE_TUNING) and not _has_head(settings)
        if settings.few_labels is not None or not (is_open or settings.classes):
            return bool(settings.few_labels)
        with collect(muted=True):
            found = _found_task(source, task)
            assert source.table is not None
            if min(source.table.strings(name).count() for name in found.schema.targets) > _MOST_ROWS:
                return False
            rows = _find_rows(source, found)
            if (count := len(rows.labelled)) < 4:
                return settings.classes is not None
            if not is_open or count > _MOST_ROWS:
                return False
            classes = len((fitted := _with_classes(rows, settings)).classes)
            if count > max(_ROWS_TO_FINE_TUNE, _MOST_PER_CLASS * classes):
                return False
            inputs = list(used_columns(type_columns(rows.labelled, found.target, settings)).values())
            if count > _MOST_PER_CLASS * classes:  # Fine-tuning can keep to a time budget, and suits several labels.
                return inputs == ["text"] and task is Classify and settings.time is None
            kinds = set(inputs)
            if kinds == {"text"} or count > _MOST_BESIDE_COLUMNS * classes:
                return kinds == {"text"}
            if settings.given_among(FEW_LABELS):
                return True
            return (
                "text" in kinds
                and "text" in used_columns(choose_columns(rows.labelled, fitted, settings).columns).values()
            )

    @classmethod
    def of(cls, source: Source, task: Any, reason: str, *_: Any) -> Self:
        settings, rows = source.settings, _find_rows(source, _found_task(source, task))
        if len(rows.labelled) > _MOST_ROWS_ASKED:
            raise ConfigError(f"few_labels takes at most {_MOST_ROWS_ASKED:,} labelled rows. Leave it out.")
        fitted = _with_classes(rows, settings)
        columns, leaks = without_leaks(rows.labelled, fitted.target, _text_only(rows, settings))
        fitted = fitted.configured(fitted.encode(rows.labelled), with_earlier_decisions(fitted, settings))
        texts, names = list(used_columns(columns)), _class_names(fitted, settings)
        if not (names or len(rows.labelled)):
            raise ConfigError(
                "With no labels, each class needs a name that says what its texts are about. Write, for example, "
                "--classes 0=negative,1=positive."
            )
        if names is None:
            notify(message("classes-are-codes", example=",".join(f"{code}=..." for code in fitted.classes[:2])))
        language = _language(rows.whole, texts)
        unlabelled, total = _sample_unlabelled(rows, texts, language, settings)
        if len(rows.labelled) + len(unlabelled) < 2:
            raise DataError(
                f"{rows.whole.source} gives fewer than two different texts. Give more, or raise unlabelled_rows."
            )
        labelled = grouped(rows.labelled, columns, fitted, settings).table if len(rows.labelled) else rows.labelled
        checks: dict[str, Any] = {
            "balance": None,
            "duplicates": count_duplicates(row_hashes(rows.whole, texts)),
            "leaks": [],
        }
        if len(rows.labelled):
            checks = {**check_rows(labelled, columns, fitted), "leaks": leaks}
        else:
            notify(message("no-labels", target=fitted.target))
        if unused := settings.given_among(_FINE_TUNING):
            notify(message("unused-settings-probe", settings=listing(unused)))
        return cls(
            source=source,
            task=fitted,
            task_reason=reason,
            columns=columns,
            split=_split(source, fitted, labelled, texts),
            class_weights=None,
            checks=checks,
            quality="best",
            language=language,
            base=settings.base or DEFAULT_BASES[language][0],
            names=names,
            whole=rows.whole,
            unlabelled=unlabelled,
            unlabelled_total=total,
        )

    def facts(self) -> dict[str, Any]:
        facts, labelled = super().facts(), len(self.train.rows)
        counts = {"labelled": labelled, "unlabelled": len(self.unlabelled), "unlabelled_total": self.unlabelled_total}
        facts |= {"few_labels": {**counts, "names": self.names}, "rows": labelled or len(self.whole)}
        network = message("network-probe", encoders=" + ".join(self._base_names))
        inputs = describe_columns(self.whole.without(set(self.whole.columns) - set(self.columns)), self.columns)
        return facts | {"network": network, "columns": facts["columns"] | inputs}

    @property
    def _base_names(self) -> tuple[str, ...]:
        return (self.settings.base,) if self.settings.base else DEFAULT_BASES[str(self.language)]

    def _encoder(self, name: str) -> ProbeSpec:
        base = self.source.open_base(name)
        with self.source.clock.paused():
            base.fetch_weights()
        sample = self.unlabelled if len(self.unlabelled) > len(self.train.rows) else self.train.whole
        own = Settings(max_length=self.settings.max_length, truncate=self.settings.truncate)
        return ProbeSpec.of(sample, used_columns(self.columns), own, base, self.language == "Chinese")

    def prepare(self) -> tuple[ProbeSpec, FewLabelDataset]:
        encoders, failures = [], {}
        for name in self._base_names:
            try:
                encoders.append(self._encoder(name))
            except ModelError as error:  # Someone offline may have only one of the two.
                failures[name] = error
        if not encoders:
            raise failures[self._base_names[-1]]
        for name, cause in failures.items():
            notify(message("probe-base-missing", name=name, error=str(cause)))
        spec = encoders[0].with_second(encoders[1]) if encoders[1:] else encoders[0]
        spec = replace(spec, names=self.names)
        return spec, _dataset(self.task, spec, self.train, self.valid, self.unlabelled)

    @classmethod
    def restore(cls, plan: Plan, source: Source) -> FewLabelDataset:
        task, spec, columns = plan.task, plan.spec, list(plan.spec.preprocessor.columns)
        assert isinstance(task, ClassTask) and isinstance(spec, ProbeSpec)
        rows = _find_rows(source, task)
        unlabelled, _ = _sample_unlabelled(rows, columns, _language(rows.whole, columns), source.settings)
        return _dataset(
            task, spec, *_split(source, task, with_saved_groups(rows.labelled, plan.split), columns)[:2], unlabelled
        )
