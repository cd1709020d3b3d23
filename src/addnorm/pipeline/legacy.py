"""Resuming a run that began in format 5 or earlier, which saved its settings and its schedule but no plan.

The plan is rebuilt by the rules of the run's own format, and must match the fingerprint that the run saved. Every
rule that is kept for this purpose alone is in this file. A change to how a task, a column type, a split, a vocabulary
or a default network is chosen must keep the earlier rule here, or such a run will be refused.
"""

import hashlib
import json
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.config import PLAIN_MLP, Settings
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.core.stored import entry, parse
from addnorm.data.io.categories import category_keys, without_skips
from addnorm.data.io.dates import DATE_SHAPE, PERIOD_SHAPE
from addnorm.data.io.numbers import GAP, MOSTLY, tidy
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular import schema
from addnorm.data.tabular.columns import ColumnRules, type_columns
from addnorm.data.tabular.features import MAX_CATEGORIES, CategoryColumn, Features
from addnorm.data.tabular.grouping import Grouping
from addnorm.data.tabular.holdout import validation_size
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.tabular.probes import roughness_of
from addnorm.data.tabular.schema import IGNORED, Column, mean_words
from addnorm.data.tabular.split import split_groups, split_latest, split_rows
from addnorm.data.tabular.target import holds_amounts, named_column, require_target
from addnorm.data.tabular.totals import without_footer
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.mlp.ensemble import EnsembleSpec, sample_of
from addnorm.methods.mlp.plain import MlpSpec
from addnorm.methods.mlp.presets import LARGE_TABLE, EnsemblePreset, sized
from addnorm.methods.neural.examples import CorpusDataset, Dataset, LabelledDataset, PairDataset
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.methods.neural.timing import training_module, with_schedule
from addnorm.methods.profiles import PROFILES, profile_data
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.pipeline.plan import DataChanged, Plan
from addnorm.pipeline.source import Source
from addnorm.store.bases import Base, open_base
from addnorm.store.checkpoint import SavedRun
from addnorm.store.families import TRAINED_LENGTH
from addnorm.store.folder import TOKENIZER
from addnorm.store.hf_tokenizer import read_bert_tokenizer
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.row import RowTask, linear_predictions
from addnorm.tasks.choice import Choice, choose_task, classify_or_regress
from addnorm.tasks.problem import columns as profile_columns
from addnorm.tasks.problem.base import DataProfile
from addnorm.tasks.problem.columns import Chosen
from addnorm.tasks.problem.labelled import LabelledProfile
from addnorm.tasks.translate import Translate, translation_flag
from addnorm.train.schedule import Schedule

FIRST_WITH_ENSEMBLES, FIRST_WITH_MIXED, FIRST_WITH_PLAN = 4, 5, 6
_PROBE_ROWS, _MAX_LOSS_RATIO, _PROSE_WORDS = 3000, 0.9, 8
# The fields that tasks and network configs had in format 5. Later fields are left out of the fingerprint.
_FIELDS = {
    *("target", "output_activation", "classes", "label_type", "centre", "scale", "decimal", "unit", "columns"),
    *("separators", "thresholds", "whole_words", "text", "types", "ends", "their_tags", "question", "context"),
    *("can_abstain", "longest", "n_best", "bleu_tokenizer", "width", "layers", "heads", "inner_width", "activation"),
    *("dropout", "attention_dropout", "eps", "vocab_size", "max_positions", "segments", "positions", "decoder_layers"),
    *("source_vocab_size", "target_vocab_size", "pre_norm", "mlp", "category_width", "preset", "members", "ramps"),
    *("embedding", "hidden"),
}
# The fields that format 6 added to parts of `inputs`, each under the fields by which the part is known.
_LATER_FIELDS = {
    ("scalers", "marks_gaps"): ("multiplier", "currency", "limits", "is_mostly_words"),
    ("numeric", "categories"): ("strings",),
    ("members", "ramps"): ("scaled_skip", "log_link", "limits", "has_scoring_members"),
}
_SMALL = {"members": 12, "lr": 0.015, "weight_decay": 0.3}
_ENSEMBLE_PRESETS: dict[str, dict[str, Any]] = {
    "classes": {
        **_SMALL,
        "dropout": 0.1,
        "roughness": 0.3,
        "numbers_lr": 0.1,
        "steps": 150,
        "batch_size": 256,
        "validations": 10,
    },
    "amounts": {**_SMALL, "dropout": 0.05, "roughness": 0.5, "steps": 200, "batch_size": 512, "validations": 2},
    "large": {
        "dropout": 0.05,
        "roughness": 0.25,
        "steps": 600,
        "batch_size": 512,
        "lr": 0.015,
        "weight_decay": 0.2,
        "validations": 6,
    },
}


