"""The ladder: n-grams, then a linear head on frozen layers, and then fine-tuning if held-out rows ask for it.

Each rung uses the work of those below. The n-gram model chooses the rows that BERT reads, and fine-tuning starts from
the hidden states that the head's pass has cached.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from addnorm.core.arrays import Floats
from addnorm.core.config import DEFAULT_CPU_SECONDS, FINE_TUNING, Settings, duration
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.core.shapes import BertConfig
from addnorm.methods.base import Fitted
from addnorm.methods.blending import Targets, best_weights, blend
from addnorm.methods.cascade.fitting import HeldOut
from addnorm.methods.cascade.method import CascadeMethod, valid_targets
from addnorm.methods.finetune.method import FineTuneMethod
from addnorm.methods.finetune.presets import FineTuneOptions
from addnorm.methods.ladder.head import FIRST_ROWS, Candidate, SolvedHead, head_spec
from addnorm.methods.linear.fitting import LinearOptions
from addnorm.methods.neural.sizing import frozen_seconds
from addnorm.methods.neural.spec import encoded_table
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.methods.probe.spec import DEFAULT_BASES, ProbeSpec
from addnorm.store.bases import Base
from addnorm.tasks.problem.labelled import LabelledProblem

if TYPE_CHECKING:
    from addnorm.train.run import Run

# The encoder that a head may read beside the default base. It is the other one of a model of few labels, so that more
# labels never cost an encoder that helps. Beside Chinese BERT, the multilingual one helps only with very few labels.
_SECOND_BASES = {"English": DEFAULT_BASES["English"][1], "other": DEFAULT_BASES["other"][0]}
_QUICK_SECONDS = 10.0  # Fine-tuning is always tried if it is estimated to take no longer.
_FAST_BEYOND = 3  # If the first rows would take this many times the time left, fewer layers read more of them.
_FINISH_SECONDS = 4.0  # Fitting the head, saving the model and writing the report.


@dataclass(frozen=True, kw_only=True)
class LadderOptions(LinearOptions):
    bert_rows: int | None


@dataclass(frozen=True, kw_only=True)
class LadderMethod(CascadeMethod):
    """A cascade that tries a linear head first. Without `has_head`, it goes straight to fine-tuning."""

    Options = LadderOptions

    options: LadderOptions
    has_head: bool = False
    head: SolvedHead | None = None  # Known after `advance`. If `inner` then has a schedule, it is trained too.

    @classmethod
    def around(cls, inner: Any, settings: Settings) -> Self:
        is_open = not (settings.given_among(FINE_TUNING) or settings.few_labels is False or inner.options.layers)
        return replace(super().around(inner, settings), has_head=is_open and inner.quality != "best")

    def reads(self) -> set[str]:
        return super().reads() - (set() if self.has_head else {"bert_rows"})

    @property
    def _quality(self) -> str:
        return self.inner.options.quality or "balanced"

    @property
    def _is_fast(self) -> bool:
        return self._quality == "fast"

    def _candidates(self, problem: LabelledProblem) -> list[Candidate]:
        base, options = self.inner.base, self.inner.options
        first = problem.once(_first_candidate, self.inner.spec.preprocessor, base)
        name = None if options.base or self._is_fast else _SECOND_BASES.get(str(problem.language))
        return [first, *(problem.once(_second_candidate, problem, name) if name else [])]

    def _first_seconds(self, problem: LabelledProblem, configs: Sequence[BertConfig] = ()) -> float:
        """Estimate the time to read the validation rows and the first training rows, by default for all candidates."""
        from addnorm.methods.probe.runtime import token_seconds

        rows = min(FIRST_ROWS, len(problem.train.rows)) + self._valid_rows(problem)
        tokens = rows * encoded_table(problem, self.inner.spec.preprocessor, problem.train).lengths.mean()
        configs = configs or [one.spec.config for one in self._candidates(problem)]
        return tokens * sum(token_seconds(problem, one) for one in configs) / (1 + self._is_fast)

    def _valid_rows(self, problem: LabelledProblem) -> int:
        if self.head:
            return len(self.head.valid_outputs)
        return min(len(problem.valid.rows), self.inner.options.valid_rows or len(problem.valid.rows))

    def prepare(self, problem: LabelledProblem, run: Run) -> Self:
        method, time = self.with_ngrams(problem, run), self.options.time
        inner = method.inner
        # A linear head cannot compare two texts, and its pass is not shared between processes.
        is_of_use = self.options.bert_rows or (not inner.compares_texts and run.context.size == 1)
        if not (self.has_head and is_of_use):
            return replace(method, has_head=False, inner=inner.prepare(problem, run))
        left = (time or math.inf) - run.clock.seconds
        if inner.options.quality is None and method._first_seconds(problem, [inner.spec.config]) > _FAST_BEYOND * left:
            inner = replace(inner, options=replace(inner.options, quality="fast"))
        return replace(method, inner=inner)

    def _fine_tuning(self, problem: LabelledProblem) -> FineTuneMethod:
        """Return the inner method with what only planning uses, which a resumed run has not stored."""
        rows = problem.train.rows if self.inner.training_rows is None else self.inner.training_rows
        return replace(self.inner, quality=self._quality, training_share=len(rows) / len(problem.train.rows))

    def advance(self, problem: LabelledProblem, run: Run) -> Self:
        """Fit the head. Plan fine-tuning too if the head has stalled, if it is quick, or if `--time` has room."""
        if self.head or not self.has_head:
            return self
        from addnorm.methods.ladder.training import HeadSearch

        assert self.ngrams and self.ngram_outputs is not None
        inner, options = self._fine_tuning(problem), self.options
        usual = inner.without_time_limit(inner.module(problem, run.hardware).size)
        seconds, layers = _training_seconds(problem, usual, run), usual.module(problem, run.hardware).frozen_layers
        deadline = (options.time or math.inf) - _FINISH_SECONDS
        may_climb = not (options.bert_rows or self._is_fast)
        has_room = may_climb and run.clock.seconds + self._first_seconds(problem) + seconds <= deadline
        head = HeadSearch(
            problem=problem,
            run=run,
            candidates=self._candidates(problem),
            ngram_outputs=(self.ngrams.outputs(problem.valid.table), self.ngram_outputs),
            seed=options.seed,
            is_fast=self._is_fast,
            kept_depth=layers.depth if layers and has_room else 0,
            fixed_rows=options.bert_rows,
            valid_rows=self._valid_rows(problem),
            deadline=deadline,
            most_seconds=math.inf if options.time else DEFAULT_CPU_SECONDS,
            reads_on=bool(options.time) and not has_room,
        ).solve()
        if len(head.valid_outputs) < self._valid_rows(problem):
            notify(message("fewer-rows-scored", count=len(head.valid_outputs), total=self._valid_rows(problem)))
        if run.clock.seconds > deadline + _FINISH_SECONDS:
            notify(message("time-too-short", time=duration(run.clock.seconds + _FINISH_SECONDS)))
        is_asked = head.has_stalled or seconds <= _QUICK_SECONDS or bool(options.time and not inner.options.quality)
        climbs = has_room and is_asked and run.clock.seconds + seconds <= deadline
        return replace(self, head=head, inner=inner.prepare(problem, run) if climbs else self.inner)

    @property
    def _stops_at_head(self) -> bool:
        return self.has_head and self.inner.schedule is None

    def plan_facts(self, problem: LabelledProblem, run: Run) -> dict[str, Any]:
        head = self.head and {"rows": len(self.head.rows), "layers": self.head.layers}
        if not self._stops_at_head:
            return super().plan_facts(problem, run) | ({"rung": "fine-tuning", "head": head} if head else {})
        candidates = self._candidates(problem)
        spec = head_spec(candidates, self.head.layers if self.head else [one.spec.config.layers for one in candidates])
        layers, scored = spec.config.layers, self._valid_rows(problem)
        return self.facts(problem) | {
            "network": spec.describe(),
            "rung": "head",
            "head": head,
            "recipe": {"steps": 0, "valid_rows": scored, "seed": self.options.seed, "layers": layers, "freeze": layers},
            "quality": self._quality,
            "base_layers": candidates[0].base.config.layers,
            "epochs": 0.0,
            "estimated_seconds": round(min(self._first_seconds(problem), self.options.time or math.inf), 1),
            **({"bert_rows": head["rows"]} if head else {}),
        }

    def fit(self, problem: LabelledProblem, run: Run) -> Fitted:
        """Return the head's model, or the fine-tuned one if it was trained and does better on the validation rows."""
        if self.head is None:
            return super().fit(problem, run)
        if self._stops_at_head:
            return self._with_head(problem, run)
        fitted = self.inner.fit(problem, run)
        if fitted.predictions is None:  # Only rank 0 has them.
            return fitted
        rows = min(len(fitted.predictions), len(self.head.valid_outputs))
        if self._loss(problem, fitted.predictions[:rows]) <= self._loss(problem, self.head.valid_outputs[:rows]):
            return self.joined(problem, fitted)
        notify(message("ladder-keeps-head"))
        undecided = replace(FineTuneOptions.of(Settings()), **_without(vars(self.inner.options), FINE_TUNING))
        method = replace(self, inner=replace(self.inner, options=undecided, schedule=None))
        return replace(method._with_head(problem, run), method=method)

    def _loss(self, problem: LabelledProblem, outputs: Floats) -> float:
        """Return the loss on the first validation rows of a network's outputs together with the n-gram model's."""
        assert self.ngrams
        both = [outputs, self.ngrams.outputs(problem.valid.table)[: len(outputs)]]
        targets, prior = valid_targets(problem, len(outputs)), self.ngrams.prior
        return float(targets.losses(blend(prior, best_weights(targets, prior, both), both)).mean())

    def _with_head(self, problem: LabelledProblem, run: Run) -> Fitted:
        from addnorm.methods.ladder.runtime import head_predictor

        head = self.head
        assert head and self.ngram_outputs is not None
        predictor = head_predictor(problem, self._candidates(problem), head, run.hardware.device)
        results = {"best_step": 0, "last_step": 0, "loss_curve": []}
        results |= {"int8_layers": head.layers[0] * (predictor.forward.predicting is not predictor.network)}
        rows, outputs = problem.train.rows[head.rows], (head.training_outputs, self.ngram_outputs[head.rows])
        more = HeldOut(Targets(problem.row_task, problem.train.truth[rows], problem.train_weights(rows)), outputs)
        return self.joined(problem, Fitted(predictor=predictor, predictions=head.valid_outputs, results=results), more)

    def repeat_settings(self, problem: LabelledProblem) -> dict[str, Any]:
        if not (self.head and self._stops_at_head):
            return super().repeat_settings(problem)
        rows = self._valid_rows(problem)
        fewer = {"valid_rows": rows} if rows < len(problem.valid.rows) else {}
        return {"quality": self._quality, "bert_rows": len(self.head.rows), **fewer}

    def to_plan(self) -> dict[str, Any]:
        plan = super().to_plan()
        if self.has_head and self.ngram_outputs is not None:
            plan["training"]["ladder"] = {"head": self.head and vars(self.head)}
        return plan

    def with_stored(self, plan: Mapping[str, Any]) -> Self:
        if (ladder := plan["training"].get("ladder")) is None:
            return replace(super().with_stored(plan), has_head=False)
        head = ladder["head"] and SolvedHead(**ladder["head"])
        return replace(super().with_stored(plan), has_head=True, head=head)


