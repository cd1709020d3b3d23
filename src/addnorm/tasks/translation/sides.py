"""Finding the source and the target in what the user gave: a table's two columns, or two aligned files."""

from collections.abc import Sequence

import numpy as np

from addnorm.config import Settings
from addnorm.errors import ConfigError, DataError, listing, plural
from addnorm.files import user_path
from addnorm.io.lines import SOURCE, TARGET, is_lines, read_aligned, read_line_table
from addnorm.io.read import Data, read_table
from addnorm.io.table import Table, match_name
from addnorm.notices import collect, notify
from addnorm.tabular.schema import mean_words
from addnorm.tabular.target import guess_task, named_column
from addnorm.tasks.choice import recognised

_FEWEST_TO_GUESS = 21  # Distinct targets. Fewer may be classes.


def _asked_by(settings: Settings) -> str | None:
    """The flag that asks for translation, if one does."""
    flags = [f"--{name.replace('_', '-')}" for name in settings.among(["target_file", "source"])]
    if flags and settings.task not in (None, "translate"):
        raise ConfigError(f"{flags[0]} is for translating, not for --task {settings.task}. Leave one of them out.")
    return "--task" if settings.task == "translate" else next(iter(flags), None)


def read_training_table(data: Data, settings: Settings) -> Table:
    """The table for any task of `fit`; two aligned files become one."""
    is_asked = _asked_by(settings)
    if settings.target_file is not None:
        return read_aligned(data, settings.target_file, settings)
    if is_asked and not (settings.target or settings.source) and is_lines(data, None, settings):
        raise DataError(
            f"{data} is not a table with a header. Give the other side's lines as --target-file, or add a row of "
            "column names and name one with --target."
        )
    return read_table(
        data, settings, [name for name in (settings.target, settings.source) if name] + settings.target_parts
    )


def _named_target(table: Table, settings: Settings) -> str | None:
    return table.find(settings.target, "to use as the target") if settings.target else match_name(TARGET, table.columns)


def _others(table: Table, taken: str, settings: Settings) -> list[str]:
    ignored = {table.find(name, "to ignore") for name in settings.ignore}
    return [name for name in table.columns if name != taken and name not in ignored]


def _holds_texts(table: Table, name: str, least_words: float, least_distinct: float = 0.5) -> bool:
    """Words that seldom repeat, and not codes like S001."""
    cells = table.strings(name).drop_nulls()
    sample = cells.gather_every(1 + len(cells) // 1000)
    are_codes = sample.str.contains(r"^[!-~]*\d[!-~]*$").all()
    return mean_words(sample) >= least_words and cells.n_unique() > least_distinct * len(cells) and not are_codes


def why_translate(table: Table, settings: Settings, by_form: bool = True) -> str | None:
    """The reason to take this job for translation, or None if it is another task. `by_form` is as in `choose_task`."""
    if flag := _asked_by(settings):
        return f"set with {flag}"
    is_list = settings.target_parts and not named_column(table, settings.target)
    target = None if settings.task or is_list else _named_target(table, settings)
    if target is None or not _holds_texts(table, target, 3) or table.strings(target).n_unique() < _FEWEST_TO_GUESS:
        return None
    has_source = any(_holds_texts(table, name, 3) for name in _others(table, target, settings))
    with collect(muted=True):
        are_amounts = guess_task(table, target)[0] == "regress"  # With a long unit, they look like words.
    is_other = are_amounts or (by_form and recognised(table, settings))
    return "the target is text, and seldom repeats" if has_source and not is_other else None


def _other_side(table: Table, taken: str, flag: str, settings: Settings) -> str:
    others = _others(table, taken, settings)
    if not others:
        raise DataError(
            f"{table.source} has no column beside {taken!r}. Add one, or give two files with --target-file."
        )
    if len(others) == 1:
        return others[0]
    found = [name for name in others if _holds_texts(table, name, 0.5, least_distinct=0.05)]
    if len(found) != 1:
        raise DataError(
            f"{table.source}: the partner of {taken!r} could be {listing(found or others)}. Name it with {flag}."
        )
    unused = listing(name for name in others if name != found[0])
    notify(f"Column {found[0]!r} is paired with {taken!r}, and {unused} will not be used. {flag} names another.")
    return found[0]


def find_sides(table: Table, settings: Settings) -> tuple[str, str]:
    """The source and target columns."""
    if settings.target_file is not None:
        return SOURCE, TARGET
    source = settings.source and table.find(settings.source, "to use as the source")
    target = _named_target(table, settings)
    if target is None and not source:
        raise DataError(
            f"Say which column to write with --target. The header of {table.source} has {listing(table.columns, 20)}; "
            "if those are texts, add a row of column names above them."
        )
    target = target or _other_side(table, str(source), "--target", settings)
    if source == target:
        raise ConfigError(f"{target!r} is both the source and the target. Give --source another column.")
    return source or _other_side(table, target, "--source", settings), target


def _require(table: Table, columns: Sequence[str]) -> None:
    for name, flag in zip(columns, ("--source", "--target"), strict=False):
        if match_name(name, table.columns) is None:
            raise DataError(
                f"{table.source} has no column {name!r}; its header has {listing(table.columns, 20)}. Rename the "
                f"column to {name!r}. predict and evaluate can instead be given its name with {flag}."
            )


def read_pairs(data: Data, target_file: str | None, sides: tuple[str, str], settings: Settings, flag: str) -> Table:
    """More pairs for a known source and target. `flag` is how the user gives `target_file`."""
    if target_file is not None:
        return whole_pairs(read_aligned(data, target_file, settings, sides), sides)
    if is_lines(data, sides[0], settings):
        raise DataError(f"{data} has no columns {listing(sides)}. If it holds one side's lines, add {flag}.")
    table = read_table(data, settings, sides)
    _require(table, sides)
    return whole_pairs(table, sides)


def read_sources(data: Data, source: str, settings: Settings) -> Table:
    """The rows to translate."""
    if is_lines(data, source, settings):
        return read_line_table(user_path(data), source, settings)
    table = read_table(data, settings, [source])
    _require(table, [source])
    return table


def whole_pairs(table: Table, sides: tuple[str, str]) -> Table:
    """Leave out, and count, the pairs with an empty side."""
    keep = (table.strings(sides[0]).is_not_null() & table.strings(sides[1]).is_not_null()).to_numpy()
    if not keep.any():
        raise DataError(f"{table.source}: no {table.place_word} has text in both {listing(sides)}. Fill both sides in.")
    if not keep.all():
        first = table.place(int(keep.argmin()))
        notify(f"{table.source}: left out {plural(int((~keep).sum()), 'pair')} with an empty side (first at {first}).")
    return table.take(np.flatnonzero(keep))
