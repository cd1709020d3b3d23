"""`audit`: ranking a table's rows by how likely their labels are wrong, from out-of-fold predictions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings, chosen_language
from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify, omitting
from addnorm.core.progress import verbosity
from addnorm.data.io.read import Data, read_table
from addnorm.data.io.results import Results
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.data.tabular.schema import used_columns
from addnorm.data.tabular.split import stratified_folds
from addnorm.data.tabular.totals import without_totals
from addnorm.methods.cascade.fitting import Targets, best_weights, fit_ngram_model
from addnorm.methods.cascade.predictor import blend
from addnorm.methods.mixed.method import cross_fit_ensemble
from addnorm.methods.neural.runtime import run_network
from addnorm.methods.neural.spec import Head
from addnorm.methods.neural.tokens import text_columns
from addnorm.methods.probe.fitting import Standardiser
from addnorm.methods.probe.runtime import feature_blocks, probe_features
from addnorm.methods.probe.spec import DEFAULT_BASES, ProbeSpec
from addnorm.nn.ensemble import Ensemble
from addnorm.pipeline.plan import Plan
from addnorm.pipeline.source import Source
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.choice import choose_task
from addnorm.tasks.problem.labelled import LabelledProfile, encode_dataset
from addnorm.train.hardware import choose_device, training_scope

_SETTINGS = (
    "target",
    "task",
    "ignore",
    "types",
    "day_first",
    "base",
    "quality",
    "seed",
    "device",
    "lang",
    "split",
    "split_by_group",
    "split_by_time",
)
_FOLDS, _FEWEST_ROWS = 5, 20
_MOST_EMBEDDED = 50_000  # With more rows, n-grams alone do well, and an encoder would take too long on a CPU.
_ABOUT_VALIDATION = ("valid-few-rare-rows", "split-new-class")  # An audit reports no such score.
_DEVIATIONS_PER_MAD = 1.4826


def _table_outputs(profile: LabelledProfile, task: RowTask) -> Floats:
    """Return the outputs of the ensemble members that did not train on each row."""
    table = profile.train.whole
    spec = profile.ensemble_spec(Settings(quality=profile.settings.quality), table)
    train = Subset(table, np.setdiff1d(np.arange(len(table)), profile.valid.rows))
    dataset = encode_dataset(task, spec, train, profile.valid, None, None)
    plan = Plan(task=task, spec=spec, settings=profile.settings, split={}, facts={})
    folds, state = cross_fit_ensemble(plan, spec, dataset)
    network = state.network
    assert isinstance(network, Ensemble)
    encoded, device = (*dataset.train.encoded, folds), network.confidence.device
    return run_network(network.out_of_fold, spec, encoded, np.arange(len(table)), device, lambda _: None)


def _encoder_outputs(profile: LabelledProfile, targets: Targets, columns: list[str], folds: Rows) -> Floats:
    """Return the out-of-fold outputs of a linear model on a frozen encoder's vectors."""
    table, settings, (task, truth, weights) = profile.train.whole, profile.settings, targets
    base = profile.source.open_base(settings.base or DEFAULT_BASES[str(profile.language)][0])
    spec = ProbeSpec.of(table, dict.fromkeys(columns, "text"), Settings(), base, profile.language == "Chinese")
    network = spec.initialise(Head(1), settings).to(choose_device(settings.device))
    features = probe_features(network, spec.preprocessor.encode(table))
    features, outputs = (
        Standardiser.fit(features, feature_blocks(network))(features),
        np.empty((len(table), task.head.outputs)),
    )
    for fold in np.unique(folds):
        model = task.linear(2 * features[folds != fold], truth[folds != fold], weights[folds != fold], ngrams=False)
        outputs[folds == fold] = model.outputs(2 * features[folds == fold]).clip(-30, 30)
    return outputs