def _hold_out_before_6(grouping: Grouping, strata: Rows, most: int, settings: Settings) -> tuple[Rows, Rows]:
    """Hold out rows as before format 7: groups were not stratified, and did not make the validation set larger."""
    size, groups, seed = validation_size(len(strata), most, settings.valid_share), grouping.table.groups, settings.seed
    if grouping.times is not None:
        return split_latest(grouping.times, size, seed)
    if groups is None:
        return split_rows(strata, size, seed)
    return split_groups(groups, strata, size, seed, np.random.default_rng(seed).permutation(len(np.unique(groups))))


def _category_before_7(train: Table, name: str) -> CategoryColumn:
    """Keep every category or, among over 50, those that occur twice."""
    counts = category_keys(train.strings(name)).fill_null("").alias("key").value_counts()
    counts = counts.filter(pl.col("count") > (len(counts) > 50)).sort(["count", "key"], descending=[True, False])
    return CategoryColumn(name=name, keys=counts["key"].head(MAX_CATEGORIES).to_list())


class _ProfileBefore6(LabelledProfile):
    """A profile whose ensemble is chosen by the table's size alone."""

    hold_out = staticmethod(_hold_out_before_6)

    def _table_spec(self, settings: Settings) -> MlpSpec | EnsembleSpec:
        train = self.train.table
        if not settings.given_among(PLAIN_MLP):
            return self.ensemble_spec(settings, train)
        spec, features = MlpSpec.fit(train, self._table_columns, settings), self._features(settings, train)
        return replace(spec, preprocessor=replace(spec.preprocessor, features=features))

    def _features(self, settings: Settings, train: Table) -> Features:
        features = Features.fit(train, self._table_columns, bool(settings.day_first))
        return replace(features, categories=[_category_before_7(train, one.name) for one in features.categories])

    def ensemble_spec(self, settings: Settings, train: Table) -> EnsembleSpec:
        columns, classes = self._table_columns, self._target.classes
        features, sample = self._features(settings, train), sample_of(train)
        with collect(muted=True):
            (numbers, slots), target = features.encode(sample), self._target.values(sample)
        fields = _ENSEMBLE_PRESETS["large" if len(train) >= LARGE_TABLE else "classes" if classes else "amounts"]
        preset = EnsemblePreset(**fields | {"roughness": fields["roughness"] * roughness_of(numbers, slots, target)})
        preset = sized(preset, len(train), numbers.shape[1] + slots.shape[1], classes)
        return EnsembleSpec.of(TabularPreprocessor(columns, features), preset, (numbers, target), len(train), settings)


def saved_settings(saved: SavedRun) -> Settings:
    """Return a run's settings, with those that read its files as its format did.

    Before format 6, a file was one header row and the rows below it. Before format 7, a workbook was one sheet, each
    annotation was a row, and any cell was taken as it stood. An empty target meant none, but for an annotation tool's
    labels.
    """
    reading: dict[str, Any] = {"detect_layout": saved.format >= FIRST_WITH_PLAN}
    if saved.format < 7:
        task, facts = (saved.plan.get(part, {}) for part in ("task", "facts"))
        are_tools_labels = "separators" in task and "format" in facts.get("read_as", {})
        reading |= dict.fromkeys(("join_sheets", "merge_annotations", "check_cells"), False)
        reading |= {"fill_down": "", "missing_labels": "", "empty_labels": "unlabelled" if are_tools_labels else "none"}
    return Settings.of({**reading, **saved.settings})


def rebuild_plan(saved: SavedRun, source: Source) -> tuple[Plan, Dataset]:
    source = replace(
        source, settings=replace(source.settings, split="random"), base_opener=_base_before_6, may_continue=False
    )
    plan, dataset = _profile(source, saved.format).make_plan()
    if _fingerprint(plan, dataset) != saved.fingerprint:
        raise DataChanged
    schedule = parse(saved.schedule, Schedule)
    if isinstance(plan.task, LabelledTask) and not plan.settings.class_weight:  # A rare class was judged by accuracy.
        plan = replace(plan, task=replace(plan.task, metric=None))
    if isinstance(plan.spec, Seq2SeqSpec):
        epochs = training_module(plan, dataset).size.epochs(schedule.recipe)
        plan = replace(plan, spec=plan.spec.with_dropout_for(epochs, plan.settings))
    return with_schedule(plan, dataset, schedule), dataset


