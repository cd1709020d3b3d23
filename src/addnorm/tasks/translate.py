"""Translation: any text-to-text task that is learnt from pairs."""

from dataclasses import dataclass

import polars as pl

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.lines import SOURCE, TARGET
from addnorm.data.io.table import Table, match_name
from addnorm.data.tabular.schema import mean_words
from addnorm.data.tabular.target import agreed_rows, find_target, holds_amounts, named_column
from addnorm.tasks.base.task import DataFormat, Task

_COLUMNS = {"prediction": pl.String, "score": pl.Float64, "complete": pl.Boolean}
Translation = tuple[str, float | None, bool]  # One value for each of `_COLUMNS`.
USUAL_BEAMS = 4
_MIN_DISTINCT = 21  # A target column with fewer distinct texts may hold classes.


@dataclass(frozen=True, kw_only=True)
class Translate(Task):
    name = "translate"
    data_format = DataFormat.PAIRS
    headline = "chrf"  # BLEU is 0 for texts of under four words, however right they are.
    names_its_inputs = True
    validation_note = "greedy"
    more_data = "pairs"

    target: str
    bleu_tokenizer: str

    @classmethod
    def recognise(cls, table: Table, settings: Settings) -> Message | None:
        is_list = settings.target_parts and not named_column(table, settings.target)
        if (target := None if is_list else _named_target(table, settings)) is None:
            return None
        with collect(muted=True):
            if settings.check_cells:
                if find_target(table, settings.target) != target:  # Such as a `target` beside a `label`.
                    return None
                rows = agreed_rows(table, table.strings(target).is_not_null().to_numpy(), target)
                table = table.take(rows) if len(rows) < len(table) else table

            def is_side(name: str) -> bool:
                return holds_texts(table, name, 3) and not (settings.check_cells and holds_records(table, name))

            if not is_side(target) or table.strings(target).n_unique() < _MIN_DISTINCT:
                return None
            are_amounts = holds_amounts(table, target)[0]  # With a long unit, they look like words.
        has_source = any(map(is_side, other_columns(table, target, settings)))
        return message("reason-texts") if has_source and not are_amounts else None

    def decode(self, predictions: Array, n_best: int) -> list[pl.Series]:
        """Return the columns that `addnorm predict` adds, from each row's best translations."""
        return [
            pl.Series(f"{name}_{rank + 1}" if rank else name, [best[rank][place] for best in predictions], kind)
            for rank in range(n_best)
            for place, (name, kind) in enumerate(_COLUMNS.items())
        ]


def refuse_other_labels(table: Table, settings: Settings) -> None:
    """Ask, if only its name makes `target` the text to write, and another column looks like a label."""
    if settings.target or not settings.check_cells or table.default_target or match_name(SOURCE, table.columns):
        return
    target = table.find(TARGET, "to use as the target")
    counts = {name: table.strings(name).drop_nulls().n_unique() for name in other_columns(table, target, settings)}
    if labels := [name for name, count in counts.items() if 1 < count < _MIN_DISTINCT]:
        raise DataError(message("pairs-or-classes", source=table.source, target=target, columns=listing(labels)))


def translation_flag(settings: Settings) -> str | None:
    """Return the flag that asks for translation, if one does."""
    names = ["target_file"] if settings.task == "match" else ["target_file", "source"]
    flags = [f"--{name.replace('_', '-')}" for name in settings.given_among(names)]
    if flags and settings.task not in (None, Translate.name):
        raise ConfigError(message("flag-only-for-translating", flag=flags[0], task=settings.task))
    return "--task" if settings.task == Translate.name else next(iter(flags), None)


def _named_target(table: Table, settings: Settings) -> str | None:
    if settings.target:
        return table.find(settings.target, "to use as the target")
    return match_name(TARGET, table.columns) or table.default_target


def holds_records(table: Table, name: str) -> bool:
    """Return whether most of a column's filled cells are JSON objects, or lists of anything but a single value."""
    cells = (sample := table.only([name]).take(slice(None, None, 1 + len(table) // 1000))).values(name)
    nested = [cell for cell in cells if isinstance(cell, list | dict)]
    are_records = any(isinstance(one, dict) or one[1:] or isinstance(one[0], list | dict) for one in nested if one)
    return are_records and 2 * len(nested) > sample.strings(name).count()


def other_columns(table: Table, taken: str, settings: Settings) -> list[str]:
    ignored = {*table.find_all(settings.ignore, "to ignore"), *table.metadata_columns}
    return [name for name in table.columns if name != taken and name not in ignored]


def holds_texts(table: Table, name: str, least_words: float, least_distinct: float = 0.5) -> bool:
    """Return whether a column holds free text: enough words per cell, enough distinct cells, and no codes like S001."""
    cells = table.strings(name).drop_nulls()
    sample = cells.gather_every(1 + len(cells) // 1000)
    are_codes = sample.str.contains(r"^[!-~]*\d[!-~]*$").all()
    return mean_words(sample) >= least_words and cells.n_unique() > least_distinct * len(cells) and not are_codes


def _other_side(table: Table, taken: str, flag: str, settings: Settings) -> str:
    """Return the column that pairs with `taken`: the only other column, or the only other one that holds text."""
    others = other_columns(table, taken, settings)
    if not others:
        raise DataError(message("pairs-one-column", source=table.source, column=taken))
    if len(others) == 1:
        return others[0]
    found = [name for name in others if holds_texts(table, name, 0.5, least_distinct=0.05)]
    if len(found) != 1:
        raise DataError(
            message(
                "pairs-unclear-partner", source=table.source, column=taken, columns=listing(found or others), flag=flag
            )
        )
    unused = listing(name for name in others if name != found[0])
    notify(message("pairs-columns", column=found[0], partner=taken, unused=unused, flag=flag))
    return found[0]


def find_pair_columns(table: Table, settings: Settings) -> tuple[str, str]:
    """Return the names of the source and target columns."""
    if settings.target_file is not None:
        return SOURCE, TARGET
    source = settings.source and table.find(settings.source, "to use as the source")
    target = _named_target(table, settings)
    if target is None and not source:
        raise DataError(message("pairs-target-not-named", source=table.source, columns=listing(table.columns, 20)))
    target = target or _other_side(table, str(source), "--target", settings)
    if source == target:
        raise ConfigError(message("pairs-same-column", column=target))
    return source or _other_side(table, target, "--source", settings), target


def beam_count(settings: Settings) -> int:
    wanted = settings.n_best or 1
    if wanted > (beams := settings.beam or max(USUAL_BEAMS, wanted)):
        raise ConfigError(message("flag-too-few-beams", wanted=wanted, beams=beams))
    return beams
