"""`compare`: train each variant over several seeds on one split, and say whether they differ."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np

from addnorm.analysis.significance import cross_selected, gap
from addnorm.config import PRETRAINING, READING, Settings, spell_duration
from addnorm.display import pages
from addnorm.display.callback import showing_progress
from addnorm.display.curves import check_picture, draw_curves
from addnorm.errors import ConfigError, DataError, listing, plural
from addnorm.files import PathLike, user_path
from addnorm.fitting.planner import Choice, base_shape
from addnorm.fitting.preparation import prepare_lesson, prepare_network, run_baselines, usual_quality
from addnorm.fitting.schedule import TimeBudget, cpu_budget, full_recipe
from addnorm.io.read import Data
from addnorm.metrics import Floats, Metrics
from addnorm.notices import collect, notify
from addnorm.tasks.lesson import TaskLesson
from addnorm.tasks.shortcuts import preset_index
from addnorm.tasks.survey import Survey, idle_settings, survey
from addnorm.tasks.translation.sides import read_training_table, why_translate
from addnorm.terminal import log, number
from addnorm.train.budget import SAFETY, Clock, Speed
from addnorm.train.hardware import choose_device, training_scope
from addnorm.train.loop import Trainer
from addnorm.train.recipe import Recipe

_MOST_RUNS = 500
_FEWEST_ROWS = 20  # Below this, a margin means nothing.
# Where one of these is varied, shortcuts would differ with it, and take the credit or the blame.
_SHAPING = {"base", "layers", "freeze", "pretrained"}
# Variants must be scored on the same rows for the same thing.
_FIXED = (
    *(*READING, *PRETRAINING, "target", "task", "types", "seed", "time", "device"),
    *("valid_share", "valid_rows", "split_by_group", "split_by_time"),
)


@dataclass(frozen=True)
class _Variant:
    name: str
    changes: dict[str, Any]
    settings: Settings
    found: Survey
    lesson: TaskLesson
    recipe: Recipe
    speed: Speed
    loading: float  # Seconds to build the network.

    @classmethod
    def prepare(cls, changes: dict[str, Any], settings: Settings, quality: str, found: Survey, clock: Clock) -> Self:
        lesson = prepare_lesson(found, settings, clock)
        recipe = full_recipe(lesson, lesson.defaults, settings)
        if config := base_shape(lesson):  # By name alone: the clock must not treat the variants differently.
            choice = Choice.at(preset_index(quality, config), lesson, settings, quality)
            lesson, settings, recipe = choice.lesson, choice.settings, choice.full
            if quality != "best":
                notify(
                    f"{_name(changes)} keeps {plural(settings.layers or 0, 'layer')}, {settings.freeze} of them frozen."
                )
        timer = Clock()
        network, loading = prepare_network(lesson, settings), timer.seconds
        speed = TimeBudget.measure(network, lesson, recipe, replace(settings, time=100.0), clock).speed
        return cls(_name(changes), changes, settings, found, lesson, recipe, speed, loading)

    @property
    def seconds(self) -> float:
        return self.loading + self.speed.seconds(self.recipe)

    def shortened(self, share: float) -> Self:
        return replace(self, recipe=replace(self.recipe, steps=math.ceil(share * self.recipe.steps)))

    def train(self, seed: int, verbose: bool) -> tuple[Metrics, Floats, list[dict[str, Any]]]:
        """Return the scores, the error on each validation row, and the history."""
        seen: list[Floats] = []
        lesson = replace(self.lesson, seen=seen)
        recipe = replace(self.recipe, seed=seed)
        network = prepare_network(lesson, replace(self.settings, seed=seed))
        with showing_progress(recipe, 0, lesson.inputs.work_unit, [lesson.task.headline], verbose) as callback:
            history = Trainer(network, lesson, recipe, lesson.hardware).run(callback).progress.history
        truth = lesson.valid_truth(recipe.valid_rows)
        predictions = cross_selected(seen, lambda guess, rows: lesson.error(guess, truth[rows]))
        task = lesson.task.tuned(predictions, truth)
        return task.score(predictions, truth), task.row_errors(predictions, truth), history


def _name(changes: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in changes.items())


def _combinations(vary: Mapping[str, Sequence[Any]], given: Mapping[str, Any], seeds: int) -> list[dict[str, Any]]:
    if not isinstance(seeds, int) or seeds < 2:
        raise ConfigError(f"--seeds {seeds} shows no spread. Give a whole number, 2 or more.")
    if not vary or not isinstance(vary, Mapping):
        raise ConfigError("Say what to compare, as in --vary base=A,B.")
    for name, values in vary.items():
        if name in _FIXED:
            raise ConfigError(f"{name} cannot be varied: all variants share it. Vary a setting such as base or lr.")
        if given.get(name) is not None:
            raise ConfigError(f"{name} is both given and varied. Leave one of the two out.")
        if not isinstance(values, list | tuple) or len(values) < 2:
            raise ConfigError(f"--vary {name} needs two or more values, as in --vary {name}=A,B.")
        parsed = [getattr(Settings.of({name: value}), name) for value in values]
        if any(parsed.count(value) > 1 for value in parsed):
            raise ConfigError(f"--vary {name} has the same value twice in {listing(values)}. Give each once.")
    if (runs := seeds * math.prod(map(len, vary.values()))) > _MOST_RUNS:
        raise ConfigError(f"That makes {runs:,} runs; the limit is {_MOST_RUNS}. Vary less, or lower --seeds.")
    plain = [[os.fspath(v) if isinstance(v, os.PathLike) else v for v in values] for values in vary.values()]
    return [dict(zip(vary, values, strict=True)) for values in product(*plain)]


def _fit_to_budget(variants: list[_Variant], seeds: int, clock: Clock) -> list[_Variant]:
    """Every variant keeps the same share of its steps, so that a quicker network is not trained for longer."""
    budget = cpu_budget(variants[0].lesson, variants[0].settings)

    def cost(share: float) -> float:
        return seeds * sum(variant.shortened(share).seconds for variant in variants)

    if budget is None or cost(1) <= (left := SAFETY * (budget - clock.seconds)):
        return variants
    needed = spell_duration(1.05 * (clock.seconds + cost(1) / SAFETY))
    share = next((percent / 100 for percent in range(99, 0, -1) if cost(percent / 100) <= left), None)
    if variants[0].settings.has_length or share is None:
        raise ConfigError(
            f"The {seeds * len(variants)} runs need about {needed} here, and do not fit in {spell_duration(budget)}. "
            "Raise --time, or lower --seeds or --steps."
        )
    notify(f"To fit in {spell_duration(budget)}, every run takes {share:.0%} of its steps. --time {needed} runs all.")
    return [variant.shortened(share) for variant in variants]


def _verdict(errors: Mapping[str, Floats], headline: str) -> dict[str, Any]:
    """The best mean against each of the others."""
    best, *others = sorted(errors, key=lambda name: errors[name].mean())
    gaps = {name: gap(errors[best], errors[name], math.comb(len(errors), 2)) for name in others}
    is_few = errors[best].shape[1] < _FEWEST_ROWS
    close = [name for name, (difference, margin) in gaps.items() if difference <= margin or is_few]
    rival = (close or others)[0]
    lead = f"{number(gaps[rival][0])} in {headline} (95% margin {number(gaps[rival][1])})"
    if not close:
        verdict = f"{best} is clearly {'best' if others[1:] else 'better'}: it leads {rival} by {lead}."
    else:
        beaten = f" It is clearly better than the other {len(others) - len(close)}." if len(close) < len(others) else ""
        verdict = (
            f"There is no clear difference between {' and '.join([best, *close])}: the first leads by {lead}.{beaten}"
        )
    verdict += f" Under {_FEWEST_ROWS} validation rows never show a clear one." * is_few
    differences = {name: {"difference": difference, "margin": margin} for name, (difference, margin) in gaps.items()}
    return {"winner": None if close else best, "verdict": verdict, "behind_the_best": differences}


def _prepare(
    data: Data, valid: Data, given: Mapping[str, Any], combinations: list[dict[str, Any]], clock: Clock
) -> list[_Variant]:
    """Whatever is wrong with any variant comes up here, before one of them trains."""
    all_settings = [Settings.of({**given, **changes}) for changes in combinations]
    is_reshaped = bool(combinations[0].keys() & _SHAPING)
    table = read_training_table(data, all_settings[0])
    if any(why_translate(table, settings) for settings in all_settings):
        raise ConfigError("compare takes no translation. To compare translation models, fit and evaluate each.")
    qualities = [settings.quality or ("best" if is_reshaped else usual_quality(settings)) for settings in all_settings]
    surveys = [survey(table, one, valid, quality=quality) for one, quality in zip(all_settings, qualities, strict=True)]
    first = surveys[0]
    if idle := [n for n in combinations[0] if all(n in idle_settings(s.task, s.is_text, s.base) for s in surveys)]:
        raise ConfigError(f"{listing(idle)} has no effect on this model, so the variants would be alike. Vary another.")
    if any(not np.array_equal(found.valid.rows, first.valid.rows) for found in surveys):
        raise ConfigError("These variants would be validated on different rows. Fix the rows with --valid FILE.")
    if min(len(first.valid.rows), all_settings[0].valid_rows or math.inf) < 2:
        raise DataError("One validation row cannot tell variants apart. Give more rows, or --valid FILE.")
    return [
        _Variant.prepare(*parts, clock) for parts in zip(combinations, all_settings, qualities, surveys, strict=True)
    ]


def _drawn(results: list[dict[str, Any]], task: str, picture: Path) -> Path | None:
    loss = "squared error over the target's variance" if task == "regress" else "log loss"
    try:
        draw_curves({result["name"]: result["histories"] for result in results}, loss, picture)
    except OSError as error:  # The scores are still worth having.
        notify(f"The curves could not be written to {picture} ({error.strerror or error}).")
        return None
    return picture


def run_comparison(
    data: Data,
    valid: Data,
    given: Mapping[str, Any],
    vary: Mapping[str, Sequence[Any]],
    seeds: int,
    picture: Path | None,
    verbose: bool,
    clock: Clock,
) -> dict[str, Any]:
    combinations, settings = _combinations(vary, given, seeds), Settings.of(given)
    if picture:
        check_picture(picture)
    with collect() as warnings, training_scope(choose_device(settings.device)):
        variants = _prepare(data, valid, given, combinations, clock)
        if any(variant.settings.class_weight for variant in variants):
            notify("compare ranks by plain accuracy, which class weights give up on purpose. fit shows each class.")
        task, rows = variants[0].found.task, variants[0].recipe.valid_rows
        baselines = run_baselines(variants[0].found, variants[0].lesson, settings)
        truth = variants[0].lesson.valid_truth(rows)
        variants = _fit_to_budget(variants, seeds, clock)
        if verbose:
            expected = spell_duration(seeds * sum(variant.seconds for variant in variants))
            log(f"Training {plural(len(variants), 'variant')} with {seeds} seeds each, in about {expected}")
        results, errors = [], {}
        for variant in variants:
            runs = []
            for seed in range(settings.seed, settings.seed + seeds):
                runs.append(variant.train(seed, verbose))
                if verbose:
                    log(f"{variant.name}  seed {seed}  {task.headline} {number(runs[-1][0][task.headline])}")
            scores = [metrics[task.headline] for metrics, _, _ in runs]
            errors[variant.name] = np.array([row_errors for _, row_errors, _ in runs])
            results.append(
                {
                    "name": variant.name,
                    "settings": variant.changes,
                    "steps": variant.recipe.steps,
                    "mean": float(np.mean(scores)),
                    "std": float(np.std(scores, ddof=1)),
                    "scores": scores,
                    "histories": [history for _, _, history in runs],
                }
            )
        picture = picture and _drawn(results, task.name, picture)
    return {
        "task": task.name,
        "metric": task.headline,
        "rows": rows,
        "seeds": seeds,
        "variants": results,
        "baselines": {baseline.name: baseline.scored(task, truth) for baseline in baselines},
        "curves": picture and str(picture),
        **_verdict(errors, task.headline),
        "warnings": list(warnings),
    }


def compare(
    data: Data,
    target: str | None = None,
    *,
    vary: Mapping[str, Sequence[Any]],
    seeds: int = 3,
    valid: Data = None,
    out: PathLike | None = None,
    verbose: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Train every combination in `vary`, such as `{"base": [a, b]}`, and return what `compare --json` prints.

    With `out`, a .png or .svg file, the training and validation curves are drawn there.
    """
    picture = None if out is None else user_path(out)
    result = run_comparison(data, valid, {"target": target, **settings}, vary, seeds, picture, verbose, Clock())
    if verbose:
        log(pages.comparison(result))
    return result
