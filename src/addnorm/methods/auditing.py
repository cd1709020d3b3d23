"""The models with which `audit` judges labels. None of them sees the label of a row that it scores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows
from addnorm.data.tabular.split import out_of_fold
from addnorm.methods.blending import Targets, best_weights, blend
from addnorm.methods.entities.few import FewEntitiesMethod
from addnorm.methods.entities.problem import FewEntitiesProblem
from addnorm.methods.linear.fitting import fit_linear
from addnorm.methods.linear.ngrams import fit_ngram_model
from addnorm.methods.mlp.ensemble import EnsembleMethod, EnsembleOptions
from addnorm.methods.neural.frozen import sharing_frozen
from addnorm.methods.neural.runtime import run_network
from addnorm.methods.neural.spec import encoded_table
from addnorm.methods.probe.fitting import Standardiser
from addnorm.methods.probe.runtime import feature_blocks, new_probe, probe_features
from addnorm.methods.probe.spec import DEFAULT_BASES, ProbeSpec
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.tasks.tag import Tag
from addnorm.train.run import Run

_FOLDS = 5
_MOST_EMBEDDED = 50_000  # With more rows, n-grams alone do well, and an encoder would take too long on a CPU.


def _table_outputs(problem: LabelledProblem, run: Run) -> Floats:
    """Return the outputs of the ensemble members that did not train on each row."""
    table, settings = problem.train.whole, problem.settings
    options = EnsembleOptions.of(Settings(seed=settings.seed, quality=settings.quality))
    method, every_row = EnsembleMethod.for_rows(problem, table, options), np.arange(len(table))
    train = replace(problem.train, rows=np.setdiff1d(every_row, problem.valid.rows))
    folds, state = method.cross_fitted(replace(problem, train=train), run)
    network: Any = state.network
    encoded = *encoded_table(problem, method.spec.preprocessor, train), folds
    return run_network(network.out_of_fold, method.spec, encoded, every_row, run.hardware.device, lambda _: None)


def _encoder_outputs(problem: LabelledProblem, run: Run, folds: Rows) -> Floats:
    """Return the out-of-fold outputs of a linear model on a frozen encoder's vectors."""
    table, truth = problem.train.whole, problem.train.truth
    base = problem.source.open_base(problem.settings.base or DEFAULT_BASES[str(problem.language)][0])
    spec = ProbeSpec.of(table, dict.fromkeys(problem.text_columns, "text"), base, problem.language)
    network = new_probe(problem, spec, [base], run.hardware.device)
    vectors = probe_features(network, spec.preprocessor.encode(table))
    features = 2 * Standardiser.fit(vectors, feature_blocks(network))(vectors)

    def predict(rest: Rows, held_out: Rows) -> Floats:
        model = fit_linear(problem.row_task, features[rest], truth[rest], np.ones(len(rest)), ngrams=False)
        return model.outputs(features[held_out]).clip(-30, 30)

    return out_of_fold(folds, predict)


def _each_models_outputs(problem: LabelledProblem, run: Run, targets: Targets) -> Iterator[Floats]:
    table, settings = problem.train.whole, problem.settings
    if problem.table_columns:
        yield _table_outputs(problem, run)
    if problem.text_columns:
        folds = problem.folds(np.arange(len(table)), _FOLDS, settings.seed)
        yield fit_ngram_model(table, problem.text_columns, targets, folds)[1]
        if settings.quality is None and len(table) > _MOST_EMBEDDED:
            notify(message("audit-ngrams-only", limit=_MOST_EMBEDDED))
        elif settings.quality != "fast" and len(np.unique(folds)) > 1:
            yield _encoder_outputs(problem, run, folds)


def audit_predictions(problem: LabelledProblem, run: Run) -> Floats:
    """Return a prediction for every row of the table, from a blend of the models that suit its columns."""
    task, truth = problem.row_task, problem.train.truth
    targets, prior = Targets(task, truth, np.ones(len(truth))), task.initial_bias(truth)
    outputs = list(_each_models_outputs(problem, run, targets))
    return task.activate(blend(prior, best_weights(targets, prior, outputs), outputs))


def audit_entities(problem: LabelledProblem, run: Run) -> tuple[Tag, Array]:
    """Return the task that decides among candidate entities, and the candidates of every row of the table."""
    table, everything = problem.train.whole, np.arange(len(problem.train.whole))
    rows = replace(problem.train, rows=everything)
    few = FewEntitiesProblem(
        source=problem.source,
        task=cast(Tag, problem.task),
        columns=problem.columns,
        facts=problem.facts,
        train=rows,
        valid=rows,
        pool=[],
    )
    if few.scoring_folds is None:
        raise DataError(message("split-too-few-groups", where=table.source, count=1))
    with sharing_frozen(is_repeated=True):
        method = FewEntitiesMethod.propose(few, FewEntitiesMethod.Options.of(problem.settings)).set_up(few)
        return method.trainer(few, run).out_of_fold()
