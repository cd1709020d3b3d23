"""Turning a finished run into a model with its summary, and the command that repeats the run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from addnorm.analysis.intervals import Scored, score_interval
from addnorm.core.config import FLAGS
from addnorm.core.notices import collect
from addnorm.core.shell import command_line
from addnorm.methods.base import Fitted
from addnorm.methods.predictor import Predictor
from addnorm.model import Model
from addnorm.model.kinds import inference_class
from addnorm.pipeline.attempt import Attempt, path_of
from addnorm.pipeline.plan import Plan
from addnorm.tasks.base.labelled import LabelledTask


def summarise(attempt: Attempt, plan: Plan, fitted: Fitted) -> Model:
    """Return the trained model, with its summary and what it keeps of its data."""
    problem, request = plan.problem, attempt.request
    given = problem.repeat_settings() | plan.settings.given() | plan.method.repeat_settings(problem)
    command = (words := request.command_words) and _repeat_command(words, path_of(attempt.valid), given)
    summary = {**plan.facts, **fitted.results, "command": command}
    name = str(request.out) if request.out else Predictor.name
    fitted = replace(fitted, predictor=replace(fitted.predictor, name=name))
    if not fitted.history and fitted.rows is not None and fitted.predictions is not None:  # No step was chosen on them.
        task = cast(LabelledTask, fitted.predictor.task)
        with collect(muted=True):
            summary["interval"] = score_interval(
                Scored(task, fitted.predictions, task.encode(fitted.rows), fitted.rows.groups)
            )
    model = Model(inference_class(problem.task).of_run(problem, fitted), summary, fitted.history, fitted=fitted)
    model.local_paths += attempt.paths
    return model


def _repeat_command(start: list[str], valid: str | None, given: Mapping[str, Any]) -> str:
    """Return the command line that repeats a run, with a fixed number of steps in place of `time` and `epochs`."""
    words = [*start, *(["--valid", valid] if valid else [])]
    for name, value in given.items():
        if name in ("time", "epochs"):
            continue
        if name in ("ignore", "date", "series"):
            words += [word for column in value for word in (f"--{name}", column)]
        elif name == "types":
            words += [word for column, kind in value.items() for word in ("--type", f"{column}={kind}")]
        elif name in ("class_weight", "cost") and isinstance(value, Mapping):
            words += [f"--{name.replace('_', '-')}", ",".join(f"{label}={one!r}" for label, one in value.items())]
        elif name == "classes":
            words += ["--classes", ",".join(code if code == word else f"{code}={word}" for code, word in value.items())]
        elif name in FLAGS:
            words += [f"--{name.replace('_', '-')}", "tab" if value == "\t" else str(value)]
        else:
            words += ["--set", f"{name}={','.join(map(str, value)) if name == 'hidden' else value}"]
    return command_line(*words)
