"""What a generous --time buys a table: more members, and on a large table more steps."""

import math

from addnorm.fitting.schedule import TimeBudget
from addnorm.notices import notify
from addnorm.tasks.ensemble_lesson import EnsembleLesson
from addnorm.tasks.ensemble_plan import LARGE_TABLE
from addnorm.train.recipe import Recipe

_PLANNED = 0.75  # Of the time left. A larger ensemble is slower than its size suggests.
_MOST_MEMBERS, _MOST_LONGER = 64, 4


def grow(lesson: EnsembleLesson, full: Recipe, allowance: TimeBudget) -> tuple[int, int]:
    """Return the members and the steps. What the user gave stays as it is."""
    members, settings = lesson.members, allowance.settings
    room = _PLANNED * allowance.left / allowance.speed.seconds(full)
    longer = 1.0
    if len(lesson.rows_apart) >= LARGE_TABLE and not settings.has_length and room > 1:
        longer = min(_MOST_LONGER, room if settings.members or room < 2 else math.sqrt(room))
    more = settings.members or max(members, min(_MOST_MEMBERS, 2 * int(members * room / longer / 2)))
    steps = int(full.steps * longer)
    if (more, steps) != (members, full.steps):
        notify(f"--time leaves room for {more} members and {steps:,} steps, in place of {members} and {full.steps:,}.")
    return more, steps
