"""Fitting and scoring a linear probe. Every labelled row trains it, and cross-validation scores it."""

# N labelled rows, F features, C classes, O outputs

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import logit
from torch import nn

from addnorm.core.arrays import Floats
from addnorm.core.errors import DataError
from addnorm.data.io.table import Rows
from addnorm.data.tabular.split import group_numbers, linked_groups, stratified_folds
from addnorm.data.text.checksums import text_checksums
from addnorm.methods.cascade.fitting import Targets, best_weights, fit_cascade, fit_ngram_model
from addnorm.methods.cascade.predictor import Cascade
from addnorm.methods.neural.examples import FewLabelDataset
from addnorm.methods.neural.labelled import RowModule
from addnorm.methods.neural.training import Outcome
from addnorm.methods.probe.fitting import ProbeFitter, Sources, Standardiser, first_within_error, name_weights
from addnorm.methods.probe.runtime import feature_blocks, name_directions, probe_features
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.nn.probe import LinearProbe
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.row import linear_description
from addnorm.tasks.base.task import Baseline
from addnorm.train.recipe import Recipe
from addnorm.train.schedule import DataSize

_FOLDS, _MANY_ROWS, _FOLDS_OF_MANY = 10, 500, 5
_FEWEST_TO_SCORE = 4
_LEAST_SCALE = 0.1  # Unlucky folds may make the probabilities flat, but must not erase their order.


