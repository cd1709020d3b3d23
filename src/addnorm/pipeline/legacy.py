"""Resuming a run that began in format 5 or earlier, which saved its settings and its schedule but no plan.

The plan is rebuilt by the rules of the run's own format, and must match the fingerprint that the run saved. Every
rule that is kept for this purpose alone is in this file. A change to how a task, a column type, a split, a vocabulary
or a default network is chosen must keep the earlier rule here, or such a run will be refused.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import polars as pl
from tokenizers import Tokenizer as Backend
from tokenizers.processors import BertProcessing

from addnorm.core.config import Settings
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.core.stored import entry, parse
from addnorm.data.io.categories import category_keys, without_skips
from addnorm.data.io.dates import DATE_SHAPE, PERIOD_SHAPE
from addnorm.data.io.numbers import GAP, MOSTLY, tidy
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular import schema
from addnorm.data.tabular.columns import short_texts
from addnorm.data.tabular.features import MAX_CATEGORIES, CategoryColumn, Features
from addnorm.data.tabular.grouping import Grouping
from addnorm.data.tabular.holdout import validation_size
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.tabular.probes import roughness_of
from addnorm.data.tabular.schema import IGNORED, Column, given_types, mean_words, used_columns
from addnorm.data.tabular.split import split_groups, split_latest, split_rows, stratified_folds
from addnorm.data.tabular.target import holds_amounts, named_column, require_target
from addnorm.data.tabular.totals import without_footer
from addnorm.data.text.ngram_features import text_columns
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.base import Method
from addnorm.methods.baselines import constant_baseline, linear_predictions
from addnorm.methods.mixed.method import MixedMethod
from addnorm.methods.mlp.ensemble import EnsembleMethod, EnsembleOptions, sample_of, target_values
from addnorm.methods.mlp.plain import PlainMethod, PlainOptions
from addnorm.methods.mlp.presets import LARGE_TABLE, EnsemblePreset, sized
from addnorm.methods.neural.method import NetworkMethod
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.methods.translation.method import TranslationMethod, TranslationOptions
from addnorm.methods.translation.problem import PairProblem
from addnorm.nn.ensemble import FOLDS
from addnorm.pipeline.choose import choose, method_for_columns
from addnorm.pipeline.plan import Plan
from addnorm.store.bases import Base
from addnorm.store.checkpoint import SavedRun
from addnorm.store.families import TRAINED_LENGTH
from addnorm.store.folder import TOKENIZER
from addnorm.store.hf_tokenizer import read_bert_tokenizer
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.choice import Choice, choose_task, classify_or_regress
from addnorm.tasks.classify import Classify
from addnorm.tasks.problem.base import DataChanged
from addnorm.tasks.problem.columns import Chosen, named_inputs, probe_sample, shares_explained, text_type
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.tasks.problem.source import Source
from addnorm.tasks.translate import Translate, translation_flag
from addnorm.train.run import Run
from addnorm.train.schedule import Schedule

FIRST_WITH_ENSEMBLES, FIRST_WITH_MIXED, FIRST_WITH_PLAN = 4, 5, 6
_MIN_TEXT_GAIN = 0.05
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


def rebuild_plan(saved: SavedRun, source: Source, run_of: Callable[[Method[Any]], Run]) -> Plan:
    """Return the run's plan. `run_of` gives the `Run` for its method. A base then never kept its head."""
    source = replace(_SourceBefore6(**vars(source)), settings=replace(source.settings, split="random"), base_model=None)
    problem, method = _choose(source, saved.format)
    method, schedule = method.set_up(problem), parse(saved.schedule, Schedule)
    if _fingerprint(problem, method) != saved.fingerprint:
        raise DataChanged
    run = run_of(method)
    if method.kind == MixedMethod.kind:  # Its folds were not saved, and were neither stratified nor seeded by the run.
        folds = stratified_folds(np.zeros(len(problem.train.rows), np.int64), problem.train.table.groups, FOLDS, 0)
        method = method.with_helpers(problem, run, folds)
    if method.kind == TranslationMethod.kind:
        method = method.with_schedule(schedule, method.module(problem, run.hardware).size)
    elif problem.task.data_format == DataFormat.LABELLED and not source.settings.class_weight:
        problem = replace(problem, task=replace(problem.task, metric=None))  # A rare class was judged by accuracy.
    method = replace(method, schedule=schedule)
    return Plan(problem, method, problem.facts | method.plan_facts(problem, run))