def _base_before_6(name: str) -> Base:
    """Open a base as before format 6: always with BERT's own tokenizer, and never as a sentence encoder."""
    base = open_base(name)
    if base.is_ours or not base.tokenizer.is_wordpiece:
        return base
    config = replace(base.config, pooling="cls", sentence_encoder=False, unit_length=False)
    length = entry(base.hf_config, TRAINED_LENGTH, int, config.max_positions)
    return replace(base, config=config, tokenizer=read_bert_tokenizer(base.source), trained_length=length)


def _without_later_fields(fields: dict[str, Any]) -> dict[str, Any]:
    later = next((names for marks, names in _LATER_FIELDS.items() if fields.keys() >= set(marks)), ())
    return {name: value for name, value in fields.items() if name not in later}


def _fingerprint(plan: Plan, dataset: Dataset) -> str:
    def known(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name in _FIELDS}

    task, inputs, tokenizers = known(asdict(plan.task)), plan.spec.to_json(), plan.spec.preprocessor.tokenizer_files()
    inputs = json.loads(json.dumps(inputs), object_hook=_without_later_fields)
    inputs["network"] = known(inputs["network"])
    if isinstance(dataset, CorpusDataset):
        caches = [part.cache.folder.name for part in (dataset.train, dataset.valid)]
        parts = [*caches, inputs["network"], *(name in plan.task.head.objectives for name in ("mlm", "nsp"))]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    if isinstance(dataset, PairDataset):
        stored = {"task": {"name": plan.task.name, **task}, "inputs": inputs}
        digest = hashlib.sha256(json.dumps([stored, tokenizers], sort_keys=True).encode())
        for pairs in (dataset.train, dataset.valid):
            digest.update(np.concatenate([*pairs.sources, *pairs.targets]).astype("<i4").tobytes())
        return digest.hexdigest()
    assert isinstance(dataset, LabelledDataset)
    tokenizer = Tokenizer(tokenizers[TOKENIZER]).with_usual_mask().to_text() if TOKENIZER in tokenizers else None
    digest = hashlib.sha256(json.dumps([task, inputs, tokenizer], sort_keys=True).encode())
    for table in (dataset.train.table.as_written(), dataset.valid.table.as_written()):
        for name in dataset.columns:
            digest.update(table.strings(name).to_frame().write_csv().encode())
    return digest.hexdigest()


def _profile(source: Source, format: int) -> DataProfile:
    if source.table is None:
        return profile_data(source)
    task, reason = _task_before_6(source.table, source.settings, format)
    if not issubclass(task, LabelledTask):
        return PROFILES[task.data_format].of(source, task, reason)
    rules = ColumnRules(
        _column_before_4 if format < FIRST_WITH_ENSEMBLES else _column_before_6,
        lambda *_: set(),
        has_strings=False,
        screens=False,
    )
    if format >= FIRST_WITH_MIXED:
        return _ProfileBefore6.of(source, task, reason, None, partial(profile_columns.choose_columns, rules=rules))

    def choose_columns(table: Table, task: RowTask, settings: Settings) -> Chosen:
        return Chosen(_text_or_table(table, task, type_columns(table, task.target, settings, rules), settings), [])

    if format >= FIRST_WITH_ENSEMBLES:
        return _ProfileBefore6.of(source, task, reason, None, choose_columns)
    profile, settings = _ProfileBefore6.of(source, task, reason, "best", choose_columns), source.settings
    if profile.language is None:
        settings = replace(settings, norm=settings.norm or "none")  # Setting `norm` selects the plain MLP.
    elif profile.base:
        settings = replace(settings, quality="best")
    return replace(profile, source=replace(source, settings=settings))


def _task_before_6(table: Table, settings: Settings, format: int) -> Choice:
    """Choose the task without finding class codes. Before format 5, only translation was recognised from a table."""
    if named := named_column(table, settings.target):
        table = _with_skips_as_words(table, named)
    if format >= FIRST_WITH_MIXED or settings.task or translation_flag(settings):
        return choose_task(table, settings, find_codes=False)
    if reason := Translate.recognise(table, settings):
        return Translate, reason
    target = require_target(table := without_footer(table, settings), settings.target)
    if format < FIRST_WITH_ENSEMBLES and _is_newer_unit(parse_numbers(table, target).unit):
        return classify_or_regress(False, message("reason-names"))
    return classify_or_regress(*holds_amounts(table, target))


def _is_newer_unit(unit: str) -> bool:
    """Return whether format 4 introduced this unit. Earlier formats did not read cells with such a unit as numbers."""
    return GAP in unit or unit in ("/m2", "/m3")