@dataclass(frozen=True)
class ProbeModule(RowModule):
    task: ClassTask
    spec: ProbeSpec
    dataset: FewLabelDataset

    @cached_property
    def _folds(self) -> Rows | None:
        """Each labelled row's fold, or None if the rows are too few to score. Equal texts share a fold."""
        table, group = self.dataset.train.whole, self.settings.split_by_group
        groups = text_checksums(table, list(self.spec.preprocessor.columns))
        if len(np.unique(groups)) < _FEWEST_TO_SCORE:
            return None
        if group:
            groups = linked_groups(groups, group_numbers(table, group))
            if len(np.unique(groups)) == 1:
                raise DataError(
                    f"{table.in_column(group)}: the labelled rows are in one group, or in groups that share texts, so "
                    "none can be held out. Label rows of other groups, or leave out --split-by-group."
                )
        elif table.groups is not None:
            linked = linked_groups(groups, table.groups)
            groups = linked if np.bincount(linked).max() <= len(table) / 2 else table.groups
        marks = self.task.indicators(self.dataset.train.truth)
        rarest = (marks / marks.sum(axis=0).clip(1)).argmax(axis=1)
        return stratified_folds(
            rarest, groups, _FOLDS if len(table) < _MANY_ROWS else _FOLDS_OF_MANY, self.settings.seed
        )

    @property
    def size(self) -> DataSize:
        dataset, work = self.dataset, self.spec.preprocessor.work
        parts = [
            dataset.train.encoded,
            dataset.unlabelled_encoded,
            *[dataset.valid.encoded] * (not dataset.is_one_table),
        ]
        lengths = np.concatenate([work(part) for part in parts])
        scored = 0 if dataset.is_one_table and self._folds is None else len(dataset.valid.rows)
        return DataSize(len(lengths), float(lengths.mean()), scored)

    @cached_property
    def _lacks_a_class(self) -> bool:
        """Whether some class is known by its name alone. The labels then say nothing about its share or its texts."""
        return not self.task.indicators(self.dataset.train.truth).any(axis=0).all()

    def initial_bias(self) -> Floats:
        """Return the logits of the class shares. With too few labels to tell them, all classes are equally likely."""
        if self._folds is None or self._lacks_a_class:
            return np.full(self.task.head.outputs, logit(1 / max(2, len(self.task.classes))))
        return super().initial_bias()

    def constant_outputs(self) -> Floats:
        return self.initial_bias() if self._folds is None else super().initial_bias()

    def baselines(self) -> list[Baseline]:
        return []  # `solve` scores them on its own folds.

    def repeat_settings(self, recipe: Recipe) -> dict[str, Any]:
        sampled = {"unlabelled_rows": len(self.dataset.unlabelled)} if self.settings.time else {}
        return {"target": self.task.target, **self.settings.given(), **sampled}

    def _as_outputs(self, per_class: Floats) -> Floats:
        """Turn a column for each class into the network's outputs, where two classes share one logit."""
        return np.diff(per_class, axis=1) if self.task.head.outputs < per_class.shape[1] else per_class

    @property
    def _targets(self) -> Targets:
        return Targets(self.task, self.dataset.train.truth, np.ones(len(self.dataset.train.rows)))

    def _cross_validate(self, fitter: ProbeFitter, folds_N: Rows) -> tuple[Sources, float, Floats]:
        """Return the sources to use, the inverse temperature, and the out-of-fold outputs.

        The class names and the unlabelled rows are each kept unless the labels show that they do harm.
        """
        prior_O, tried = self.initial_bias(), []
        for sources in fitter.choices[: 1 if self._lacks_a_class else None]:
            scores_NO = self._as_outputs(fitter.out_of_fold(folds_N, sources))
            scale = max(_LEAST_SCALE, *best_weights(self._targets, prior_O, [prior_O + scores_NO]))
            tried.append((sources, scale, prior_O + scale * scores_NO))
        return tried[first_within_error([self._targets.losses(outputs) for *_, outputs in tried])]

    def solve(self, network: nn.Module) -> Outcome:
        assert isinstance(network, LinearProbe)
        dataset, spec, folds = self.dataset, self.spec, self._folds
        labelled, unlabelled = (
            probe_features(network, one) for one in (dataset.train.encoded, dataset.unlabelled_encoded)
        )
        scaler = Standardiser.fit(every_row := np.vstack([labelled, unlabelled]), feature_blocks(network))
        names = (
            name_weights(name_directions(network, spec, spec.names), scaler, scaler(every_row)) if spec.names else None
        )
        fitter = ProbeFitter(scaler(labelled), self.task.indicators(dataset.train.truth), scaler(unlabelled), names)
        sources, scale, outputs = (
            (fitter.choices[0], 1.0, None) if folds is None else self._cross_validate(fitter, folds)
        )
        weight_FO, bias_O = scaler.folded(scale * self._as_outputs(fitter.fit(dataset.train.rows, sources)))
        bias_O = bias_O + self.initial_bias()
        network.head.load_state_dict({"weight": torch.tensor(weight_FO.T), "bias": torch.tensor(bias_O)})

        ngram_outputs = None
        if folds is not None and outputs is not None and self.settings.ngrams is not False and not self._lacks_a_class:
            table, columns = dataset.train.whole, list(spec.preprocessor.columns)
            ngrams, ngram_outputs = fit_ngram_model(table, columns, self._targets, folds)
            cascade = fit_cascade(self._targets, ngrams, (outputs, ngram_outputs), len(table), may_skip=False)
            spec = replace(spec, cascade=cascade)
        if not dataset.is_one_table:
            outputs = (probe_features(network, dataset.valid.encoded) @ weight_FO + bias_O)[dataset.valid.rows]
            ngram_outputs = spec.cascade.ngrams.outputs(dataset.valid.table) if spec.cascade else None
        outcome = self._scored(network, spec.cascade, outputs, ngram_outputs)
        how = {"folds": len(np.unique(folds)) if folds is not None and dataset.is_one_table else 0}
        return outcome._replace(spec=spec, scores=outcome.scores | how | {"learnt_from": sources._asdict()})

    def _scored(
        self, network: nn.Module, cascade: Cascade | None, outputs: Floats | None, ngram_outputs: Floats | None
    ) -> Outcome:
        """Score the outputs for the validation rows. A model with no such rows has no score."""
        task = self.task
        if outputs is None:
            return Outcome(task, network, {"metrics": {}, "baselines": {}, "headline": task.headline, "not_beaten": []})
        truth = self.valid_truth(len(outputs))
        baselines = [task.constant_baseline(self.constant_outputs(), len(truth))]
        if cascade and ngram_outputs is not None:
            baselines.append(Baseline("linear", linear_description(None, 0, ngrams=True), task.activate(ngram_outputs)))
            outputs = cascade.combine(outputs, ngram_outputs)
        predictions = task.activate(outputs)
        return self.outcome(network, predictions, task.tuned(predictions, truth).score(predictions, truth), baselines)