def _choose(source: Source, format: int) -> tuple[Any, Any]:
    """Return the problem and the method, which is never a cascade."""
    if source.table is None:
        return choose(replace(source, settings=replace(source.settings, bag_of_words=0)))
    task, reason = _task_before_6(source.table, source.settings, format)
    if task.data_format == DataFormat.PAIRS:
        pairs = PairProblem.of(source, Translate, reason)
        return pairs, TranslationMethod.propose(pairs, TranslationOptions.of(source.settings))

    class OldProblem(LabelledProblem):
        hold_out = staticmethod(_hold_out_before_6)
        choose_columns = staticmethod(partial(_columns_before_6, format=format))

    problem, settings = OldProblem.of(source, cast(type[LabelledTask], task), reason), source.settings
    kind: Any = method_for_columns(problem)
    if format < FIRST_WITH_ENSEMBLES and problem.text_columns:
        settings = replace(settings, quality="best")
    if kind.kind == EnsembleMethod.kind and format >= FIRST_WITH_ENSEMBLES:
        return problem, _ensemble_before_6(problem, EnsembleOptions.of(settings))
    if problem.text_columns:
        kind = _MixedBefore6 if problem.table_columns else kind
        return problem, replace(kind.propose(problem, kind.Options.of(settings)), int8=False)
    settings = replace(settings, norm=settings.norm or "none") if format < FIRST_WITH_ENSEMBLES else settings
    method = PlainMethod.propose(problem, PlainOptions.of(settings))
    inputs = replace(method.spec.preprocessor, features=_features_before_7(problem))
    return problem, replace(method, network=replace(method.spec, preprocessor=inputs))


def _features_before_7(problem: LabelledProblem) -> Features:
    features = Features.fit(train := problem.train.table, problem.table_columns, bool(problem.settings.day_first))
    return replace(features, categories=[_category_before_7(train, one.name) for one in features.categories])


def _ensemble_before_6(problem: LabelledProblem, options: EnsembleOptions) -> EnsembleMethod:
    """Choose an ensemble by the table's size alone."""
    train = problem.train.table
    features, sample, classes = _features_before_7(problem), sample_of(train), len(problem.task.label_names or [])
    with collect(muted=True):
        (numbers, slots), target = features.encode(sample), target_values(problem.row_task, sample)
    fields = _ENSEMBLE_PRESETS["large" if len(train) >= LARGE_TABLE else "classes" if classes else "amounts"]
    preset = EnsemblePreset(**fields | {"roughness": fields["roughness"] * roughness_of(numbers, slots, target)})
    preset = sized(preset, len(train), numbers.shape[1] + slots.shape[1], classes)
    inputs = TabularPreprocessor(problem.table_columns, features)
    return EnsembleMethod.of(inputs, preset, (numbers, target), len(train), options)


class _MixedBefore6(MixedMethod):
    def propose_ensemble(self, problem: LabelledProblem) -> EnsembleMethod:
        return _ensemble_before_6(problem, EnsembleOptions.of(Settings(seed=self.options.seed)))


@dataclass(frozen=True, kw_only=True)
class _SourceBefore6(Source):
    def open_base(self, name: str, *, with_weights: bool = False) -> Base:
        """Open a base always with BERT's own tokenizer, and never as a sentence encoder."""
        base = super().open_base(name, with_weights=with_weights)
        if base.is_ours or not base.tokenizer.is_wordpiece:
            return base
        config = replace(base.config, pooling="cls", sentence_encoder=False, unit_length=False)
        length = entry(base.hf_config, TRAINED_LENGTH, int, config.max_positions)
        return replace(base, config=config, tokenizer=read_bert_tokenizer(base.source), trained_length=length)


def _without_later_fields(fields: dict[str, Any]) -> dict[str, Any]:
    later = next((names for marks, names in _LATER_FIELDS.items() if fields.keys() >= set(marks)), ())
    return {name: value for name, value in fields.items() if name not in later}


def _with_usual_mask(text: str) -> str:
    """Return a tokenizer's file as it was stored before format 6, when it did not name its mask token."""
    ours, backend = Tokenizer(text), Backend.from_str(text)
    backend.post_processor = BertProcessing(*((ours.token(id), id) for id in (ours.sep_id, ours.cls_id)))
    return Tokenizer(backend.to_str()).to_text()


