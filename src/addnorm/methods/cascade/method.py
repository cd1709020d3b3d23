"""Training the BERT of a text model that also keeps an n-gram model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import EFFORTS
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.cascade.fitting import Targets, fit_cascade
from addnorm.methods.cascade.predictor import Cascade
from addnorm.methods.neural.labelled import RowModule
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.training import Outcome, TrainingResult
from addnorm.tasks.base.row import linear_description
from addnorm.tasks.base.task import Baseline
from addnorm.train.protocol import Validation
from addnorm.train.recipe import Recipe

_TIMED_TOKENS = 500


@dataclass(frozen=True)
class CascadeModule(RowModule):
    """BERT trains and validates alone, so that it also works alone. The cascade is fitted once training has ended."""

    spec: TextSpec

    @property
    def _cascade(self) -> Cascade:
        assert self.spec.cascade
        return self.spec.cascade

    @property
    def examples(self) -> Rows:
        return self.dataset.train.rows if self.spec.training_rows is None else self.spec.training_rows

    def initial_bias(self) -> Array:
        return self.task.initial_bias(self.dataset.train.truth[self.examples])

    def plan_facts(self) -> dict[str, Any]:
        return {**super().plan_facts(), "bert_rows": len(self.examples)}

    @cached_property
    def _ngram_outputs(self) -> Floats:
        return self._cascade.ngrams.outputs(self.dataset.valid.table)

    def simple_baselines(self) -> list[Baseline]:
        train, valid = self.dataset.train, self.dataset.valid
        description = linear_description(self.settings.ngram_rows, len(train.rows), ngrams=True)
        linear = Baseline("linear", description, self.task.activate(self._ngram_outputs))
        return [self.task.constant_baseline(self.constant_outputs(), len(valid.rows)), linear]

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        """Score BERT alone, and keep its outputs in place of its predictions."""
        outputs = self.valid_outputs(network, rows, tick)
        return replace(self.score_outputs(outputs), predictions=outputs)

    def summarise(self, result: TrainingResult, recipe: Recipe, baselines: Sequence[Baseline]) -> Outcome:
        state, task, rows = result.state, self.task, recipe.valid_rows
        outputs, truth = (state.best_predictions.numpy(), self._ngram_outputs[:rows]), self.valid_truth(rows)
        valid = Targets(task, truth, self.dataset.valid_weights(len(truth)))
        ngram_rows = self.settings.ngram_rows or len(self.dataset.train.rows)
        may_skip = self.spec.may_skip_rows(self.settings.quality)
        cascade = fit_cascade(valid, self._cascade.ngrams, outputs, ngram_rows, may_skip=may_skip)
        if cascade.threshold is None:
            notify(message("cascade-fell-back"))
        uncertainty, combined = task.uncertainty(outputs[1]), cascade.combine(*outputs)
        asked = {effort: cascade.asks_network(uncertainty, effort) for effort in EFFORTS}
        predictions = {
            effort: task.activate(np.where(mask[:, None], combined, outputs[1])) for effort, mask in asked.items()
        }
        tuned = task.tuned(predictions["auto"], truth)
        per_row, per_token = self._time_models(state.network)
        efforts: dict[str, dict[str, Any]] = {
            effort: {
                "metrics": tuned.score(predictions[effort], truth),
                "bert_share": float(mask.mean()),
                "rows_per_second": round(1 / float(per_row + per_token * (self.valid_work[:rows] * mask).mean()), 1),
            }
            for effort, mask in asked.items()
        }
        outcome = self.outcome(state.network, predictions["auto"], efforts["auto"]["metrics"], baselines)
        more = {"efforts": efforts, "bert_metrics": tuned.score(task.activate(outputs[0]), truth)}
        return outcome._replace(spec=replace(self.spec, cascade=cascade), scores=outcome.scores | more)

    def _time_models(self, network: nn.Module) -> tuple[float, float]:
        """Return the seconds that the n-gram model takes per row, and that BERT takes per token."""
        table, rows = self.dataset.valid.table, 1 + int(np.searchsorted(np.cumsum(self.valid_work), _TIMED_TOKENS))
        start = time.perf_counter()
        self._cascade.ngrams.outputs(table)
        between = time.perf_counter()
        self.valid_outputs(network.eval(), rows, lambda _: None)
        return (between - start) / len(table), (time.perf_counter() - between) / self.valid_work[:rows].sum()
