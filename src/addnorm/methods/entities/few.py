"""The method for few examples, or for a word list alone: a span head on a frozen BERT, scored by cross-validation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

from addnorm.core.config import FINE_TUNING, duration
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Rows
from addnorm.data.tabular.split import out_of_fold
from addnorm.methods.base import Baseline, Fitted, Method
from addnorm.methods.entities.examples import size_of
from addnorm.methods.entities.method import EntityMethod
from addnorm.methods.entities.predictor import EntityPredictor, EntitySpec
from addnorm.methods.entities.problem import FEWEST_TO_SCORE, FewEntitiesProblem, marked_rows
from addnorm.methods.finetune.method import default_base
from addnorm.methods.finetune.presets import FineTuneOptions
from addnorm.methods.span_baselines import entity_baselines, word_baseline
from addnorm.tasks.base.task import Task
from addnorm.tasks.problem.earlier import WarmStart
from addnorm.tasks.problem.source import Source
from addnorm.tasks.tag import Tag

if TYPE_CHECKING:
    from addnorm.methods.entities.heads import HeadTrainer
    from addnorm.train.run import Run

_MOST_ROWS, _MOST_TOKENS = 1000, 50_000  # Of the labelled rows. With more, training BERT's top layers pays.
_DEPTH_SHARE = 2 / 3  # A head learns entities best from these layers. The top ones are given over to masked words.
_WITH_VALIDATION = (*FINE_TUNING, "valid_rows", "valid_share", "split_by_time", "class_weight", "weight")


@dataclass(frozen=True, kw_only=True)
class FewEntitiesSpec(EntitySpec):
    kind = "few_entities"


@dataclass(frozen=True, kw_only=True)
class FewEntitiesMethod(EntityMethod):
    kind = FewEntitiesSpec.kind
    Spec, Problem = FewEntitiesSpec, FewEntitiesProblem
    warm_start = WarmStart.ENCODER
    unused_note = "probe"

    @classmethod
    def suits(cls, source: Source, task: type[Task]) -> bool:
        """Return whether the settings ask for this method, or leave the choice open and the labelled rows are few."""
        settings = source.settings
        if not (is_of_entities := super().suits(source, task)) or settings.few_labels:
            return is_of_entities
        has_head = source.earlier is not None and source.earlier.warm_start is not WarmStart.ENCODER
        is_open = not (settings.few_labels is False or settings.given_among(_WITH_VALIDATION) or has_head)
        if not (is_open or settings.words):
            return False
        with collect(muted=True):
            found = cast(type[Tag], task).find(source.rows, settings)
            if (source.rows.strings(found.target) != "[]").sum() > _MOST_ROWS:
                return False
            texts = marked_rows(source, found)[0].texts(found.text)
        is_unscored = bool(settings.words) and len(texts) < FEWEST_TO_SCORE
        return is_unscored or (is_open and len(texts) <= _MOST_ROWS and sum(map(size_of, texts)) <= _MOST_TOKENS)

    @classmethod
    def propose(cls, problem: Any, options: FineTuneOptions) -> Self:
        usual = default_base(str(problem.language), full_size=False, cased=True)
        options = replace(options, pretrained=None)
        return cls(options=options, base_name=options.base or usual, int8=options.precision == "auto")

    def reads(self) -> set[str]:
        return {"seed", "time", "base", "max_length", "precision"}

    def note_unread(self, names: Sequence[str]) -> None:
        Method.note_unread(self, names)

    def _with_new_spec(self, problem: Any) -> Self:
        assert self.base
        layers = self.base.config.layers
        layers = layers if self.base.is_ours else math.ceil(_DEPTH_SHARE * layers)
        options = replace(self.options, layers=layers, freeze=None)
        sized = EntityMethod._with_new_spec(replace(self, options=options), problem)
        return replace(self, network=sized.network)

    def baselines(self, problem: Any) -> list[Baseline]:
        if not (problem.is_one_table and problem.is_scored):
            return super().baselines(problem) if problem.is_scored else []
        table, task = problem.train.whole, problem.task

        def predict(rest: Rows, held_out: Rows) -> Any:
            return entity_baselines(task, table.take(rest), table.take(held_out))[0].predictions

        looked_up = out_of_fold(problem.scoring_folds, predict)[problem.valid.rows]
        dictionary = Baseline("dictionary", message("baseline-dictionary"), looked_up)
        return [dictionary, *word_baseline(problem.validation_words, problem.valid.table.texts(task.text))]

    def trainer(self, problem: Any, run: Run) -> HeadTrainer:
        from addnorm.methods.entities.heads import HeadTrainer

        assert self.base
        return problem.once(HeadTrainer, problem, self.spec, self.base, run.hardware, self.int8)

    def prepare(self, problem: Any, run: Run) -> Self:
        if self.options.time and (seconds := self.trainer(problem, run).seconds()) > self.options.time:
            notify(message("time-too-short", time=duration(seconds)))
        return self

    def plan_facts(self, problem: Any, run: Run) -> dict[str, Any]:
        layers, scored = self.spec.config.layers, len(problem.valid.rows) * problem.is_scored
        return self.facts(problem) | {
            "network": self.spec.describe(),
            "recipe": {"steps": 0, "valid_rows": scored, "seed": self.options.seed, "layers": layers, "freeze": layers},
            "epochs": 0.0,
            "estimated_seconds": round(self.trainer(problem, run).seconds(), 1),
        }

    def fit(self, problem: Any, run: Run) -> Fitted:
        from addnorm.methods.neural.runtime import TorchForward

        trainer = self.trainer(problem, run)
        spec = replace(cast(EntitySpec, self.spec), members=1 + len(trainer.folds))
        network, calibration, task, uses_unlabelled, held_out = trainer.learn()
        whole = replace(calibration, words=problem.words)
        if not problem.is_one_table:
            calibration, held_out = whole, trainer.held_out(network, problem.valid, problem.words)
        folds = len(trainer.folds) if problem.is_one_table and problem.is_scored else 0
        return Fitted(
            predictor=EntityPredictor(task=task, spec=spec, forward=TorchForward(network, spec), calibration=whole),
            predictions=calibration.predictions(task, held_out) if held_out and problem.is_scored else None,
            results={
                **{"best_step": 0, "last_step": 0, "loss_curve": [], "folds": folds},
                "learnt_from": {"names": False, "unlabelled": uses_unlabelled},
            },
        )

    def repeat_settings(self, problem: Any) -> dict[str, Any]:
        return {}
