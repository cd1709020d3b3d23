"""Until format 5 a model read two text columns or else the other columns. A run from then resumes with the same."""

from addnorm.config import Settings
from addnorm.io.table import Table
from addnorm.notices import collect
from addnorm.tabular.schema import IGNORED, Column, mean_words
from addnorm.tabular.split import split_rows
from addnorm.tasks.baselines import linear_predictions
from addnorm.tasks.columns import BY_HAND
from addnorm.tasks.row_task import RowTask

_PROBE_ROWS, _TEXT_MUST_REACH, _PROSE_WORDS = 3000, 0.9, 8


def _text_wins(table: Table, task: RowTask, texts: dict[str, str], others: dict[str, str], settings: Settings) -> bool:
    if given := settings.among(["base", "size", "preset"]):
        return given[0] != "preset"
    strata = task.strata(table)
    rest, held = split_rows(strata, min(_PROBE_ROWS, len(table)) // 3 or 1, settings.seed)
    if len(rest) > _PROBE_ROWS:
        rest = rest[split_rows(strata[rest], len(rest) - _PROBE_ROWS, settings.seed)[0]]
    train, valid = table.take(rest), table.take(held)
    with collect(muted=True):
        truth = task.encode(valid)
        guesses = [linear_predictions(task, side, train, valid) for side in (texts, others)]
        guesses.append(task.constant(train, len(valid)))
    text, other, constant = (task.mean_loss(task.score(guess, truth)) for guess in guesses)
    is_prose = max(mean_words(train.strings(name)) for name in texts) >= _PROSE_WORDS
    return text < _TEXT_MUST_REACH * other or (is_prose and other > _TEXT_MUST_REACH * constant)


def choose_one_side(table: Table, task: RowTask, columns: dict[str, Column], settings: Settings) -> dict[str, Column]:
    texts = [name for name, column in columns.items() if column.type == "text"]
    others = {name: column.type for name, column in columns.items() if column.type not in ("text", IGNORED)}
    by_hand = [name for name in texts if columns[name].reason == BY_HAND]
    ranked = sorted(texts, key=lambda name: (name not in by_hand, -mean_words(table.strings(name).head(_PROBE_ROWS))))
    pair = {name: "text" for name in texts if name in ranked[:2]}
    reads_text = texts and (by_hand or not others or _text_wins(table, task, pair, others, settings))
    unused = [name for name in [*texts, *others] if name not in (pair if reads_text else others)]
    return columns | dict.fromkeys(unused, Column(IGNORED, "not read when the run began"))
