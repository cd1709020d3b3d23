"""The method for few labels: a linear probe on frozen encoders, beside an n-gram model. It takes no steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.config import Settings, duration
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.options import Options
from addnorm.core.stored import entry
from addnorm.data.io.table import Rows
from addnorm.methods.base import Baseline, Fitted
from addnorm.methods.baselines import constant_baseline, linear_description
from addnorm.methods.cascade.fitting import fit_cascade
from addnorm.methods.cascade.predictor import CascadePredictor
from addnorm.methods.labelled import LabelledMethod
from addnorm.methods.linear.ngrams import fit_ngram_model
from addnorm.methods.neural.spec import encoded_table
from addnorm.methods.probe.choosing import has_few_labels
from addnorm.methods.probe.predictor import ProbePredictor
from addnorm.methods.probe.problem import FewLabelProblem
from addnorm.methods.probe.spec import DEFAULT_BASES, ProbeSpec
from addnorm.methods.runtime import Runtime
from addnorm.store.bases import Base
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Task
from addnorm.tasks.problem.source import Source

if TYPE_CHECKING:
    from addnorm.train.run import Run


@dataclass(frozen=True, kw_only=True)
class ProbeOptions(Options):
    base: str | None
    max_length: int | None
    truncate: str | None
    ngrams: bool | None
    precision: str


@dataclass(frozen=True, kw_only=True)
class ProbeMethod(LabelledMethod[FewLabelProblem]):
    kind = ProbeSpec.kind
    Options, Problem = ProbeOptions, FewLabelProblem
    precision = "auto"
    unused_note = "probe"

    options: ProbeOptions
    network: ProbeSpec | None = None  # Known after `set_up`, like `bases`.
    bases: Sequence[Base] = ()

    @property
    def spec(self) -> ProbeSpec:
        assert self.network
        return self.network

    @classmethod
    def suits(cls, source: Source, task: type[Task]) -> bool:
        return has_few_labels(source, task)

    def _base_names(self, problem: FewLabelProblem) -> tuple[str, ...]:
        return (self.options.base,) if self.options.base else DEFAULT_BASES[str(problem.language)]

    def facts(self, problem: FewLabelProblem) -> dict[str, Any]:
        names = self._base_names(problem)
        return {"network": message("network-probe", encoders=" + ".join(names)), "base": names[0]}

    def set_up(self, problem: FewLabelProblem) -> Self:
        if self.network:
            names = [str(one.base_name) for one in self.spec.encoders]
            method = replace(self, bases=[problem.source.open_base(name, with_weights=True) for name in names])
        else:
            method = self._with_encoders(problem)
        method._lengths(problem)  # Encodes the texts, for the notices about them.
        return method

    def _with_encoders(self, problem: FewLabelProblem) -> Self:
        sample = problem.unlabelled if len(problem.unlabelled) > len(problem.train.rows) else problem.train.whole
        limits, bases, specs, failures = (self.options.max_length, self.options.truncate), [], [], {}
        for name in self._base_names(problem):
            try:
                base = problem.source.open_base(name, with_weights=True)
                specs.append(ProbeSpec.of(sample, problem.columns, base, problem.language, *limits))
                bases.append(base)
            except ModelError as error:  # Someone offline may have only one of the two.
                failures[name] = error
        if not specs:
            raise failures[name]
        for name, cause in failures.items():
            notify(message("probe-base-missing", name=name, error=cause.message))
        return replace(self, network=specs[0].with_second(specs[1]) if specs[1:] else specs[0], bases=bases)

    def _lengths(self, problem: FewLabelProblem) -> Rows:
        """Return the number of tokens of each text that the encoders must read."""
        inputs = self.spec.preprocessor
        parts = [problem.train] if problem.is_one_table else [problem.train, problem.valid]
        encoded = [*(encoded_table(problem, inputs, part) for part in parts), problem.encoded_unlabelled(inputs)]
        return np.concatenate(list(map(inputs.work, encoded)))

    def baselines(self, problem: FewLabelProblem) -> list[Baseline]:
        """Return the constant baseline. `fit` adds the n-gram model's, which it scores on the probe's own folds."""
        outputs = problem.prior if problem.scoring_folds is None else problem.task.initial_bias(problem.train.truth)
        return [constant_baseline(problem.task, outputs, len(problem.valid.rows))]

    def _seconds(self, problem: FewLabelProblem) -> float:
        """Estimate the time to run the encoders if nothing is cached."""
        from addnorm.methods.probe.runtime import token_seconds

        return sum(token_seconds(problem, one.config) for one in self.spec.encoders) * int(self._lengths(problem).sum())

    def prepare(self, problem: FewLabelProblem, run: Run) -> Self:
        if self.options.time and (seconds := self._seconds(problem)) > self.options.time:
            notify(message("time-too-short", time=duration(seconds)))
        return self

    def plan_facts(self, problem: FewLabelProblem, run: Run) -> dict[str, Any]:
        layers = self.spec.config.layers
        scored = 0 if problem.is_one_table and problem.scoring_folds is None else len(problem.valid.rows)
        return self.facts(problem) | {
            "network": self.spec.describe(),
            "recipe": {"steps": 0, "valid_rows": scored, "seed": self.options.seed, "layers": layers, "freeze": layers},
            "epochs": 0.0,
            "estimated_seconds": round(self._seconds(problem), 1),
        }

    def fit(self, problem: FewLabelProblem, run: Run) -> Fitted:
        from addnorm.methods.neural.runtime import TorchForward
        from addnorm.methods.probe.runtime import new_probe
        from addnorm.methods.probe.training import solve

        task, spec, folds = problem.task, self.spec, problem.scoring_folds
        run.hardware.seed(self.options.seed)
        network = new_probe(problem, spec, self.bases, run.hardware.device)
        sources, out_of_fold_outputs, outputs = solve(problem, spec, network)
        fitted = Fitted(
            predictor=ProbePredictor(task=task, spec=spec, forward=TorchForward(network, spec)),
            predictions=None if outputs is None else task.activate(outputs),
            results={
                **{"best_step": 0, "last_step": 0, "loss_curve": [], "learnt_from": sources._asdict()},
                "folds": len(np.unique(folds)) if folds is not None and problem.is_one_table else 0,
            },
        )
        if self.options.ngrams is False or problem.lacks_a_class:
            return fitted
        if folds is None or out_of_fold_outputs is None or outputs is None:  # The labels are too few to score.
            return fitted

        table, targets = problem.train.whole, problem.targets
        ngrams, ngram_outputs = fit_ngram_model(table, problem.text_columns, targets, folds)
        cascade = fit_cascade(targets, ngrams, (out_of_fold_outputs, ngram_outputs), len(table), may_skip=False)
        ngram_outputs = ngram_outputs if problem.is_one_table else ngrams.outputs(problem.valid.table)
        return replace(
            fitted,
            predictor=CascadePredictor.around(fitted.predictor, cascade),
            predictions=task.activate(cascade.combine(outputs, ngram_outputs)),
            baselines=[Baseline("linear", linear_description(ngrams=True), task.activate(ngram_outputs))],
        )

    def repeat_settings(self, problem: FewLabelProblem) -> dict[str, Any]:
        return {"unlabelled_rows": len(problem.unlabelled)} if self.options.time else {}

    def fingerprint(self) -> Any:
        return self.bases[0].tokenizer.vocab

    def to_plan(self) -> dict[str, Any]:
        return super().to_plan() | {
            "inputs": self.spec.to_json(),
            "tokenizers": self.spec.preprocessor.tokenizer_files(),
        }

    @classmethod
    def from_plan(cls, plan: Mapping[str, Any], settings: Settings) -> Self:
        spec = ProbeSpec.from_json(plan["inputs"], entry(plan, "tokenizers", dict[str, str]))
        return replace(super().from_plan(plan, settings), network=spec)

    @classmethod
    def load(cls, task: Any, saved: Saved, runtime: Runtime) -> ProbePredictor:
        spec = ProbeSpec.from_json(saved.inputs, saved.tokenizers)
        return ProbePredictor(task=task, spec=spec, forward=runtime(spec, task.head, saved.weights))
