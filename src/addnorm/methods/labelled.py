"""`LabelledMethod`: the base class of the methods for a table with a target, with their baselines and scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

from addnorm.methods.base import Baseline, Fitted, Method
from addnorm.methods.baselines import fit_constant, linear_baseline
from addnorm.methods.span_baselines import answer_baselines, entity_baselines
from addnorm.tasks.problem.labelled import LabelledProblem

AnyLabelledProblem = TypeVar("AnyLabelledProblem", bound=LabelledProblem)
_SPAN_BASELINES: dict[str, Callable[..., list[Baseline]]] = {"entities": entity_baselines, "answers": answer_baselines}


def score_baselines(problem: LabelledProblem, baselines: Sequence[Baseline], rows: int) -> dict[str, Any]:
    """Return the `baselines` entry of a summary, for the first `rows` validation rows."""
    truth, scores = problem.valid_truth(rows), {}
    for name, description, predictions, _ in baselines:
        metrics = problem.task.tuned(predictions[:rows], truth).score(predictions[:rows], truth)
        scores[name] = {"description": description, "metrics": metrics}
    return scores


@dataclass(frozen=True, kw_only=True)
class LabelledMethod(Method[AnyLabelledProblem]):
    Problem: ClassVar[type[LabelledProblem]] = LabelledProblem

    def facts(self, problem: AnyLabelledProblem) -> dict[str, Any]:
        return {"network": self.kind, "base": None}

    def baselines(self, problem: AnyLabelledProblem) -> list[Baseline]:
        if of_spans := _SPAN_BASELINES.get(problem.task.target_type):
            return of_spans(problem.task, problem.train.table, problem.valid.table)
        return [fit_constant(problem), linear_baseline(problem)]

    def score(self, problem: AnyLabelledProblem, fitted: Fitted) -> Fitted:
        """Tune the task on the held-out predictions, and compare those with the baselines'."""
        if (predictions := fitted.predictions) is None:
            scores = {"metrics": {}, "baselines": {}, "headline": problem.task.headline, "not_beaten": []}
            return replace(fitted, results=fitted.results | scores)
        truth, valid = problem.valid_truth(rows := len(predictions)), problem.valid
        task, theirs = problem.task.tuned(predictions, truth), score_baselines(problem, fitted.baselines, rows)
        error = task.error(metrics := task.score(predictions, truth))
        scores = {
            "metrics": metrics,
            **task.details(predictions, truth),
            "baselines": theirs,
            "headline": task.main_metric(metrics),
            "not_beaten": [name for name, one in theirs.items() if task.error(one["metrics"]) <= error],
        }
        return replace(
            fitted,
            predictor=fitted.predictor.with_task(task),
            results=fitted.results | scores,
            rows=valid.whole.take(valid.rows[:rows]),
            trained_on=problem.train.whole,
        )
