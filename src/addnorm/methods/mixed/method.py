"""Training a plan's components: the models that are fitted before the main network, and saved beside it."""

from dataclasses import replace

import numpy as np

from addnorm.core.config import Settings
from addnorm.core.progress import verbosity
from addnorm.data.io.table import Rows
from addnorm.data.tabular.split import stratified_folds
from addnorm.methods.cascade.fitting import Targets, choose_training_rows, fit_ngram_model, recalibrate
from addnorm.methods.cascade.predictor import Cascade
from addnorm.methods.mixed.spec import MixedSpec
from addnorm.methods.mlp.ensemble import EnsembleSpec
from addnorm.methods.neural.examples import Dataset, LabelledDataset
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.timing import train, training_module
from addnorm.methods.neural.tokens import text_columns
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.nn.ensemble import FOLDS
from addnorm.pipeline.plan import Plan
from addnorm.tasks.base.row import RowTask, linear_sample
from addnorm.train.distributed import current_context
from addnorm.train.schedule import Schedule
from addnorm.train.state import State

_NGRAM_FOLDS = 3


def fit_components(plan: Plan, dataset: Dataset) -> tuple[Plan, Dataset]:
    """Add a mixed model's ensemble and a text model's n-gram model to the plan, unless the plan holds them already."""
    spec, task = plan.spec, plan.task
    if not (isinstance(spec, TextSpec) and isinstance(task, RowTask) and isinstance(dataset, LabelledDataset)):
        return plan, dataset
    if isinstance(spec, ProbeSpec):  # A probe fits its n-gram model itself, on its own folds.
        return plan, dataset
    if isinstance(spec, MixedSpec):
        spec, dataset = _with_ensemble(plan, spec, dataset)
        plan = replace(plan, spec=spec)
    if plan.schedule or plan.settings.ngrams is False:  # A resumed run keeps what it began with.
        return plan, dataset
    return _with_ngrams(plan, task, spec, dataset), dataset


def _with_ngrams(plan: Plan, task: RowTask, spec: TextSpec, dataset: LabelledDataset) -> Plan:
    """Fit the n-gram model, and choose the rows for BERT by how uncertain the n-gram model is out of fold."""
    settings, table, inputs = plan.settings, dataset.train.table, spec.preprocessor.columns
    columns, sample = text_columns(inputs), linear_sample(task, table, inputs, settings)
    if min(len(sample), len(linear_sample(task, table, inputs, replace(settings, time=None)))) < len(table):
        settings = replace(settings, ngram_rows=len(sample))  # So that the run can be repeated without its --time.

    rows, valid, sampled = dataset.train.rows, dataset.valid, table.take(sample)
    folds = stratified_folds(
        task.strata(dataset.train.whole)[rows[sample]], sampled.groups, _NGRAM_FOLDS, settings.seed
    )
    targets = Targets(task, dataset.train.truth[rows[sample]], dataset.train_weights(rows[sample]))
    ngrams, outputs = fit_ngram_model(sampled, columns, targets, folds)
    targets = Targets(task, valid.truth[valid.rows], dataset.valid_weights(len(valid.rows)))
    spec = replace(spec, cascade=Cascade(recalibrate(ngrams, valid.table, targets)))
    if spec.base_name and spec.may_skip_rows(spec.quality):  # Random weights need every row to learn the language.
        uncertainty, others = np.empty(len(table)), np.setdiff1d(np.arange(len(table)), sample)
        uncertainty[sample] = task.uncertainty(outputs)
        uncertainty[others] = task.uncertainty(ngrams.outputs(table.take(others)))
        chosen = choose_training_rows(uncertainty, settings.seed).tolist()
        chosen = current_context().broadcast(chosen)  # Machines may round differently.
        if len(chosen) < len(table):
            spec = replace(spec, training_rows=rows[chosen], training_share=len(chosen) / len(table))
    return replace(plan, settings=settings, spec=spec)


def cross_fit_ensemble(plan: Plan, spec: EnsembleSpec, dataset: LabelledDataset) -> tuple[Rows, State]:
    """Train an ensemble whose members each leave out one fold. Return it with each row's fold, or else -1."""
    folds, settings = np.full(len(dataset.train.whole), -1), plan.settings
    rows = dataset.train.rows
    assert isinstance(plan.task, RowTask)
    strata, seed = plan.task.strata(dataset.train.whole)[rows], settings.seed
    if plan.schedule:  # A resumed run of format 5, which did not save its folds.
        strata, seed = np.zeros(len(rows), np.int64), 0
    folds[rows] = stratified_folds(strata, dataset.train.table.groups, FOLDS, seed)
    own = Settings(seed=settings.seed, device=settings.device, precision=settings.precision)
    plan, dataset = replace(plan, spec=spec, settings=own), replace(dataset, folds=folds)
    recipe = spec.candidate(training_module(plan, dataset).size, own).recipe
    return folds, train(replace(plan, schedule=Schedule(recipe, 0.0)), dataset).state


def _with_ensemble(plan: Plan, spec: MixedSpec, dataset: LabelledDataset) -> tuple[MixedSpec, LabelledDataset]:
    """Cross-fit the tabular ensemble, so that the main network corrects out-of-fold logits on its training rows."""
    if spec.folds is None:
        train_part, valid_part = (replace(part, encoded=part.encoded.arrays) for part in (dataset.train, dataset.valid))
        with verbosity(False):
            folds, state = cross_fit_ensemble(plan, spec.table, replace(dataset, train=train_part, valid=valid_part))
        weights = {name: value.cpu().numpy() for name, value in state.network.state_dict().items()}
        spec = replace(spec, folds=folds, table_weights=weights, table_predictions=state.best_predictions.numpy())
    with_folds = replace(dataset.train, encoded=dataset.train.encoded._replace(folds=spec.folds))
    return spec, replace(dataset, train=with_folds)