def _training_seconds(problem: LabelledProblem, method: FineTuneMethod, run: Run) -> float:
    """Estimate the time of fine-tuning, without building its network. A trained layer costs three passes."""
    from addnorm.methods.probe.runtime import token_seconds

    config, size = method.spec.config, method.module(problem, run.hardware).size
    frozen = (method.options.freeze or 0) / config.layers
    per_token = frozen * token_seconds(problem, config) + 3 * (1 - frozen) * frozen_seconds(config, int8=False)
    return per_token * size.epochs(method.recipe) * size.examples * size.mean_work


def _without(values: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _first_candidate(inputs: TextPreprocessor, base: Base) -> Candidate:
    return Candidate(ProbeSpec.of_text(TextSpec(preprocessor=inputs, config=base.config, base_name=base.name)), base)


def _second_candidate(problem: LabelledProblem, name: str) -> list[Candidate]:
    """Return the encoder of this name, or nothing if it cannot be had, as for someone offline."""
    settings = problem.settings
    try:
        base = problem.source.open_base(name, with_weights=True)
        with collect(muted=True):  # The first encoder gives the notices about the texts.
            spec = ProbeSpec.of(
                problem.train.table, problem.columns, base, problem.language, settings.max_length, settings.truncate
            )
    except ModelError as error:
        notify(message("probe-base-missing", name=name, error=error.message))
        return []
    return [Candidate(spec, base)]
