"""Choosing the fine-tuning preset that suits the time budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from addnorm.methods.finetune.presets import FineTuneOptions
from addnorm.methods.neural.method import Budget, NetworkMethod
from addnorm.train.budget import SAFETY, Speed, fit_validation
from addnorm.train.schedule import TimeBudget

_QUICK_SECONDS = 90.0  # A deeper preset than the default is chosen if its whole run takes no longer than this.
# A deeper network cut short does as well as a shallower one, down to this share of its steps, or this many per epoch.
_ENOUGH_SHARE, _ENOUGH_STEPS = 0.6, 300


@dataclass(frozen=True)
class Candidate:
    """One fine-tuning preset applied to a run, with the relative cost of one step."""

    method: NetworkMethod[Any, Any]  # With the recipe that it has before any time limit.
    layers: int
    epochs: int
    cost: float

    @property
    def enough_steps(self) -> int:
        """The fewest steps with which this preset still does as well as a shallower one."""
        steps = self.method.recipe.steps
        enough = min(int(_ENOUGH_SHARE * steps), _ENOUGH_STEPS * self.epochs)
        return steps if self.method.options.has_length else enough

    def seconds(self, steps: int, timed: "Candidate", budget: TimeBudget) -> float:
        """Estimate the time of `steps` steps, from the budget that was measured for the candidate `timed`."""
        speed = Speed(budget.speed.step * self.cost / timed.cost, budget.speed.valid_row * self.layers / timed.layers)
        return speed.seconds(replace(fit_validation(self.method.recipe, speed, min(budget.left, 1e9)), steps=steps))


def choose_candidate(
    candidates: Sequence[Candidate], start: int, options: FineTuneOptions, measure: Budget, *, may_deepen: bool
) -> tuple[Any, TimeBudget]:
    """Return the method of one candidate, and its budget: that at `start` if `--quality` was given, or else by time.

    The cheapest candidate is first. With `may_deepen` and no `--time`, a deeper one than `start` is chosen if quick.
    """
    timed = candidates[start]
    budget = measure(timed.method)
    if options.quality is not None:
        return timed.method, replace(budget, limit=options.time) if options.quality == "best" else budget
    left = SAFETY * budget.left
    if options.time or timed.seconds(timed.enough_steps, timed, budget) > left:
        deeper = [one for one in candidates[1:] if one.seconds(one.enough_steps, timed, budget) <= left]
        fitting = [candidates[0], *deeper]
    else:
        above = candidates[start + 1 :] if may_deepen else []
        deeper = [one for one in above if one.seconds(one.method.recipe.steps, timed, budget) <= _QUICK_SECONDS]
        fitting = [timed, *deeper]
    for chosen in reversed(fitting):  # A candidate's own timing can show that it does not fit after all.
        if chosen.method.options != timed.method.options:
            timed, budget = chosen, measure(chosen.method)
        if chosen.seconds(chosen.enough_steps, timed, budget) <= budget.left:
            break
    return chosen.method, budget
