"""The profile of a labelled table: its task, its columns, its split and its checks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.config import (
    FEW_LABELS,
    NEW_BERT,
    PLAIN_MLP,
    PRETRAINING,
    TABLE_NETWORK,
    TEXT_NETWORK,
    TRANSLATING,
    Settings,
)
from addnorm.core.errors import ConfigError, DataError, listing, plural
from addnorm.core.messages import Message, joined, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.categories import category_keys
from addnorm.data.io.table import Subset, Table
from addnorm.data.tabular.duplicates import count_duplicates, row_hashes
from addnorm.data.tabular.holdout import hold_out
from addnorm.data.tabular.schema import Column, describe_columns, used_columns
from addnorm.data.tabular.target import named_column
from addnorm.data.tabular.totals import without_footer
from addnorm.data.tabular.weights import row_weights, without_zero_weights
from addnorm.data.text.language import detect_language
from addnorm.methods.finetune.windows import TaggerSpec
from addnorm.methods.mixed.spec import MixedSpec
from addnorm.methods.mlp.ensemble import EnsembleSpec, Target
from addnorm.methods.mlp.plain import MlpSpec
from addnorm.methods.neural.examples import Examples, LabelledDataset
from addnorm.methods.neural.spec import RowSpec
from addnorm.methods.neural.text import TextSpec, default_base
from addnorm.methods.neural.tokens import text_columns
from addnorm.pipeline.plan import Plan
from addnorm.pipeline.source import Source
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.span import SpanTask, tokenizer_for_spans, with_window_targets
from addnorm.tasks.classify import class_weights
from addnorm.tasks.problem.base import DataProfile, saved_subset
from addnorm.tasks.problem.columns import Chosen, choose_columns, without_leaks
from addnorm.tasks.problem.earlier import EarlierModel, with_earlier_decisions, with_new_rows
from addnorm.tasks.problem.splitting import (
    Split,
    choose_split,
    grouped,
    read_valid,
    warn_of_few_rare_rows,
    with_saved_groups,
)
from addnorm.tasks.regress import Regress

_MIN_ROWS = 4


@dataclass(frozen=True, kw_only=True)
class LabelledProfile(DataProfile):
    task: LabelledTask
    task_reason: str
    columns: dict[str, Column]
    split: Split
    class_weights: Floats | None
    checks: dict[str, Any]
    quality: str
    language: str | None  # None if no column is text.
    base: str | None  # The base model's name. None if no column is text, or if BERT is trained from scratch.
    earlier: EarlierModel | None = None  # The model whose head, or whole network, goes on training.

    hold_out = staticmethod(hold_out)

    @classmethod
    def of(
        cls,
        source: Source,
        task: type[LabelledTask],
        reason: str,
        quality: str | None = None,
        choose_columns: Callable[[Table, Any, Settings], Chosen] = choose_columns,
    ) -> Self:
        """Profile a labelled table. `quality`, if given, replaces the device's default but not the user's setting."""
        assert source.table is not None
        table, settings = without_footer(source.table, source.settings), source.settings
        found = replace(task.find(table, settings), detect_layout=settings.detect_layout)
        table = without_zero_weights(found.labelled(table, settings), settings.weight)
        _check_trainable(table, found, settings)
        found.strata(table)  # Refuses a target that cannot be learnt.
        with collect(muted=True):  # Choosing columns needs a fitted task; it is refitted after the split.
            draft = found.fitted(table, np.arange(len(table)), settings)
        (columns, leaks), earlier = _columns_and_earlier_model(source, table, draft, choose_columns)
        split = choose_split(
            source, grouped(table, columns, draft, settings), draft, used_columns(columns), earlier, cls.hold_out
        )
        train, table = split.train, split.train.whole
        fitted = found.fitted(table, train.rows, settings)
        fitted = (earlier and earlier.continued(fitted, table)) or fitted
        fitted = fitted.configured(fitted.encode(table)[train.rows], with_earlier_decisions(fitted, settings))
        if earlier:
            earlier.note_changes(fitted)
        if earlier and isinstance(earlier.spec, TextSpec) and settings.layers is None:  # The head reads the top layer.
            source = replace(source, settings=(settings := replace(settings, layers=earlier.spec.config.layers)))
        checks, weights = {**check_rows(table, columns, fitted), "leaks": leaks}, None
        warn_of_few_rare_rows(split, fitted, settings)
        if settings.class_weight:
            weights = class_weights(fitted, fitted.encode(table)[train.rows], settings.class_weight)

        quality, language, base = settings.quality or quality or settings.quality_on(source.on_cpu), None, None
        if texts := text_columns(used_columns(columns)):
            language = detect_language(pl.concat([table.strings(name) for name in texts]))
            usual = default_base(language, full_size=quality == "best", cased=task.needs_case)
            base = None if settings.size or settings.width else settings.base or usual
        profile = cls(
            source=source,
            task=fitted,
            task_reason=reason,
            columns=columns,
            split=split,
            class_weights=weights,
            checks=checks,
            quality=quality,
            language=language,
            base=base,
            earlier=earlier,
        )
        given = settings.given_among(profile.unused_settings)
        if language and (for_probe := [name for name in given if name in FEW_LABELS]):
            notify(message("unused-settings-fine-tuning", settings=listing(for_probe)))
            given = [name for name in given if name not in for_probe]
        if given:
            notify(message("unused-settings-text" if language else "unused-settings-table", settings=listing(given)))
        return profile

    @property
    def train(self) -> Subset:
        return self.split.train

    @property
    def valid(self) -> Subset:
        return self.split.valid

    @property
    def unused_settings(self) -> list[str]:
        """The settings that have no effect on this model."""
        of_some_tasks = (*PRETRAINING, *TRANSLATING, "span_ends", "tag_names", "threshold", "positive")
        others = [name for name in of_some_tasks if name not in self.task.settings]
        others += FEW_LABELS[self.settings.few_labels is False :]
        others += ["truncate"] * self.task.names_its_inputs
        if not (self.language and isinstance(self.task, RowTask)):  # For such a model, `ngrams=false` already holds.
            others += ["ngrams", "ngram_rows"] if self.settings.ngrams else ["ngram_rows"]
        if self.language is None:
            is_plain = self.settings.given_among(PLAIN_MLP)
            others += ["quality", "select_columns"] if is_plain else ["quality"] * (self.settings.quality == "fast")
            return [*others, *TEXT_NETWORK[self.earlier is not None :]]
        if self.base:
            return [*others, *TABLE_NETWORK, *NEW_BERT]
        return [*others, "pretrained", "quality", *(name for name in TABLE_NETWORK if name != "activation")]

    @property
    def _table_columns(self) -> dict[str, str]:
        return {name: kind for name, kind in used_columns(self.columns).items() if kind != "text"}

    def facts(self) -> dict[str, Any]:
        table, task = self.train.whole, self.task
        target = Column(task.target_type, message("column-target", description=task.describe()))
        networks = ["BERT"] * bool(self.language) + ["MLP"] * bool(self._table_columns)
        return {
            "task": task.name,
            "task_reason": self.task_reason,
            "target": task.target,
            "rows": len(table),
            "read_as": dict(table.read_as),
            "columns": describe_columns(table, {**self.columns, task.target: target}),
            "split": {"train": len(self.train.rows), "valid": len(self.valid.rows)},
            "held_out": self.split.how,
            **{name: True for name in ("by_time", "on_training_rows") if getattr(self.split, name)},
            **self.checks,
            "network": joined("join-names", map(Message, networks)),
            "language": self.language,
            "base": self.base,
            **({"continues": self.earlier.name} if self.earlier else {}),
        }

    def preview(self) -> dict[str, Any]:
        if self._table_columns:  # Encoded only for the notices on missing or unreadable cells and rare categories.
            self._table_spec(self.settings).preprocessor.encode(self.train.whole)
        return self.facts()

    def _table_spec(self, settings: Settings) -> MlpSpec | EnsembleSpec:
        train = self.train.whole if self.split.by_time else self.train.table
        if self.earlier and isinstance(
            spec := self.earlier.untrained_spec(settings, self.task), MlpSpec | EnsembleSpec
        ):
            spec = with_new_rows(spec, train) if isinstance(spec, EnsembleSpec) else spec
        elif settings.given_among(PLAIN_MLP):
            spec = MlpSpec.fit(self.train.table, self._table_columns, settings)
        else:
            spec = self.ensemble_spec(settings, train)
        return spec.for_later_rows() if self.split.by_time and isinstance(spec, EnsembleSpec) else spec

    @property
    def _target(self) -> Target:
        task = self.task
        assert isinstance(task, RowTask)
        classes = len(task.label_names or [])

        def values(table: Table) -> Floats:
            truth = task.encode(table)
            return task.as_numbers(truth)[:, 0] if classes or truth.ndim > 1 else truth.astype(np.float64)

        return Target(classes, values, lambda table: task.as_numbers(task.encode(table)))

    def ensemble_spec(self, settings: Settings, train: Table) -> EnsembleSpec:
        task = self.task
        spec = EnsembleSpec.fit(train, self._table_columns, self._target, settings)
        if isinstance(task, Regress) and not self.language:  # BERT's correction would undo the limits.
            with collect(muted=True):
                return spec.for_amounts(task.encode(train), task.centre, task.scale)
        return spec

    def _text_spec(self) -> TextSpec:
        settings = self.settings
        task, train, base = self.task, self.train.table, self.source.open_base(self.base) if self.base else None
        if base and settings.pretrained is not False:
            with self.source.clock.paused():
                base.fetch_weights()
        if base and isinstance(task, SpanTask):
            documents = train.texts(list(task.schema.inputs)[-1])
            base = replace(base, tokenizer=tokenizer_for_spans(base.tokenizer, documents, task.encode(train)))
        kind = TaggerSpec if isinstance(task, SpanTask) else TextSpec
        spec = kind.fit(train, used_columns(self.columns), settings, base, self.quality)
        if not self._table_columns:
            return replace(spec, continues=self.earlier is not None)
        own = Settings.of({name: getattr(settings, name) for name in ("day_first", "select_columns", "weight")})
        return MixedSpec.combine(spec, self.ensemble_spec(own, train))  # The other settings are meant for BERT.

    def prepare(self) -> tuple[RowSpec, LabelledDataset]:
        spec = self._text_spec() if self.language else self._table_spec(self.settings)
        return spec, encode_dataset(self.task, spec, self.train, self.valid, self.class_weights, self.settings.weight)

    @classmethod
    def restore(cls, plan: Plan, source: Source) -> LabelledDataset:
        task, spec = plan.task, plan.spec
        assert isinstance(task, LabelledTask) and isinstance(spec, RowSpec) and source.table is not None
        table = task.labelled(without_footer(source.table, source.settings), source.settings)
        table = without_zero_weights(table, source.settings.weight)
        table = with_saved_groups(table, plan.split)
        other = table if source.valid is None else read_valid(source, task, list(spec.preprocessor.columns))
        train, valid = saved_subset(table, plan.split["train"]), saved_subset(other, plan.split["valid"])
        return encode_dataset(task, spec, train, valid, plan.split["class_weights"], source.settings.weight)


def _columns_and_earlier_model(
    source: Source, table: Table, task: LabelledTask, choose: Callable[[Table, Any, Settings], Chosen]
) -> tuple[Chosen, EarlierModel | None]:
    """Return the columns' types, and the model `--base` if its head can go on training on them."""
    earlier = EarlierModel.open(source.settings) if source.may_continue else None
    if earlier and not earlier.has_encoder:
        earlier.untrained_spec(source.settings, task)  # Refuses another task, and settings of the shape.
        chosen = without_leaks(table, task.target, earlier.columns_in(table, task.target))
    else:
        chosen = choose(table, task, source.settings)
        earlier = earlier if set(used_columns(chosen.columns).values()) == {"text"} else None
    with collect(muted=True):
        return chosen, earlier if earlier and earlier.continued(task, table) else None


