"""The training flow that all tasks share, and its Python entry points `fit` and `pretrain`."""

from collections.abc import Sequence
from typing import Any

from addnorm.core.config import chosen_language
from addnorm.core.files import PathLike, user_path
from addnorm.core.terminal import log
from addnorm.data.io.read import Data
from addnorm.methods.mixed.method import fit_components
from addnorm.methods.neural.timing import fit_to_budget, train, training_module
from addnorm.methods.profiles import profile_data
from addnorm.model import Model
from addnorm.pipeline.cross_validation import with_cross_validation
from addnorm.pipeline.run import Request, open_run
from addnorm.pipeline.summary import summarise
from addnorm.report.views import pages_for


def run_training(request: Request) -> Model | None:
    """Plan, train, score and save a model. Under torchrun, every process but rank 0 returns None."""
    with open_run(request) as run:
        source = run.read_data()
        with run.preparing(source):
            if run.is_resumed:
                plan, dataset = run.load_plan(source)
            else:
                plan, dataset = profile_data(source).make_plan()  # `inspect` stops at the profile.
        run.check_data(plan, dataset)
        if plan.settings.folds and not run.is_resumed:
            plan = with_cross_validation(plan, dataset, run_training)
        plan, dataset = fit_components(plan, dataset)
        # Baselines are computed before the schedule is fixed, so that the time budget includes them.
        baselines = training_module(plan, dataset).baselines() if run.context.is_main else []
        if not run.is_resumed:
            plan = fit_to_budget(plan, dataset, request.clock)
            run.save_plan(plan, dataset)
        run.show_plan(plan)
        result = train(plan, dataset, run.state_file, [run], run.context)
        if not run.context.is_main:
            return None
        with run.keeping(result.state):
            run.finish(model := summarise(run, plan, dataset, result, baselines))
    return model


def _run_from_python(request: Request) -> Model:
    with chosen_language(request.given.get("lang")):
        model = run_training(request)
        assert model  # Only the command line runs distributed, so this process has rank 0.
        if request.verbose:
            log(pages_for(model.task).summary(model.facts))
    return model


def fit(
    data: Data,
    target: str | Sequence[str] | None = None,
    *,
    out: PathLike | None = None,
    valid: Data = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Model:
    """Train a model that predicts the column `target` from the others. Several targets must each be 0 or 1.

    `data` and `valid` are paths, or pandas or Polars frames; `data` may also be a list of paths.
    With `out`, the model is saved there, and a run that
    is interrupted can continue with `resume=True`. `settings` are the command-line options, with `_` for `-`:
    `time="10m"`, `base="..."`, `ignore=["id"]`, `types={"zip": "category"}`. docs/reference.md lists them.
    """
    folder = None if out is None else user_path(out)
    return _run_from_python(Request(data, {"target": target, **settings}, valid, folder, resume, overwrite, verbose))


def pretrain(
    corpus: Data,
    *,
    out: PathLike | None = None,
    valid: Data = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Model:
    """Pre-train a BERT on raw text, either from scratch at a given `size` or starting from a `base` model.

    `corpus` is a path or a list of paths (text files, folders, `.gz` files, tables), or a table in memory such as
    `{"text": texts}`. The other arguments are those of `fit`; docs/reference.md lists the settings.
    """
    folder = None if out is None else user_path(out)
    return _run_from_python(Request(corpus, settings, valid, folder, resume, overwrite, verbose, is_corpus=True))
