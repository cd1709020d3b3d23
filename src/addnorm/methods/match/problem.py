"""Pairs to learn matching from: their columns, and a split that keeps each held-out question out of training."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_keys
from addnorm.data.io.read import read_table
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.data.io.workbook import sheets_for
from addnorm.data.tabular.schema import IGNORED, Column, describe_columns
from addnorm.data.tabular.split import group_numbers, linked_groups
from addnorm.data.text.language import detect_language
from addnorm.data.text.ngram_index import fit_idf
from addnorm.data.text.ngrams import Tfidf
from addnorm.data.text.seen import TrainingRecord
from addnorm.methods.neural.retrieval import Retrieval
from addnorm.tasks.match import Match, PairColumns, find_match_columns
from addnorm.tasks.problem.base import Problem, hash_cells, saved_subset
from addnorm.tasks.problem.source import Source
from addnorm.tasks.problem.splitting import rows_not_in

_FEWEST_QUESTIONS, _ENOUGH_OWNERS = 10, 3
# Validation embeds up to this many questions and as many candidates, and fewer if they are long or time is short.
_FEWEST_SCORED, _MOST_SCORED, _SCORED_CHARACTERS, _CHARACTERS_PER_SECOND = 100, 1000, 150_000, 200


@dataclass(frozen=True, kw_only=True)
class MatchProblem(Problem):
    settings_read = ("task", "source", "target", "ignore", "valid_share", "valid_rows", "split_by_group")

    task: Match
    train: Subset  # Pairs that match, and any that are labelled as not matching.
    valid: Subset

    @classmethod
    def of(cls, source: Source, task: type[Match], reason: str) -> Self:
        settings, names = source.settings, find_match_columns(source.rows, source.settings)
        whole, other = _read_tables(source, names)
        matching, columns = whole.take(np.flatnonzero(names.is_match(whole))), {names.source: "text"}
        questions, partners = (matching.strings(name).n_unique() for name in names[:2])
        if questions < _FEWEST_QUESTIONS or partners < 2:
            name, least = whole.source, _FEWEST_QUESTIONS
            raise DataError(
                message("match-too-few-pairs", source=name, questions=questions, partners=partners, least=least)
            )
        earlier = source.earlier if source.earlier and source.earlier.task.name == task.name else None
        new = earlier.new_rows(other or whole, columns) if earlier else None
        is_seen = new is not None and (other is not None or not names.is_match(whole)[new].any())
        if other is None:
            train, valid = (Subset(whole, rows) for rows in _hold_out(whole, names, settings, None if is_seen else new))
            group = settings.split_by_group
            how = message("split-by-group", column=group) if group else message("split-by-question")
        else:
            rows, are_copies = rows_not_in(_one_row_each(whole, names), other, columns)
            names.usable_rows(other.take(rows))  # One of the pairs that are left must match.
            train, how, is_seen = Subset(whole, np.arange(len(whole))), message("split-given"), is_seen or are_copies
            valid = Subset(other, np.random.default_rng(settings.seed).permutation(rows))
        facts = {
            "task": task.name,
            "task_reason": reason,
            **_describe(source.rows, names, len(matching)),
            "language": detect_language(pl.concat([matching.strings(name) for name in names[:2]])),
            "split": {"train": len(train.rows), "valid": len(valid.rows)},
            "held_out": how,
            **({"on_training_rows": True} if is_seen else {}),
        }
        fitted = task(target=names.target, label=names.label)
        return cls(source=source, task=fitted, columns=columns, facts=facts, earlier=earlier, train=train, valid=valid)

    @classmethod
    def restore(cls, source: Source, task: Match, plan: Mapping[str, Any]) -> Self:
        columns, split = plan["inputs"]["columns"], plan["split"]
        whole, other = _read_tables(source, PairColumns(next(iter(columns)), task.target, task.label))
        return cls(
            source=source,
            task=task,
            columns=columns,
            facts=plan["facts"],
            earlier=source.earlier if plan["continues"] else None,
            train=saved_subset(whole, split["train"]),
            valid=saved_subset(other or whole, split["valid"]),
        )

    @property
    def names(self) -> PairColumns:
        return PairColumns(next(iter(self.columns)), self.task.target, self.task.label)

    @cached_property
    def matching(self) -> Table:
        """The training pairs that match."""
        return self.train.table.take(np.flatnonzero(self.names.is_match(self.train.table)))

    @cached_property
    def most_scored(self) -> int:
        return _most_scored(self.train.whole, self.names, self.settings)

    @cached_property
    def held_out(self) -> Retrieval:
        """The validation questions. Partners from training fill up their candidates, as a FAQ has all its entries."""
        more = self.matching.strings(self.task.target).unique(maintain_order=True).to_numpy()
        more = np.random.default_rng(self.settings.seed).permutation(more)[: self.most_scored]
        return Retrieval.of(self.valid.table, self.names, more.tolist(), self.most_scored)

    @cached_property
    def tfidf(self) -> Tfidf:
        """The weights of the n-grams that the training pairs of several different questions have."""
        sides = [self.train.table.strings(name) for name in self.names[:2]]
        owners = np.tile(group_numbers(self.train.table, self.settings.split_by_group or self.names.source), 2)
        firsts = np.flatnonzero((texts := pl.concat(sides)).is_first_distinct().to_numpy())
        return fit_idf(texts.gather(firsts).to_list(), owners[firsts], _ENOUGH_OWNERS)

    def split(self) -> dict[str, Any]:
        return {"train": self.train.rows, "valid": self.valid.rows}

    def fingerprint(self) -> str:
        return hash_cells([self.train.whole, self.valid.whole], self.names.names)

    def record(self) -> TrainingRecord:
        table = _one_row_each(self.train.whole, self.names)
        return TrainingRecord.of_rows(table, self.columns, self.earlier.record if self.earlier else None)

    def repeat_settings(self) -> dict[str, Any]:
        return {"task": self.task.name}


def _one_row_each(table: Table, names: PairColumns) -> Table:
    """Return a row of each question. That one has several pairs is no sign that new rows will repeat it."""
    return table.take(np.flatnonzero(table.strings(names.source).is_first_distinct().to_numpy()))


def _describe(table: Table, names: PairColumns, matching: int) -> dict[str, Any]:
    columns = dict.fromkeys(table.columns, Column(IGNORED, message("column-outside-pairs")))
    columns[names.source] = Column("text", lookup("role", "question"))
    columns[names.target] = Column("text", message("column-to-find"))
    if names.label:
        columns[names.label] = Column("category", message("column-pair-label", count=matching))
    described = {"rows": len(table), "read_as": dict(table.read_as), "columns": describe_columns(table, columns)}
    return {"source": names.source, "target": names.target, **described}


def _read_tables(source: Source, names: PairColumns) -> tuple[Table, Table | None]:
    """Return the pairs of the training file, and those of the validation file if there is one."""
    settings, whole = source.settings, names.usable_rows(source.rows)
    is_same = (whole.strings(names.source) == whole.strings(names.target)).to_numpy()
    if is_same.any():
        notify(message("pairs-of-one-text", source=whole.source, count=is_same.sum()))
        whole = whole.take(np.flatnonzero(~is_same))
    if source.valid is None:
        return whole, None
    if settings.split_by_group:
        raise ConfigError(message("split-chosen-twice", flag="split-by-group"))
    other = read_table(source.valid, settings, names.names, find_tags=False)
    return whole, names.usable_rows(sheets_for(other, scoring=True))


def _most_scored(table: Table, names: PairColumns, settings: Settings) -> int:
    length = sum(table.strings(name).str.len_chars().clip(0, 1000).to_numpy().mean() for name in names[:2])
    characters = min(_SCORED_CHARACTERS, _CHARACTERS_PER_SECOND * (settings.time or np.inf))
    return settings.valid_rows or int(np.clip(characters / length, _FEWEST_SCORED, _MOST_SCORED))


def text_groups(table: Table, names: PairColumns) -> tuple[Rows, Rows]:
    """Number each row's question and each row's partner, so that the texts that ask the same have one number.

    A matching pair joins its two texts if the second is a question too. A FAQ's answer, which never is, joins none.
    """
    keys = category_keys(pl.concat([table.strings(name) for name in names[:2]]))
    questions, partners = np.split(keys.rank("dense").to_numpy().astype(np.int64) - 1, 2)
    is_match, each = names.is_match(table), np.arange(keys.n_unique())
    joins = is_match & np.isin(partners, questions[is_match])
    groups = linked_groups(np.append(each, questions[joins]), np.append(each, partners[joins]))
    return groups[questions], groups[partners]


def _hold_out(table: Table, names: PairColumns, settings: Settings, among: Rows | None) -> tuple[Rows, Rows]:
    """Return the training rows and the shuffled validation rows, which are whole groups of questions."""
    rng, groups, is_match = np.random.default_rng(settings.seed), text_groups(table, names)[0], names.is_match(table)
    if settings.split_by_group:
        groups = linked_groups(groups, group_numbers(table, table.find(settings.split_by_group, "to split by")))
    order, sizes = rng.permutation(np.unique(groups if among is None else groups[among])), np.bincount(groups, is_match)
    if np.count_nonzero(sizes) < 2:
        raise DataError(message("match-one-group", source=table.source))
    total, share = sizes[order].sum(), settings.valid_share
    wanted = share * total if share else min(max(total / 10, min(total / 5, 200)), _most_scored(table, names, settings))
    wanted = max(min(wanted, sizes.sum() - sizes.max()), sizes[order][sizes[order] > 0].min())
    order = order[sizes[order] <= wanted]
    is_held = np.isin(groups, order[: np.searchsorted(np.cumsum(sizes[order]), wanted, side="right")])
    return np.flatnonzero(~is_held), rng.permutation(np.flatnonzero(is_held))