def _check_trainable(table: Table, task: LabelledTask, settings: Settings) -> None:
    if len(table) < _MIN_ROWS:
        raise DataError(
            f"{table.source} has {plural(len(table), 'labelled row')}. Training and validation need at least "
            f"{_MIN_ROWS}, and a useful model needs dozens or more. To sort texts with fewer labels, list the "
            "classes with --classes."
        )
    if settings.weight and not isinstance(task, RowTask):
        raise ConfigError(f"--weight suits one target per row, not --task {task.name}. Remove it.")
    if settings.output_activation != "none" and task.target_type != "number":
        raise ConfigError(
            f"output_activation suits a number, not --task {task.name}. Remove it, or add --task regress."
        )


def check_rows(table: Table, columns: dict[str, Column], task: LabelledTask) -> dict[str, Any]:
    """Count the rows of each class, and the duplicate rows."""
    duplicates = count_duplicates(row_hashes(table, used_columns(columns)), category_keys(table.strings(task.target)))
    return {"balance": task.class_counts(table) if isinstance(task, RowTask) else None, "duplicates": duplicates}


def encode_dataset(
    task: LabelledTask, spec: RowSpec, train: Subset, valid: Subset, weights: Floats | None, column: str | None
) -> LabelledDataset:
    preprocessor = spec.preprocessor
    train_arrays = preprocessor.encode(train.whole), task.encode(train.whole)
    is_one_table = valid.whole is train.whole
    valid_arrays = train_arrays if is_one_table else (preprocessor.encode(valid.whole), task.encode(valid.whole))
    by_row = [
        row_weights(one.whole, column) if column and named_column(one.whole, column) else None for one in (train, valid)
    ]
    parts = (
        Examples(train.whole, train.rows, *train_arrays, by_row[0]),
        Examples(valid.whole, valid.rows, *valid_arrays, by_row[1]),
    )
    dataset = LabelledDataset(*parts, [task.target, *preprocessor.columns], weights)
    if isinstance(task, SpanTask) and isinstance(spec, TaggerSpec):
        return with_window_targets(task, dataset, spec.preprocessor.max_length)
    return dataset