def _fingerprint(problem: Any, method: NetworkMethod[Any, Any]) -> str:
    def known(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name in _FIELDS}

    task, tokenizers = known(asdict(problem.task)), method.spec.preprocessor.tokenizer_files()
    inputs = json.loads(json.dumps(method.spec.to_json()), object_hook=_without_later_fields)
    inputs["network"], parts = known(inputs["network"]), (problem.train, problem.valid)
    if problem.task.data_format == DataFormat.CORPUS:
        heads = [name in problem.task.heads for name in ("mlm", "nsp")]
        stored = [*(part.cache.folder.name for part in parts), inputs["network"], *heads]
        return hashlib.sha256(json.dumps(stored).encode()).hexdigest()
    if problem.task.data_format == DataFormat.PAIRS:
        stored = [{"task": {"name": problem.task.name, **task}, "inputs": inputs}, tokenizers]
        digest = hashlib.sha256(json.dumps(stored, sort_keys=True).encode())
        for pairs in parts:
            digest.update(np.concatenate([*pairs.sources, *pairs.targets]).astype("<i4").tobytes())
        return digest.hexdigest()
    tokenizer = _with_usual_mask(tokenizers[TOKENIZER]) if TOKENIZER in tokenizers else None
    digest = hashlib.sha256(json.dumps([task, inputs, tokenizer], sort_keys=True).encode())
    for table in (part.table.as_written() for part in parts):
        for name in [problem.task.target, *problem.columns]:
            digest.update(table.strings(name).to_frame().write_csv().encode())
    return digest.hexdigest()


def _task_before_6(table: Table, settings: Settings, format: int) -> Choice:
    """Choose the task without finding class codes. Before format 5, only translation was recognised from a table."""
    if named := named_column(table, settings.target):
        table = _with_skips_as_words(table, named)
    if format >= FIRST_WITH_MIXED or settings.task or translation_flag(settings):
        task, reason = choose_task(table, settings)
        if task is not Classify or settings.task:
            return task, reason
        table = without_footer(table, settings)
        return classify_or_regress(*holds_amounts(table, require_target(table, settings.target)))
    if why := Translate.recognise(table, settings):
        return Translate, why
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
        predictions.append(constant_baseline(task, task.initial_bias(task.encode(train)), len(valid)).predictions)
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


def _types_before_6(table: Table, target: str, settings: Settings, format: int) -> dict[str, Column]:
    """Type the columns with no search for identifiers or for columns that give the target away."""
    typed, ignored = given_types(table, settings), table.find_all(settings.ignore, "to ignore")
    unread = [named_column(table, settings.split_by_group), *table.metadata_columns]
    infer = _column_before_4 if format < FIRST_WITH_ENSEMBLES else _column_before_6

    def column(name: str) -> Column:
        if name in ignored or (name in unread and name not in typed):
            return Column(IGNORED, message("column-unread-at-start"))
        return Column(typed[name], message("column-by-hand")) if name in typed else infer(table, name)

    columns = {name: column(name) for name in table.columns if name != target}
    guessed = [name for name in columns if name not in (*typed, *ignored, *unread)]
    short = short_texts(table, None, columns, guessed, bool(settings.base or settings.size))
    columns |= dict.fromkeys(short, Column("text", message("column-short-texts")))
    if not used_columns(columns):
        row_ids = [name for name in guessed if columns[name].reason.id == "column-row-id"]
        columns |= dict.fromkeys(row_ids, Column("number", message("column-only-input")))
    return columns


def _columns_before_6(table: Table, task: LabelledTask, settings: Settings, format: int) -> Chosen:
    """Choose the columns. Text beside other columns went to BERT if it was useful at all, and was never a string."""
    if task.names_its_inputs:
        return Chosen(named_inputs(table, task), [])
    columns, task = _types_before_6(table, task.target, settings, format), cast(RowTask, task)
    if format < FIRST_WITH_MIXED:
        return Chosen(_text_or_table(table, task, columns, settings), [])
    texts = text_columns(inputs := used_columns(columns))
    others = {name: kind for name, kind in inputs.items() if kind != "text"}
    if not (texts and others) or any(columns[name].reason.id == "column-by-hand" for name in texts):
        return Chosen(columns, [])
    kind, _ = text_type(table, task, texts, others, settings)
    if kind == "string" and shares_explained(probe_sample(table, settings), task, texts, others)[1] >= _MIN_TEXT_GAIN:
        kind = "text"
    return Chosen(columns | dict.fromkeys(texts * (kind != "text"), Column(IGNORED, message("column-unread-text"))), [])
