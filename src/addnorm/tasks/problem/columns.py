"""Choosing a model's input columns. A quick probe decides if text beside other columns goes to BERT or to the MLP."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from addnorm.core.config import PLAIN_MLP, Settings
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import Message, joined, lookup, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Table
from addnorm.data.tabular.columns import note_unused, refuse_long_cells, type_columns
from addnorm.data.tabular.leaks import find_leaks
from addnorm.data.tabular.schema import IGNORED, Column, mean_words, used_columns
from addnorm.data.text.language import detect_language
from addnorm.data.text.ngram_features import NgramFeatures, table_features
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.row import RowTask

_PROBE_ROWS, _MOST_PROBES, _NAME_WORDS = 2000, 4, 2
_PROSE_WORDS, _PHRASE_WORDS = 15, 8  # Mean words per cell: prose is longer than a title, a phrase than a name.
_MIN_TEXT_GAIN = 0.05  # Text is useful if it explains this share of the error that the other columns leave.
_MIN_STRING_GAIN = 0.005  # The MLP reads short strings almost for free, so they need to explain less.
_WEAK_R2 = 0.1  # The other columns are weak if they explain less than this share of the target's variance.

_INSISTED = ("column-by-hand", "column-of-base")


class Chosen(NamedTuple):
    columns: dict[str, Column]
    leaks: list[dict[str, Any]]  # The `leaks` entry of the plan.


def shares_explained(sample: Table, task: RowTask, texts: list[str], others: Mapping[str, str]) -> tuple[float, float]:
    """Return a random forest's R² on the non-text columns, and the share of its error that n-grams of the text explain.

    The forest is scored out of bag, and the n-gram ridge by leave-one-out, less one standard error to allow for chance.
    """
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import RidgeCV

    with collect(muted=True), warnings.catch_warnings(action="ignore"):
        target = task.as_numbers(task.encode(sample))
        forest = RandomForestRegressor(60, min_samples_leaf=3, max_features=0.4, oob_score=True, random_state=0)
        forest.fit(table_features(sample, others), target)
        residuals = target - forest.oob_prediction_.reshape(target.shape)
        ngrams = NgramFeatures.fit(sample, texts, as_pair=False).encode(sample)
        after = RidgeCV([1.0, 3.0, 10.0], store_cv_results=True).fit(ngrams, residuals).cv_results_
    before = (residuals**2).sum(axis=1)
    gains = before[:, None] - after.reshape(len(sample), -1, 3).sum(axis=1)
    lower_bounds = gains.mean(axis=0) - gains.std(axis=0) / len(sample) ** 0.5
    return 1 - before.mean() / (target.var(axis=0).sum() or 1), max(0.0, lower_bounds.max() / (before.mean() or 1))


def probe_sample(table: Table, settings: Settings) -> Table:
    return table.take(np.random.default_rng(settings.seed).permutation(len(table))[:_PROBE_ROWS])


def text_type(
    table: Table, task: RowTask, texts: list[str], others: Mapping[str, str], settings: Settings
) -> tuple[str, Message]:
    """Return the type for text columns beside other columns ("text" for BERT, "string" or ignored), and the reason."""
    if given := settings.given_among(["base", "size", *PLAIN_MLP]):
        return "text" if given[0] in ("base", "size") else IGNORED, message("text-by-setting", setting=given[0])
    sample = probe_sample(table, settings)
    words = max(mean_words(sample.strings(name)) for name in texts)
    is_chinese = detect_language(pl.concat([sample.strings(name) for name in texts])) == "Chinese"
    if words >= _PROSE_WORDS * (2 if is_chinese else 1):
        return "text", message("text-prose-characters" if is_chinese else "text-prose-words", length=words)
    explained, gain = shares_explained(sample, task, texts, others)
    finding = message("text-gain", gain=gain)
    if gain < _MIN_TEXT_GAIN and explained < _WEAK_R2 and words >= _PHRASE_WORDS:
        return "text", message("text-others-weak")
    leads = gain * (1 - explained) > explained  # Whether the text explains more than all the other columns do.
    if gain >= _MIN_TEXT_GAIN and leads:
        return "text", finding
    if gain >= _MIN_STRING_GAIN:
        return "string", finding
    return IGNORED, message("text-gain-small", finding=finding, least=_MIN_STRING_GAIN)


def _with_useful_names(
    table: Table, task: RowTask, columns: dict[str, Column], settings: Settings
) -> dict[str, Column]:
    """Return the columns, with names that looked like ids typed as strings if their n-grams help."""
    names = [name for name, column in columns.items() if column.reason.id == "column-like-id"][:_MOST_PROBES]
    others = used_columns(columns)
    if not names or not others or "text" in others.values():
        return columns
    sample = probe_sample(table, settings)
    wordy = (name for name in names if mean_words(sample.strings(name)) >= _NAME_WORDS)
    gains = {name: shares_explained(sample, task, [name], others)[1] for name in wordy}
    useful = {name: gain for name, gain in gains.items() if gain >= _MIN_STRING_GAIN}
    return columns | {name: Column("string", message("text-gain", gain=gain)) for name, gain in useful.items()}


def _with_text_types(table: Table, task: RowTask, columns: dict[str, Column], settings: Settings) -> dict[str, Column]:
    """Return the columns, with text beside other columns typed as text, as strings, or as ignored."""
    texts = [name for name, column in columns.items() if column.type == "text"]
    others = {name: column.type for name, column in columns.items() if column.type not in ("text", IGNORED)}
    if not texts and not others:
        if lists := [name for name, column in columns.items() if column.reason.id == "column-number-lists"]:
            raise DataError(message("inputs-are-number-lists", where=table.in_column(lists[0]), column=lists[0]))
        found = [message("about-place", where=repr(name), text=one.reason) for name, one in columns.items()]
        reasons = joined("inputs-join-reasons", found[:8]) if found else message("inputs-only-target")
        raise DataError(message("inputs-none", source=table.source, target=task.target, reasons=reasons))
    if not (texts and others):
        return columns
    by_hand = any(columns[name].reason.id == "column-by-hand" for name in texts)
    kind, why = ("text", message("text-by-hand")) if by_hand else text_type(table, task, texts, others, settings)
    if kind == "string":
        notify(message("text-as-strings", columns=listing(texts), reason=why, setting=f"{texts[0]}=text"))
        return columns | dict.fromkeys(texts, Column(kind, message("column-strings")))
    if kind == "text":
        flags = " ".join(f"--ignore {name!r}" for name in texts)
        notify(message("text-is-read", columns=listing(texts), reason=why, flags=flags))
        return columns
    notify(message("text-is-unread", columns=listing(texts), reason=why, setting=f"{texts[0]}=text"))
    return columns | dict.fromkeys(texts, Column(IGNORED, message("column-unread-text")))


def without_leaks(table: Table, target: str, columns: dict[str, Column]) -> Chosen:
    """Leave out the columns that give the target away, unless the user typed them or no input would remain."""
    found: list[dict[str, Any]] = []
    leaks = find_leaks(table, used_columns(columns), target)
    # If every input gives the target away, the last one stays, and that should be a text rather than a copy.
    for leak in sorted(
        leaks, key=lambda one: (columns[one.columns[0]].type == "text", one.finding.id != "leak-copies")
    ):
        left_out = [name for name in leak.culprits if columns[name].reason.id not in _INSISTED]
        if set(used_columns(columns)) <= set(left_out):
            left_out = []
        if left_out:
            flags = " ".join(f"--type {f'{name}={columns[name].type}'!r}" for name in left_out)
            notify(message("columns-leak", columns=listing(left_out), finding=leak.finding, flags=flags))
            columns = columns | dict.fromkeys(left_out, Column(IGNORED, message("column-leaks")))
        found.append({"columns": leak.columns, "finding": leak.finding, "left_out": left_out})
    return Chosen(columns, found)


def named_inputs(table: Table, task: LabelledTask) -> dict[str, Column]:
    """Return the column types for a task whose schema names its inputs. All other columns are ignored."""
    for name in task.schema.inputs:
        refuse_long_cells(table, name)
    inputs = {name: Column("text", lookup("role", role)) for name, role in task.schema.inputs.items()}
    rest = [name for name in table.columns if name != task.target and name not in inputs]
    return inputs | dict.fromkeys(rest, Column(IGNORED, message("column-not-of-task", task=task.name)))


def choose_columns(table: Table, task: LabelledTask, settings: Settings) -> Chosen:
    """Return the type of every column but the target. A column that the model does not read is `IGNORED`."""
    if not isinstance(task, RowTask):
        return Chosen(named_inputs(table, task), [])
    columns = type_columns(table, task.target, settings)
    is_plain = settings.given_among(PLAIN_MLP)
    if is_plain and (strings := [name for name, column in columns.items() if column.type == "string"]):
        raise ConfigError(message("inputs-strings-in-plain-mlp", columns=listing(strings), settings=listing(is_plain)))
    if not is_plain:
        columns = _with_useful_names(table, task, columns, settings)
    note_unused(columns)
    columns, leaks = without_leaks(table, task.target, columns)
    return Chosen(_with_text_types(table, task, columns, settings), leaks)
