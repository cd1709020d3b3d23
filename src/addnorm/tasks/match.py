"""Matching: finding a text's partner among many, such as a question's entry in a FAQ."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.categories import FLAGS, category_keys
from addnorm.data.io.table import Rows, Table, match_name, plain_name
from addnorm.data.tabular.target import keep_labelled
from addnorm.data.text.parallel import drop_empty_pairs
from addnorm.tasks.base.task import DataFormat, Task
from addnorm.tasks.metrics import Metrics
from addnorm.tasks.translate import holds_texts, other_columns

_NO, _YES = zip(*FLAGS, ("-1", "1"), ("不匹配", "匹配"), ("不相似", "相似"), strict=True)
_LABEL_NAMES = ("label", "score", "match", "similarity", "is_duplicate", "标签", "是否匹配", "相似度")


@dataclass(frozen=True, kw_only=True)
class Match(Task):
    name = "match"
    data_format = DataFormat.MATCHES
    headline = "recall_at_1"
    names_its_inputs = True
    more_data = "pairs"

    target: str
    label: str | None = None  # The column that says whether a pair matches. Without one, every pair does.

    @staticmethod
    def score(ranks: Rows) -> Metrics:
        """Score each question's rank of its best partner, which counts from 1."""
        recalls = {f"recall_at_{top}": float(np.mean(ranks <= top)) for top in (1, 5)}
        return recalls | {"mrr": float(np.mean(1 / ranks))}


class PairColumns(NamedTuple):
    source: str
    target: str
    label: str | None

    @property
    def names(self) -> list[str]:
        return [name for name in self if name is not None]

    def usable_rows(self, table: Table) -> Table:
        """Leave out, with a notice, the rows that lack a text or a label. At least one pair must match."""
        table.require(self.names)
        table = drop_empty_pairs(table, (self.source, self.target))
        if self.label is None:
            return table
        table = keep_labelled(table, table.strings(self.label).is_not_null().to_numpy(), self.label)
        if len(odd := _odd_labels(table, self.label)):
            cell, place = listing(table.strings(self.label).gather(odd[:1])), table.where(odd[0])
            raise DataError(message("match-odd-label", place=place, column=self.label, cell=cell))
        if not self.is_match(table).any():
            raise DataError(message("match-no-matching-pair", where=table.in_column(self.label)))
        return table

    def is_match(self, table: Table) -> NDArray[np.bool_]:
        if self.label is None:
            return np.ones(len(table), bool)
        return _spelt(table, self.label).is_in(_YES).to_numpy()


def _spelt(table: Table, name: str) -> pl.Series:
    return category_keys(table.strings(name)).str.to_lowercase()


def _odd_labels(table: Table, name: str) -> Rows:
    """Return the rows whose cell is filled, and says neither yes nor no."""
    return np.flatnonzero(~_spelt(table, name).is_in([*_YES, *_NO]).fill_null(True).to_numpy())


def _holds_labels(table: Table, name: str) -> bool:
    return 2 * len(_odd_labels(table, name)) < table.strings(name).count()


def _is_text(table: Table, name: str) -> bool:
    return holds_texts(table, name, 0.5, least_distinct=0) and not _holds_labels(table, name)


def _find_label(table: Table, others: list[str], usual: str | None) -> str | None:
    """Return the one of the columns beside the two texts that labels the pairs: by its name, or as the only one."""
    if usual and (own := match_name(usual, others)):
        return own
    named = [name for name in others if plain_name(name) in _LABEL_NAMES and table.strings(name).count()]
    found = named or [name for name in others if _holds_labels(table, name) and table.strings(name).n_unique() > 1]
    if found and not named and len(others) > 1:
        raise DataError(message("match-unclear-label", source=table.source, column=found[0]))
    if label := max(found, key=lambda name: _holds_labels(table, name), default=None):
        notify(message("target-pair-label", source=table.source, column=label))
    return label


def find_match_columns(table: Table, settings: Settings, trained: PairColumns | None = None) -> PairColumns:
    """Return the columns of the pairs. `--target` names the second text or the label. `trained` has the defaults."""
    source, target, label = settings.source, settings.target, None
    if target and _holds_labels(table, target := table.find(target, "to use as the target")):
        target, label = None, target
    if trained:
        source, target = source or trained.source, target or trained.target
    source = source and table.find(source, "to use as the source")
    target = target and table.find(target, "to use as the target")
    if source and source in (target, label):
        raise ConfigError(message("pairs-same-column", column=source))
    if target and not trained and table.strings(target).count() and not _is_text(table, target):
        raise DataError(message("match-target-not-text", where=table.in_column(target)))
    others = [name for name in other_columns(table, label or "", settings) if name not in (source, target)]
    texts, needed = [name for name in others if _is_text(table, name)], (not source) + (not target)
    if len(texts) > needed:  # A column of few values, such as a topic, is no text beside those of many.
        texts = [name for name in texts if holds_texts(table, name, 2, least_distinct=0.3)]
    if needed and len(texts) != needed:
        raise DataError(message("match-unclear-columns", source=table.source, columns=listing(table.columns, 20)))
    source, target = source or texts[0], target or texts[-1]
    others = [name for name in others if name not in (source, target)]
    return PairColumns(source, target, label or _find_label(table, others, trained and trained.label))