def _out_of_fold_outputs(profile: LabelledProfile, targets: Targets) -> Iterator[Floats]:
    """Yield the outputs of each model that suits the columns. None of them saw the label of the row that it scores."""
    table, inputs, settings = profile.train.whole, used_columns(profile.columns), profile.settings
    if len(texts := text_columns(inputs)) < len(inputs):
        yield _table_outputs(profile, targets.task)
    if texts:
        folds = stratified_folds(targets.task.strata(table), table.groups, _FOLDS, settings.seed)
        yield fit_ngram_model(table, texts, targets, folds)[1]
        if settings.quality is None and len(table) > _MOST_EMBEDDED:
            notify(message("audit-ngrams-only", limit=_MOST_EMBEDDED))
        elif settings.quality != "fast" and len(np.unique(folds)) > 1:
            yield _encoder_outputs(profile, targets, texts, folds)


def _suspicion(task: RowTask, predictions: Floats, truth: Any) -> Floats:
    """Return each row's score: the probability that a label is wrong, or a number's error in robust deviations."""
    if isinstance(task, ClassTask):
        return np.abs(task.indicators(truth) - predictions).max(axis=1)
    errors = np.abs(predictions - truth)
    return errors / (_DEVIATIONS_PER_MAD * np.median(errors) or errors.mean() or 1)


def _given(task: RowTask, raw: Table, labelled: Table, rows: Rows) -> pl.Series:
    """Return the labels as the user wrote them, or joined if each has a column of its own."""
    if len(task.schema.targets) == 1:
        return raw.raw(task.target).gather(rows)
    return pl.Series(["|".join(labels) for labels in labelled.values(task.target)])


def audit_rows(data: Data, given: Mapping[str, Any]) -> tuple[Results, dict[str, Any]]:
    """Return every labelled row, the likeliest wrong label first, and facts about the model that judged them."""
    settings = Settings.for_inference(given, *_SETTINGS)
    raw = read_table(data, settings, [*filter(None, [settings.target]), *settings.target_parts])
    kind, reason = choose_task(table := without_totals(raw, settings), settings)
    if not issubclass(kind, RowTask):
        raise ConfigError(f"audit suits classes, labels and numbers, not the task {kind.name}. Check --target.")
    device = choose_device(settings.device)
    source = Source(data=data, table=table, valid=None, settings=replace(settings, quality=None), on_cpu=True)
    with omitting(*_ABOUT_VALIDATION):
        profile = replace(LabelledProfile.of(source, kind, reason), source=replace(source, settings=settings))
    task, table = profile.task, profile.train.whole
    assert isinstance(task, RowTask)
    if len(table) < _FEWEST_ROWS:
        raise DataError(f"{table.source} has {len(table)} labelled rows, and audit needs at least {_FEWEST_ROWS}.")
    targets = Targets(task, truth := task.encode(table), np.ones(len(table)))
    with training_scope(device, is_resumed=False):
        outputs, prior = list(_out_of_fold_outputs(profile, targets)), task.initial_bias(truth)
    predictions = task.activate(blend(prior, best_weights(targets, prior, outputs), outputs))
    metrics, constant = task.score(predictions, truth), task.constant_baseline(prior, len(table)).predictions
    if task.mean_loss(metrics) > 0.95 * task.mean_loss(task.score(constant, truth)):
        notify(message("audit-weak-model", target=task.target))
    scores, rows = _suspicion(task, predictions, truth), raw.rows_of(table)
    order = np.argsort(-scores, kind="stable")
    added = [_given(task, raw, table, rows).alias("given"), task.decode(predictions)[0].alias("suggested")]
    added = [column.gather(order) for column in [*added, pl.Series("score", scores)]]
    shown = raw.take(rows[order]).without([raw.find(name, "to audit") for name in task.schema.targets])
    return Results(shown, added, [pl.Series("row", rows[order] + 1)]), {"task": task.name, "metrics": metrics}


def audit(
    data: Data, target: str | Sequence[str] | None = None, *, verbose: bool = True, **settings: Any
) -> pl.DataFrame:
    """Return the labelled rows, the likeliest wrong label first, with `row`, `given`, `suggested` and `score`."""
    with chosen_language(settings.get("lang")), collect(), verbosity(verbose):
        return audit_rows(data, {"target": target, **settings})[0].frame