def _has_new_months(table: Table, name: str) -> bool:
    """Return whether a column is a date only since format 7 reads months such as 2019年1月."""
    cells = tidy(table.strings(name)).drop_nulls()
    return bool(cells.str.contains(PERIOD_SHAPE).sum() > (1 - MOSTLY) * len(cells))


def _with_skips_as_words(table: Table, name: str) -> Table:
    """Make a column's skipped questions, such as (跳过), unreadable again: before format 7 they were not missing."""
    is_skipped = without_skips(cells := table.strings(name)).is_null() & cells.is_not_null()
    return table.with_column(name, (cells + "*").zip_with(is_skipped, cells)) if is_skipped.any() else table


def _column_before_6(table: Table, name: str) -> Column:
    """Infer a column's type as before format 6, when codes that mostly start with a digit were numbers."""
    column = schema.infer_column(table := _with_skips_as_words(table, name), name)
    if column.type == "date" and _has_new_months(table, name):
        return schema.text_or_category(strings := table.strings(name), category_keys(strings).drop_nulls().n_unique())
    found = column.reason.id == "column-codes" and schema.readable_numbers(table, name)
    return schema.number_column(*found) if found else column


def _column_before_4(table: Table, name: str) -> Column:
    """Infer a column's type as before format 4: its name never implied a date or category; decimals could be dates."""
    table = _with_skips_as_words(table, name)
    strings, dtype = table.strings(name), table.raw(name).dtype
    distinct = category_keys(strings.unique()).drop_nulls().n_unique()
    if not strings.count() or (distinct == 1 and strings.count() == len(table)):
        return schema.infer_column(table, name)
    cells = tidy(strings.drop_nulls().head(200)).drop_nulls()
    is_shaped = cells.str.contains(DATE_SHAPE).sum() >= MOSTLY * max(1, len(cells))
    if dtype != pl.Duration and is_shaped and schema.parses_as_dates(table, name) and not _has_new_months(table, name):
        return schema.date_column(distinct)
    if dtype != pl.Boolean and (found := schema.readable_numbers(table, name)):
        values, unit = found
        if schema.is_row_number(name, values, len(table)):
            return Column(IGNORED, message("column-row-id"))
        if not _is_newer_unit(unit):
            return schema.number_column(values, unit)
    return schema.text_or_category(strings, distinct)


def _use_text(table: Table, task: RowTask, texts: dict[str, str], others: dict[str, str], settings: Settings) -> bool:
    """Return whether to read the text instead of the other columns, by comparing a linear model on each."""
    if given := settings.given_among(["base", "size", "preset"]):
        return given[0] != "preset"
    strata = task.strata(table)
    rest, held = split_rows(strata, min(_PROBE_ROWS, len(table)) // 3 or 1, settings.seed)
    if len(rest) > _PROBE_ROWS:
        rest = rest[split_rows(strata[rest], len(rest) - _PROBE_ROWS, settings.seed)[0]]
    train, valid = table.take(rest), table.take(held)
    with collect(muted=True):
        truth = task.encode(valid)
        predictions = [linear_predictions(task, side, train, np.ones(len(train)), valid)[0] for side in (texts, others)]
        predictions.append(task.constant_baseline(task.initial_bias(task.encode(train)), len(valid)).predictions)
    text, other, constant = (task.mean_loss(task.score(predicted, truth)) for predicted in predictions)
    is_prose = max(mean_words(train.strings(name)) for name in texts) >= _PROSE_WORDS
    return text < _MAX_LOSS_RATIO * other or (is_prose and other > _MAX_LOSS_RATIO * constant)


def _text_or_table(table: Table, task: RowTask, columns: dict[str, Column], settings: Settings) -> dict[str, Column]:
    """Choose columns as before format 5: at most two text columns, or else the other columns, but never both."""
    texts = [name for name, column in columns.items() if column.type == "text"]
    others = {name: column.type for name, column in columns.items() if column.type not in ("text", IGNORED)}
    by_hand = [name for name in texts if columns[name].reason.id == "column-by-hand"]
    ranked = sorted(texts, key=lambda name: (name not in by_hand, -mean_words(table.strings(name).head(_PROBE_ROWS))))
    pair = {name: "text" for name in texts if name in ranked[:2]}
    reads_text = texts and (by_hand or not others or _use_text(table, task, pair, others, settings))
    unused = [name for name in [*texts, *others] if name not in (pair if reads_text else others)]
    return columns | dict.fromkeys(unused, Column(IGNORED, message("column-unread-at-start")))
