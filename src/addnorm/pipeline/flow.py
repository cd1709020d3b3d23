"""The training flow that all tasks share, and its Python entry points `fit` and `pretrain`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from addnorm.analysis.findings import from_summary
from addnorm.core.config import chosen_language
from addnorm.core.files import PathLike, user_path
from addnorm.core.notices import logging_at_end
from addnorm.core.progress import BRIEF, DETAILED, QUIET
from addnorm.core.terminal import log
from addnorm.data.io.read import Data
from addnorm.model import Model
from addnorm.pipeline.attempt import Attempt, Request, open_attempt
from addnorm.pipeline.cross_validation import cross_validate
from addnorm.pipeline.summary import summarise
from addnorm.report import brief
from addnorm.report.views import pages_for
from addnorm.train.budget import Clock
from addnorm.train.hardware import choose_device, training_scope


@contextmanager
def _using_torch(attempt: Attempt) -> Iterator[None]:
    from addnorm.methods.neural.frozen import sharing_frozen

    with (
        training_scope(choose_device(attempt.settings.device), is_resumed=attempt.is_resumed),
        sharing_frozen(is_repeated=bool(attempt.settings.folds)),
    ):
        yield


def run_training(request: Request) -> Model | None:
    """Plan, train, score and save a model. Under torchrun, every process but rank 0 returns None."""
    with open_attempt(request) as attempt, ExitStack() as stack:
        plan = attempt.first_plan(attempt.read_data())
        stack.enter_context(_using_torch(attempt))  # Only now, so that a mistake about the data is reported quickly.
        attempt.check_data(plan)
        problem, run = plan.problem, attempt.run_of(plan.method)
        facts = {} if attempt.is_resumed else cross_validate(problem, run_training)
        # Baselines are computed before the schedule is fixed, so that the time budget includes them.
        baselines = plan.method.baselines(problem) if run.context.is_main else []
        if not attempt.is_resumed:
            plan = replace(plan, facts=plan.facts | facts).with_method(plan.method.prepare(problem, run), run)
            attempt.save_plan(plan, run)
        attempt.show_plan(plan, run)

        with attempt.keeping():
            clock = Clock()
            if (method := plan.method.advance(problem, run)) is not plan.method:
                attempt.save_plan(later := plan.with_method(method, run), run)
                attempt.show_changes(plan, plan := later, run)
            fitted = method.fit(problem, run)
            if not run.context.is_main:
                return None
            results = {"device": run.hardware.describe(), "training_seconds": round(clock.seconds, 1), **fitted.results}
            fitted = method.score(problem, replace(fitted, results=results, baselines=[*baselines, *fitted.baselines]))
            plan = plan.with_method(fitted.method, run) if fitted.method else plan
            attempt.finish(model := summarise(attempt, plan, fitted))
    return model


def notes_last(verbose: int) -> AbstractContextManager[None]:
    """Hold a run's notes back until its outcome has been printed. Detailed output gives each as it arises."""
    return nullcontext() if verbose >= DETAILED else logging_at_end()


def outcome(model: Model, verbose: int) -> str:
    """Return the verdict on a model that has just been trained, or in detailed output all of its scores."""
    if verbose >= DETAILED:
        return pages_for(model.task).summary(model.facts)
    return brief.outcome(model.facts, model.findings or from_summary(model.summary))


def _run_from_python(request: Request) -> Model:
    with chosen_language(request.given.get("lang")), notes_last(request.verbose):
        model = run_training(request)
        assert model  # Only the command line runs distributed, so this process has rank 0.
        if request.verbose:
            log(outcome(model, request.verbose))
    return model


def fit(
    data: Data,
    target: str | Sequence[str] | None = None,
    *,
    out: PathLike | None = None,
    valid: Data = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: int = BRIEF,
    **settings: Any,
) -> Model:
    """Train a model that predicts the column `target` from the others. Several targets must each be 0 or 1.

    `data` and `valid` are paths, or pandas or Polars frames; `data` may also be a list of paths.
    With `out`, the model is saved there, and a run that is interrupted can continue with `resume=True`.
    `verbose` is 0 for notes alone, 1 for a brief account, and 2 for every detail.
    `settings` are the command-line options, with `_` for `-`:
    `time="10m"`, `base="..."`, `ignore=["id"]`, `types={"zip": "category"}`. docs/reference.md lists them.
    """
    folder, level = None if out is None else user_path(out), verbose or QUIET
    return _run_from_python(Request(data, {"target": target, **settings}, valid, folder, resume, overwrite, level))


def pretrain(
    corpus: Data,
    *,
    out: PathLike | None = None,
    valid: Data = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: int = BRIEF,
    **settings: Any,
) -> Model:
    """Pre-train a BERT on raw text, either from scratch at a given `size` or starting from a `base` model.

    `corpus` is a path or a list of paths (text files, folders, `.gz` files, tables), or a table in memory such as
    `{"text": texts}`. The other arguments are those of `fit`; docs/reference.md lists the settings.
    """
    folder, level = None if out is None else user_path(out), verbose or QUIET
    return _run_from_python(Request(corpus, settings, valid, folder, resume, overwrite, level, is_corpus=True))
