"""The cascade: an n-gram model that answers first, around a method that fine-tunes BERT.

BERT trains and validates alone, so that it also works alone. The two are combined once training has ended.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.config import EFFORTS, Settings
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.stored import DamagedFile
from addnorm.data.text.ngram_features import text_columns
from addnorm.methods.base import Baseline, EasyRows, Fitted
from addnorm.methods.baselines import fit_constant, linear_description
from addnorm.methods.blending import Targets
from addnorm.methods.cascade.fitting import HeldOut, choose_training_rows, fit_cascade
from addnorm.methods.cascade.predictor import CASCADE, Cascade, CascadePredictor
from addnorm.methods.finetune.method import FineTuneMethod
from addnorm.methods.labelled import LabelledMethod
from addnorm.methods.linear.fitting import LinearOptions, linear_sample
from addnorm.methods.linear.ngrams import NgramModel, fit_ngram_model, recalibrate
from addnorm.methods.neural.spec import encoded_table
from addnorm.methods.predictor import Predictor
from addnorm.methods.runtime import Runtime
from addnorm.store.saved import Saved
from addnorm.tasks.problem.labelled import LabelledProblem

if TYPE_CHECKING:
    from addnorm.train.run import Run


_NGRAM_FOLDS, _TIMED_TOKENS = 3, 500


@dataclass(frozen=True, kw_only=True)
class CascadeMethod(LabelledMethod[LabelledProblem]):
    kind = CASCADE
    Options: ClassVar[type[Any]] = LinearOptions
    precision = "auto"

    options: LinearOptions
    inner: FineTuneMethod
    ngrams: NgramModel | None = None  # Known after `prepare`.
    ngram_outputs: Floats | None = None  # For each training row, from an n-gram model that did not see it.

    @classmethod
    def around(cls, inner: Any, settings: Settings) -> Self:
        return cls(options=cls.Options.of(settings), inner=replace(inner, in_cascade=True))

    def reads(self) -> set[str]:
        return super().reads() | self.inner.reads()

    def note_unread(self, names: Sequence[str]) -> None:
        self.inner.note_unread(names)

    def facts(self, problem: LabelledProblem) -> dict[str, Any]:
        return self.inner.facts(problem)

    def preview(self, problem: LabelledProblem) -> dict[str, Any]:
        return self.inner.preview(problem)

    def set_up(self, problem: LabelledProblem) -> Self:
        return replace(self, inner=self.inner.set_up(problem))

    def baselines(self, problem: LabelledProblem) -> list[Baseline]:
        return [fit_constant(problem)]  # `fit` adds the n-gram model's.

    def prepare(self, problem: LabelledProblem, run: Run) -> Self:
        method = replace(self, inner=self.inner.with_helpers(problem, run)).with_ngrams(problem, run)
        return replace(method, inner=method.inner.prepare(problem, run))

    def with_ngrams(self, problem: LabelledProblem, run: Run) -> Self:
        """Fit the n-gram model, and choose the rows for BERT by how uncertain the n-gram model is out of fold."""
        task, table, rows, options = problem.row_task, problem.train.table, problem.train.rows, self.options
        sample = linear_sample(task, table, problem.columns, options)
        untimed = linear_sample(task, table, problem.columns, replace(options, time=None))
        if min(len(sample), len(untimed)) < len(table):
            options = replace(options, ngram_rows=len(sample))  # So that the run can be repeated without its --time.

        folds = problem.folds(rows[sample], _NGRAM_FOLDS, options.seed)
        targets = Targets(task, problem.train.truth[rows[sample]], problem.train_weights(rows[sample]))
        ngrams, outputs = fit_ngram_model(table.take(sample), problem.text_columns, targets, folds)
        calibrated = recalibrate(ngrams, problem.valid.table, valid_targets(problem, len(problem.valid.rows)))

        inner, unseen = self.inner, None
        if inner.spec.base_name and inner.may_skip_rows(inner.quality):  # Random weights need every row.
            unseen, others = np.empty((len(table), outputs.shape[1])), np.setdiff1d(np.arange(len(table)), sample)
            unseen[sample], unseen[others] = outputs, ngrams.outputs(table.take(others))
            chosen = choose_training_rows(task.uncertainty(unseen), options.seed).tolist()
            chosen = run.context.broadcast(chosen)  # Machines may round differently.
            if len(chosen) < len(table):
                inner = replace(inner, training_rows=rows[chosen], training_share=len(chosen) / len(table))
        return replace(self, options=options, inner=inner, ngrams=calibrated, ngram_outputs=unseen)

    def plan_facts(self, problem: LabelledProblem, run: Run) -> dict[str, Any]:
        rows = problem.train.rows if self.inner.training_rows is None else self.inner.training_rows
        return self.inner.plan_facts(problem, run) | {"bert_rows": len(rows)}

    def fit(self, problem: LabelledProblem, run: Run) -> Fitted:
        fitted = self.inner.fit(problem, run)
        return self.joined(problem, fitted) if run.context.is_main else fitted

    def joined(self, problem: LabelledProblem, fitted: Fitted, more: HeldOut | None = None) -> Fitted:
        """Put the n-gram model before a fitted network. `more` has other rows than the validation rows to weigh on."""
        task = problem.row_task
        assert self.ngrams and fitted.predictions is not None
        bert_outputs, ngram_outputs = fitted.predictions, self.ngrams.outputs(problem.valid.table)
        outputs, valid = (bert_outputs, ngram_outputs[: len(bert_outputs)]), valid_targets(problem, len(bert_outputs))
        ngram_rows, may_skip = self.options.ngram_rows, self.inner.may_skip_rows(self.inner.options.quality)
        known_rows = ngram_rows or len(problem.train.rows)
        cascade = fit_cascade(valid, self.ngrams, outputs, known_rows, may_skip=may_skip, more=more)
        if cascade.threshold is None:
            notify(message("cascade-fell-back"))

        predictor = CascadePredictor.around(fitted.predictor, cascade)
        predictions, results = _by_effort(problem, predictor, outputs)
        description = linear_description(ngram_rows, len(problem.train.rows), ngrams=True)
        return replace(
            fitted,
            predictor=predictor,
            predictions=predictions,
            results=fitted.results | results,
            baselines=[Baseline("linear", description, task.activate(ngram_outputs)), *fitted.baselines],
            easy=self._easy_rows(problem, cascade, outputs[1]),
        )

    def _easy_rows(self, problem: LabelledProblem, cascade: Cascade, valid_outputs: Floats) -> EasyRows | None:
        if self.ngram_outputs is None or not problem.is_one_table or problem.earlier or "by_time" in problem.facts:
            return None
        task = problem.row_task
        train, valid = (
            ~cascade.asks_network(task.uncertainty(one), "auto") for one in (self.ngram_outputs, valid_outputs)
        )
        return EasyRows(problem.train.rows[train], task.activate(self.ngram_outputs[train]), valid)

    @classmethod
    def load(cls, task: Any, saved: Saved, runtime: Runtime) -> Predictor:
        raise DamagedFile(message("stored-bare-cascade"))

    def decided(self) -> dict[str, Any]:
        return super().decided() | self.inner.decided()

    def repeat_settings(self, problem: LabelledProblem) -> dict[str, Any]:
        return self.inner.repeat_settings(problem)

    def fingerprint(self) -> Any:
        return self.inner.fingerprint()

    def to_plan(self) -> dict[str, Any]:
        plan = self.inner.to_plan()
        if self.ngrams is None:
            return plan
        cascade, plan["training"]["ngram_outputs"] = Cascade(self.ngrams), self.ngram_outputs
        return plan | {"inputs": plan["inputs"] | {"cascade": cascade.to_json()}, "ngrams": cascade.arrays()}

    def with_stored(self, plan: Mapping[str, Any]) -> Self:
        """Return the method with what `to_plan` stored beside the inner method."""
        columns = text_columns(self.inner.spec.preprocessor.columns)
        ngrams = Cascade.from_stored(plan["inputs"]["cascade"], plan["ngrams"], columns).ngrams
        return replace(self, ngrams=ngrams, ngram_outputs=plan["training"].get("ngram_outputs"))


def valid_targets(problem: LabelledProblem, rows: int) -> Targets:
    return Targets(problem.row_task, problem.valid_truth(rows), problem.valid_weights(rows))


def _by_effort(
    problem: LabelledProblem, predictor: CascadePredictor, outputs: tuple[Floats, Floats]
) -> tuple[Floats, dict[str, Any]]:
    """Return the validation predictions, and the summary's entries on each effort and on BERT alone."""
    task, cascade, truth = problem.row_task, predictor.cascade, problem.valid_truth(len(outputs[0]))
    uncertainty, combined = task.uncertainty(outputs[1]), cascade.combine(*outputs)
    asked = {effort: cascade.asks_network(uncertainty, effort) for effort in EFFORTS}
    predictions = {name: task.activate(np.where(mask[:, None], combined, outputs[1])) for name, mask in asked.items()}
    tuned, seconds = task.tuned(predictions["auto"], truth), _row_seconds(problem, predictor)
    efforts = {
        effort: {
            "metrics": tuned.score(predictions[effort], truth),
            "bert_share": float(mask.mean()),
            "rows_per_second": round(1 / float(seconds[0] + (seconds[1][: len(mask)] * mask).mean()), 1),
        }
        for effort, mask in asked.items()
    }
    return predictions["auto"], {"efforts": efforts, "bert_metrics": tuned.score(task.activate(outputs[0]), truth)}


def _row_seconds(problem: LabelledProblem, predictor: CascadePredictor) -> tuple[float, Floats]:
    """Return the seconds that the n-gram model takes per row, and that BERT takes for each validation row."""
    inputs, valid = predictor.bert.spec.preprocessor, problem.valid
    encoded, table = encoded_table(problem, inputs, valid), valid.table
    tokens = inputs.work(encoded)[valid.rows]
    timed = 1 + int(np.searchsorted(np.cumsum(tokens), _TIMED_TOKENS))
    predictor.bert.forward(encoded, valid.rows[:timed], lambda _: None)  # The first pass also compiles kernels.
    start = time.perf_counter()
    predictor.cascade.ngrams.outputs(table)
    between = time.perf_counter()
    predictor.bert.forward(encoded, valid.rows[:timed], lambda _: None)
    return (between - start) / len(table), (time.perf_counter() - between) * tokens / tokens[:timed].sum()
