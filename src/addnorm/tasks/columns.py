"""Which columns the model reads, and so which network it is."""

import numpy as np
import polars as pl

from addnorm.config import Settings
from addnorm.data.dates import parse_dates
from addnorm.data.delimited import MAX_CELL_LENGTH
from addnorm.data.numbers import parse_numbers
from addnorm.data.schema import IGNORED, ROW_ID, Column, infer_column, mean_words
from addnorm.data.split import split_rows
from addnorm.data.table import Table
from addnorm.errors import ConfigError, DataError, listing
from addnorm.notices import collect, notify
from addnorm.tasks.base import Task
from addnorm.tasks.baselines import constant_predictions, linear_predictions
from addnorm.tasks.holdout import given_types, group_column

_PROBE_ROWS = 3000
_TEXT_MUST_REACH = 0.9  # Of the table's loss. BERT takes minutes where the MLP takes seconds, so a tie is the MLP's.
_PROSE_WORDS = 8  # Longer than a name or a title.
UNREAD_TEXT = "text column; the model reads the table"
_BY_HAND = "set with --type"


def _refuse_long_cells(table: Table, name: str) -> None:
    cells = table.raw(name)
    if cells.dtype == pl.String and len(rows := (cells.str.len_chars() > MAX_CELL_LENGTH).arg_true()):
        raise DataError(
            f"{table.where(rows[0])}, column {name!r}: a cell runs past the limit of {MAX_CELL_LENGTH:,} characters. "
            "Shorten it, or leave the column out with --ignore."
        )


def _typed_by_hand(table: Table, name: str, kind: str) -> Column:
    if kind in ("number", "date"):
        values = parse_numbers(table, name).values if kind == "number" else parse_dates(table, name).days
        if np.isnan(values).all():
            cells = listing(table.strings(name).drop_nulls().head(3)) or "all are empty"
            raise DataError(f"{table.source}, column {name!r}: no cell reads as a {kind} ({cells}). Change its --type.")
    return Column(kind, _BY_HAND)


def _short_texts(table: Table, columns: dict[str, Column], guessed: list[str], base_given: bool) -> list[str]:
    """Short or often repeated texts look like categories or ids. They are text if they are all there is."""
    if any(column.type == "text" for column in columns.values()):
        return []
    words = {
        name: mean_words(table.strings(name).head(_PROBE_ROWS))
        for name in guessed
        if columns[name].type in ("category", IGNORED) and table.strings(name).n_unique() > 1
    }
    if base_given and words:  # The user expects a text: take the phrases, or else the wordiest column.
        return [name for name in words if words[name] >= max(1, min(3, max(words.values())))]
    wordy = [name for name in words if words[name] >= 4]
    are_all = all(name in wordy or column.type == IGNORED for name, column in columns.items())
    return wordy if are_all and len(wordy) <= 2 else []


def type_columns(table: Table, target: str | None, settings: Settings, older_rules: bool = False) -> dict[str, Column]:
    """Every column but the target, as the user typed it or as its cells suggest."""
    ignored = {table.find(name, "to ignore") for name in settings.ignore}
    typed = given_types(table, settings)
    if target in ignored or target in typed:
        raise ConfigError(f"{target!r} is the target, so --ignore and --type do not apply to it. --task sets its kind.")

    group = group_column(table, settings)

    def column(name: str) -> Column:
        if name == group and name not in typed:
            return Column(IGNORED, "the groups of the split; a new group is one that training never saw")
        if name in ignored:
            return Column(IGNORED, "set with --ignore")
        _refuse_long_cells(table, name)
        return _typed_by_hand(table, name, typed[name]) if name in typed else infer_column(table, name, older_rules)

    columns = {name: column(name) for name in table.columns if name != target}
    guessed = [name for name in columns if name not in {*ignored, *typed, group}]
    columns |= dict.fromkeys(
        _short_texts(table, columns, guessed, bool(settings.base or settings.size)), Column("text", "short texts")
    )
    if all(column.type == IGNORED for column in columns.values()):
        columns |= {name: Column("number", "the only input") for name in guessed if columns[name].reason == ROW_ID}
    if unused := [f"{name!r} ({columns[name].reason})" for name in guessed if columns[name].type == IGNORED]:
        more = f" and {len(unused) - 8:,} more" if unused[8:] else ""
        notify(f"Not used: {', '.join(unused[:8])}{more}. --type COLUMN=number, category or text puts one to use.")
    return columns


