"""Turning a finished run into a model with its summary, and the command that repeats the run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from addnorm.analysis.coverage import calibrate
from addnorm.analysis.evaluation import make_reference
from addnorm.analysis.intervals import Scored, score_interval
from addnorm.analysis.reference import Reference
from addnorm.core.config import FLAGS
from addnorm.core.notices import collect
from addnorm.core.shell import command_line
from addnorm.data.corpus.seen import corpus_reference
from addnorm.data.tabular.split import group_numbers
from addnorm.methods.neural.examples import CorpusDataset, Dataset, LabelledDataset, PairDataset
from addnorm.methods.neural.labelled import RowModule
from addnorm.methods.neural.timing import training_module
from addnorm.methods.neural.training import Outcome, TaskModule, TrainingResult
from addnorm.model import Model
from addnorm.model.kinds import model_class
from addnorm.pipeline.plan import Plan
from addnorm.pipeline.run import Run, path_of
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.task import Baseline
from addnorm.tasks.problem.earlier import earlier_reference


def summarise(run: Run, plan: Plan, dataset: Dataset, result: TrainingResult, baselines: Sequence[Baseline]) -> Model:
    """Return the trained model, with its summary and what it keeps of its data."""
    module, progress, words = training_module(plan, dataset), result.state.progress, run.request.command_words
    outcome, history = result.outcome or module.summarise(result, plan.recipe, baselines), progress.history
    best = progress.best if history else {"metrics": {}, "step": 0}  # A model that is solved for takes no steps.
    summary = {
        **plan.facts,
        "device": module.hardware.describe(),
        "metrics": best["metrics"],
        "best_step": best["step"],
        "last_step": progress.step,
        "loss_curve": [[step, float(f"{loss:.4g}")] for step, loss in progress.curve],
        "training_seconds": round(progress.seconds, 1),
        **outcome.scores,
        "command": words and _repeat_command(words, path_of(run.valid), module.repeat_settings(plan.recipe)),
    }
    task = outcome.task
    if not history and outcome.rows is not None and outcome.predictions is not None and isinstance(task, LabelledTask):
        with collect(muted=True):
            summary["interval"] = score_interval(
                Scored(task, outcome.predictions, task.encode(outcome.rows), outcome.rows.groups)
            )
    if initial := result.initial:
        scores = {"valid_loss": initial.loss, "valid_error": initial.error, "metrics": initial.metrics}
        history = [{"step": 0, "epoch": 0.0, "seconds": 0.0, "train_loss": None, **scores}, *history]
    name = str(run.request.out or "the model")
    spec = outcome.spec or plan.spec
    if outcome.rows is not None and outcome.predictions is not None and "on_training_rows" not in summary:
        spec = replace(spec, conformal=calibrate(outcome.task, spec, outcome.rows, outcome.predictions))
    spec = replace(spec, reference=_reference(module, outcome, baselines))
    model = model_class(plan.task)(outcome.task, spec, outcome.network, summary, history, name)
    model.local_paths += run.paths
    if outcome.rows is not None and isinstance(dataset, LabelledDataset | PairDataset):
        model.examine_training = partial(
            model.examine_validation, dataset.train.whole, outcome.rows, outcome.predictions, baselines
        )
    return model


def _reference(module: TaskModule, outcome: Outcome, baselines: Sequence[Baseline]) -> Reference | None:
    """Return what the model keeps of its training data, and of the data of the model that it goes on from."""
    spec, dataset, task = module.spec, module.dataset, outcome.task
    earlier = earlier_reference(module.settings, of_corpus=isinstance(dataset, CorpusDataset))
    if isinstance(dataset, CorpusDataset):
        return corpus_reference(dataset.train, earlier)
    earlier = earlier if spec.continues else None
    if isinstance(dataset, PairDataset):
        table, source = dataset.train.whole, dataset.sides[0]
        return Reference.of_rows(replace(table, owners=group_numbers(table, source)), {source: "text"}, earlier)
    if not (isinstance(task, LabelledTask) and isinstance(dataset, LabelledDataset) and len(dataset.train.whole)):
        return None
    constant = module.constant_outputs() if isinstance(module, RowModule) else None
    return make_reference(task, spec, dataset.train.whole, outcome.predictions, constant, baselines, earlier)


def _repeat_command(start: list[str], valid: str | None, given: Mapping[str, Any]) -> str:
    """Return the command line that repeats a run, with a fixed number of steps in place of `time` and `epochs`."""
    words = [*start, *(["--valid", valid] if valid else [])]
    for name, value in given.items():
        if name in ("time", "epochs"):
            continue
        if name == "ignore":
            words += [word for column in value for word in ("--ignore", column)]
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
