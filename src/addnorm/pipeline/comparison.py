"""`compare`: train each variant with several seeds on one split, and test whether the variants differ."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from addnorm.analysis.significance import cross_selected, gap
from addnorm.core.arrays import Floats
from addnorm.core.config import (
    LABEL_READING,
    LAYOUT,
    PRETRAINING,
    READING,
    Settings,
    chosen_language,
    duration,
    format_duration,
)
from addnorm.core.errors import ConfigError, DataError, WriteError, listing
from addnorm.core.files import PathLike, user_path, writing
from addnorm.core.messages import Message, joined, message, translate
from addnorm.core.messages.storage import plain
from addnorm.core.notices import collect, notify
from addnorm.core.progress import inform, verbosity
from addnorm.core.terminal import log, number
from addnorm.data.io.outputs import Output
from addnorm.data.io.read import Data
from addnorm.methods.labelled import score_baselines
from addnorm.methods.neural.frozen import sharing_frozen
from addnorm.methods.neural.method import LabelledNetworkMethod
from addnorm.pipeline.attempt import hardware_for
from addnorm.pipeline.choose import choose_network, make_source, note_unread, unread_settings
from addnorm.pipeline.source import read_training_table
from addnorm.report import pages
from addnorm.report.curves import claim_picture, draw_curves
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.choice import choose_task
from addnorm.tasks.metrics import Metrics
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.train.budget import SAFETY, Clock
from addnorm.train.hardware import Hardware, choose_device, training_scope
from addnorm.train.protocol import Callback, Validation
from addnorm.train.run import Run
from addnorm.train.schedule import TimeBudget

_MAX_RUNS = 500
_MIN_VALID_ROWS = 20  # With fewer validation rows, no difference is reported as significant.
# Varying one of these makes `quality` default to "best": a faster preset would differ by variant and confound them.
_NETWORK_SETTINGS = {"base", "layers", "freeze", "pretrained"}
# Settings that cannot be varied, because all variants must be scored on the same rows and the same target.
_FIXED = (
    *(*READING, *LAYOUT, *LABEL_READING, *PRETRAINING, "target", "task", "types", "seed", "time", "device"),
    *("valid_share", "valid_rows", "split", "split_by_group", "split_by_time", "ngrams", "ngram_rows", "effort"),
)


class _PredictionRecorder(Callback):
    """A callback that records the predictions of every validation."""

    def __init__(self) -> None:
        self.predictions: list[Floats] = []

    def validated(self, entry: Mapping[str, Any], validation: Validation) -> None:
        self.predictions.append(validation.predictions)


@dataclass(frozen=True)
class _Variant:
    """One combination of the varied settings (`changes`), with its problem, its method and its measured speed."""

    changes: dict[str, Any]
    problem: LabelledProblem
    method: LabelledNetworkMethod[Any]
    hardware: Hardware
    budget: TimeBudget

    @classmethod
    def prepare(cls, changes: dict[str, Any], problem: LabelledProblem, method: LabelledNetworkMethod[Any]) -> Self:
        """Plan and time one variant. Its preset depends on `quality`, never on its speed, to keep comparison fair."""
        settings = problem.settings
        if given := settings.given_among(["metric", "cost", "folds", "threshold"]):
            raise ConfigError(message("run-compare-refuses", name=given[0]))
        problem = replace(problem, task=replace(problem.task, metric=None))
        run = Run(hardware_for(method, settings), problem.source.clock, save_every=settings.checkpoint_every)
        method = method.set_up(problem).with_helpers(problem, run)
        method = method.without_time_limit(method.module(problem, run.hardware).size)
        if method.facts(problem)["base"] and (decided := method.decided())["quality"] != "best":
            notify(message("compare-layers", variant=_name(changes), count=decided["layers"], frozen=decided["freeze"]))
        timed = replace(method, options=replace(method.options, time=100.0))  # Timing takes 1% of this: 1 s.
        budget = timed.time_budget(problem, run, is_timed=settings.time is not None)
        return cls(changes, problem, method, run.hardware, budget)

    @property
    def name(self) -> str:
        return _name(self.changes)

    @property
    def seconds(self) -> float:
        return self.budget.building + self.budget.speed.seconds(self.method.recipe)

    def shortened(self, share: float) -> Self:
        recipe = self.method.recipe
        return replace(self, method=self.method.with_recipe(replace(recipe, steps=math.ceil(share * recipe.steps))))

    def run(self, seed: int) -> tuple[Metrics, Floats, list[dict[str, Any]]]:
        """Train with one seed. Return the scores, the error on each validation row, and the history."""
        method = replace(self.method, options=replace(self.method.options, seed=seed))
        method, recorder = method.with_recipe(replace(method.recipe, seed=seed)), _PredictionRecorder()
        history = method.train(self.problem, Run(self.hardware, callbacks=[recorder])).progress.history
        module, rows = method.module(self.problem, self.hardware), method.recipe.valid_rows
        truth = self.problem.valid_truth(rows)
        each = [module.restore_predictions(stored, rows) for stored in recorder.predictions]
        predictions = cross_selected(each, lambda guess, half: module.error(guess, np.arange(len(truth))[half]))
        task = self.problem.task.tuned(predictions, truth)
        return task.score(predictions, truth), task.row_errors(predictions, truth), history


def _name(changes: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in changes.items())


def _combinations(vary: Mapping[str, Sequence[Any]], given: Mapping[str, Any], seeds: int) -> list[dict[str, Any]]:
    if not isinstance(seeds, int) or seeds < 2:
        raise ConfigError(message("run-compare-one-seed", seeds=seeds))
    if not vary or not isinstance(vary, Mapping):
        raise ConfigError(message("run-compare-nothing"))
    for name, values in vary.items():
        if name in _FIXED:
            raise ConfigError(message("run-compare-fixed", name=name))
        if given.get(name) is not None:
            raise ConfigError(message("run-compare-given-and-varied", name=name))
        if not isinstance(values, list | tuple) or len(values) < 2:
            raise ConfigError(message("run-compare-one-value", name=name))
        parsed = [getattr(Settings.of({name: value}), name) for value in values]
        if any(parsed.count(value) > 1 for value in parsed):
            raise ConfigError(message("run-compare-same-value", name=name, values=listing(values)))
    if (runs := seeds * math.prod(map(len, vary.values()))) > _MAX_RUNS:
        raise ConfigError(message("run-compare-too-many", runs=runs, most=_MAX_RUNS))
    choices = [[os.fspath(v) if isinstance(v, os.PathLike) else v for v in values] for values in vary.values()]
    return [dict(zip(vary, values, strict=True)) for values in product(*choices)]


def _fit_to_budget(variants: list[_Variant], seeds: int, clock: Clock) -> list[_Variant]:
    """Shorten all variants by the same share to fit the time budget, so that a faster network gets no extra steps."""
    options = variants[0].method.options
    budget = options.budget(on_cpu=variants[0].hardware.device.type == "cpu")

    def cost(share: float) -> float:
        return seeds * sum(variant.shortened(share).seconds for variant in variants)

    spent = clock.seconds if options.time else 0.0  # Only --time lets a clock decide.
    if budget is None or cost(1) <= (left := SAFETY * (budget - spent)):
        return variants
    needed = format_duration(1.05 * (spent + cost(1) / SAFETY))
    share = next((percent / 100 for percent in range(99, 0, -1) if cost(percent / 100) <= left), None)
    if options.has_length or share is None:
        raise ConfigError(
            message("run-compare-past-time", runs=seeds * len(variants), needed=needed, budget=format_duration(budget))
        )
    notify(message("compare-shortened", budget=format_duration(budget), share=share, needed=needed))
    return [variant.shortened(share) for variant in variants]


def _verdict(errors: Mapping[str, Floats], headline: str) -> dict[str, Any]:
    """Test the variant of lowest mean error against each other one. `errors` holds a (seeds, rows) array for each."""
    best, *others = sorted(errors, key=lambda name: errors[name].mean())
    gaps = {name: gap(errors[best], errors[name], math.comb(len(errors), 2)) for name in others}
    too_few_rows = errors[best].shape[1] < _MIN_VALID_ROWS
    close = [name for name, (difference, margin) in gaps.items() if difference <= margin or too_few_rows]
    rival = (close or others)[0]
    lead = message("result-lead", gap=number(gaps[rival][0]), metric=headline, margin=number(gaps[rival][1]))
    if not close:
        sentences = [message("result-best" if others[1:] else "result-better", best=best, rival=rival, lead=lead)]
    else:
        sentences = [message("result-close", variants=joined("join-names", map(Message, [best, *close])), lead=lead)]
        sentences += [message("result-beats-others", count=len(others) - len(close))] * (len(close) < len(others))
    verdict = joined(
        "join-sentences", sentences + [message("result-too-few-rows", least=_MIN_VALID_ROWS)] * too_few_rows
    )
    differences = {name: {"difference": difference, "margin": margin} for name, (difference, margin) in gaps.items()}
    return {"winner": None if close else best, "verdict": verdict, "behind_the_best": differences}


def _prepare(
    data: Data, valid: Data, given: Mapping[str, Any], combinations: list[dict[str, Any]], clock: Clock
) -> list[_Variant]:
    """Check and plan every variant, so that any error in the settings or the data is raised before the runs start."""
    if any(Settings.of({**given, **changes}).trees for changes in combinations):
        raise ConfigError(message("run-compare-trees"))
    alone = {"ngrams": False, "trees": False}  # Only the networks are compared.
    all_settings = [Settings.of({**given, **changes, **alone}) for changes in combinations]
    varies_network = bool(combinations[0].keys() & _NETWORK_SETTINGS)
    table = read_training_table(data, all_settings[0])
    on_cpu, problems, methods = choose_device(all_settings[0].device).type == "cpu", [], []
    for settings in all_settings:
        task, reason = choose_task(table, settings)
        if not issubclass(task, LabelledTask):
            if task.data_format == DataFormat.MATCHES:
                raise ConfigError(message("run-compare-matching"))
            is_forecast = task.data_format == DataFormat.SERIES
            raise ConfigError(message("run-compare-forecast" if is_forecast else "run-compare-translation"))
        # Without `--quality`, a CPU gets "balanced", and any other device "best".
        source = make_source(data, table, valid, settings, on_cpu and not varies_network, clock=clock)
        problem, method = choose_network(source, task, reason)
        problems.append(problem)
        methods.append(cast(LabelledNetworkMethod[Any], method))
        note_unread(problem, method)
    first = problems[0]
    unread = [unread_settings(*both, combinations[0]) for both in zip(problems, methods, strict=True)]
    if unused := [name for name in combinations[0] if all(name in names for names in unread)]:
        raise ConfigError(message("run-compare-no-effect", settings=listing(unused)))
    if any(not np.array_equal(one.valid.rows, first.valid.rows) for one in problems):
        raise ConfigError(message("run-compare-other-rows"))
    if min(len(first.valid.rows), all_settings[0].valid_rows or math.inf) < 2:
        raise DataError(message("run-compare-one-row"))
    return list(map(_Variant.prepare, combinations, problems, methods))


def _try_draw_curves(results: list[dict[str, Any]], loss: str, picture: Output) -> Path | None:
    try:
        with writing(picture.path):
            draw_curves({result["name"]: result["histories"] for result in results}, loss, picture.path)
    except WriteError as error:  # A failed plot must not lose the scores.
        notify(message("compare-curves-unwritten", path=picture.path, error=error.reason.strerror))
        return None
    picture.record()
    return picture.path


def run_comparison(
    data: Data,
    valid: Data,
    given: Mapping[str, Any],
    vary: Mapping[str, Sequence[Any]],
    seeds: int,
    picture: Path | None,
    verbose: bool,
    clock: Clock,
    overwrite: bool = False,
) -> dict[str, Any]:
    combinations, settings = _combinations(vary, given, seeds), Settings.of(given)
    output, device = picture and claim_picture(picture, overwrite), choose_device(settings.device)
    with collect() as warnings, verbosity(verbose), training_scope(device), sharing_frozen(is_repeated=True):
        variants = _prepare(data, valid, given, combinations, clock)
        if any(variant.problem.settings.class_weight for variant in variants):
            notify(message("compare-class-weights"))
        problem, method = variants[0].problem, variants[0].method
        task, rows = problem.task, method.recipe.valid_rows
        baselines = score_baselines(problem, [*method.baselines(problem), *method.helper_baselines()], rows)
        variants = _fit_to_budget(variants, seeds, clock)
        expected = duration(seeds * sum(variant.seconds for variant in variants))
        inform(translate("result-compare-start", count=len(variants), seeds=seeds, time=expected))
        results, errors = [], {}
        for variant in variants:
            runs = []
            for seed in range(settings.seed, settings.seed + seeds):
                runs.append(variant.run(seed))
                score = number(runs[-1][0][task.headline])
                inform(
                    translate("result-compare-run", variant=variant.name, seed=seed, metric=task.headline, score=score)
                )
            scores = [metrics[task.headline] for metrics, _, _ in runs]
            errors[variant.name] = np.array([row_errors for _, row_errors, _ in runs])
            results.append(
                {
                    "name": variant.name,
                    "settings": variant.changes,
                    "steps": variant.method.recipe.steps,
                    "mean": float(np.mean(scores)),
                    "std": float(np.std(scores, ddof=1)),
                    "scores": scores,
                    "histories": [history for _, _, history in runs],
                }
            )
        picture = _try_draw_curves(results, task.loss_name, output) if output else None
    return {
        "task": task.name,
        "metric": task.headline,
        "rows": rows,
        "seeds": seeds,
        "variants": results,
        "baselines": baselines,
        "curves": picture and str(picture),
        **_verdict(errors, task.headline),
        "warnings": plain(warnings),
    }


def compare(
    data: Data,
    target: str | None = None,
    *,
    vary: Mapping[str, Sequence[Any]],
    seeds: int = 3,
    valid: Data = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Train every combination in `vary`, such as `{"base": [a, b]}`, and return what `compare --json` prints.

    With `out`, a .png or .svg file, the training and validation curves are drawn there. Replacing any file but an
    earlier plot needs `overwrite`.
    """
    picture = None if out is None else user_path(out)
    given = {"target": target, **settings}
    with chosen_language(settings.get("lang")):
        result = run_comparison(data, valid, given, vary, seeds, picture, verbose, Clock(), overwrite)
        if verbose:
            log(pages.comparison(result))
    return result | {name: plain(result[name]) for name in ("baselines", "verdict")}