def _text_wins(
    table: Table, task: Task, texts: dict[str, str], others: dict[str, str], settings: Settings
) -> tuple[bool, str]:
    if given := settings.among(["base", "size", "preset"]):
        return given[0] != "preset", f"--{given[0]} was given"
    strata = task.strata(table, task.target)
    rest, held = split_rows(strata, min(_PROBE_ROWS, len(table)) // 3 or 1, settings.seed)
    if len(rest) > _PROBE_ROWS:
        rest = rest[split_rows(strata[rest], len(rest) - _PROBE_ROWS, settings.seed)[0]]
    train, valid = table.take(rest), table.take(held)
    with collect(muted=True):
        truth = task.encode(valid)
        guesses = [linear_predictions(task, side, train, valid) for side in (texts, others)]
        guesses.append(constant_predictions(task, train, len(valid)))
    text, other, constant = (task.mean_loss(task.score(guess, truth)) for guess in guesses)
    losses = f"a quick linear model's loss is {text:.3g} from the text, {other:.3g} from the rest"
    if text < _TEXT_MUST_REACH * other:
        return True, f"the text tells clearly more ({losses})"
    is_prose = max(mean_words(train.strings(name)) for name in texts) >= _PROSE_WORDS
    if is_prose and other > _TEXT_MUST_REACH * constant:
        return True, f"the other columns tell little ({losses}, {constant:.3g} from nothing)"
    return False, f"the text does not tell clearly more ({losses})"


def choose_inputs(table: Table, task: Task, columns: dict[str, Column], settings: Settings) -> dict[str, Column]:
    """A model reads one or two text columns, or else the other columns. Mark the rest as ignored."""
    texts = {name: "text" for name, column in columns.items() if column.type == "text"}
    others = {name: column.type for name, column in columns.items() if column.type not in ("text", IGNORED)}
    if not texts and not others:
        found = "; ".join(f"{name!r}: {column.reason}" for name, column in list(columns.items())[:8])
        raise DataError(
            f"{table.source} has no column to learn {task.target!r} from ({found or 'it is the only one'}). "
            "Add one, or put one to use with --type COLUMN=text, category or number."
        )
    by_hand = [name for name in texts if columns[name].reason == _BY_HAND]
    if len(by_hand) > 2:
        raise ConfigError(f"--type makes {listing(by_hand)} text, but a model reads two text columns at most.")
    ranked = sorted(texts, key=lambda name: (name not in by_hand, -mean_words(table.strings(name).head(_PROBE_ROWS))))
    pair = {name: "text" for name in texts if name in ranked[:2]}

    use_text = bool(texts)
    left_out: dict[str, Column] = {}
    if texts and others:
        use_text, why = (True, "--type names a text") if by_hand else _text_wins(table, task, pair, others, settings)
        unused, kind = (others, "text") if use_text else (texts, "table")
        cure = " ".join(f"--ignore {name!r}" for name in texts) if use_text else f"--type {ranked[0] + '=text'!r}"
        notify(
            f"A model reads either text or table columns. It reads the {kind}, because {why}; {listing(unused)} "
            f"will not be used. {cure} chooses otherwise."
        )
        left_out = {name: Column(IGNORED, f"{was} column; the model reads the {kind}") for name, was in unused.items()}
    if use_text and ranked[2:]:
        notify(f"A model reads two text columns at most; {listing(ranked[2:])} will not be used. --ignore chooses.")
        left_out |= dict.fromkeys(ranked[2:], Column(IGNORED, "text column; the model reads two at most"))
    return columns | left_out
