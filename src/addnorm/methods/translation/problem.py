"""Sentence pairs: their two columns, their vocabularies and their split."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.config import Settings, given_or
from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.data.tabular.schema import IGNORED, Column, describe_columns
from addnorm.data.tabular.split import group_numbers
from addnorm.data.text.parallel import drop_empty_pairs, read_pairs
from addnorm.data.text.seen import TrainingRecord
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.methods.translation.subwords import Ids, Subwords
from addnorm.methods.translation.vocabularies import PairPreprocessor, learn_vocabularies
from addnorm.tasks.bleu import choose_bleu_tokenizer
from addnorm.tasks.problem.base import Problem, hash_cells, saved_subset
from addnorm.tasks.problem.source import Source
from addnorm.tasks.problem.splitting import rows_not_in
from addnorm.tasks.translate import Translate, find_pair_columns

_DEFAULT_MAX_LENGTH, _MAX_LENGTH_LIMIT = 256, 2048
_MIN_PAIRS, _MAX_VALID_PAIRS = 4, 1000


@dataclass(frozen=True)
class Pairs(Subset):
    """A subset of a table's rows, with the token ids of each row's source and target."""

    sources: list[Ids]
    targets: list[Ids]

    @classmethod
    def encode(cls, subset: Subset, sides: tuple[str, str], words: tuple[Subwords, Subwords]) -> Self:
        table = subset.table
        tokens = (one.encode(table.strings(name).to_list()) for one, name in zip(words, sides, strict=True))
        return cls(subset.whole, subset.rows, *tokens)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """The number of tokens in each source, and in each target, as (2, pairs)."""
        return np.array([[len(ids) for ids in side] for side in (self.sources, self.targets)], dtype=np.int64)

    def take(self, places: Rows) -> Self:
        sources, targets = ([side[place] for place in places] for side in (self.sources, self.targets))
        return type(self)(self.whole, self.rows[places], sources, targets)


@dataclass(frozen=True, kw_only=True)
class PairProblem(Problem):
    settings_read = (
        *("task", "source", "target", "target_file", "valid_target_file", "ignore", "valid_share"),
        *("max_length", "vocab_size", "shared_vocabulary"),
    )

    task: Translate
    train: Pairs
    valid: Pairs
    preprocessor: PairPreprocessor

    @classmethod
    def of(cls, source: Source, task: type[Translate], reason: str) -> Self:
        settings, earlier = source.settings, source.earlier
        _check_settings(source)
        sides = find_pair_columns(source.rows, settings)
        whole, other = _read_tables(source, sides)
        old = None
        if earlier:  # It keeps its vocabularies and its length limit.
            earlier.require_same_network(task, settings)
            old = Seq2SeqSpec.from_json(earlier.saved.inputs, earlier.saved.tokenizers).preprocessor
            words, limit = old.tokenizers, old.max_length
        else:
            words = learn_vocabularies(whole.strings(sides[0]).to_list(), whole.strings(sides[1]).to_list(), settings)
            limit = given_or(settings.max_length, _DEFAULT_MAX_LENGTH)

        pairs, columns = _pairs_within_limit(whole, sides, words, limit), {sides[0]: "text"}
        new = earlier.new_rows(other or pairs.table, columns) if earlier else None
        is_seen = new is not None and (other is not None or not len(new))
        _require_enough(pairs, sides[0])
        if other is None:
            train, valid = map(pairs.take, _hold_out(pairs.table.strings(sides[0]), settings, None if is_seen else new))
        else:
            held = _pairs_within_limit(other, sides, words, limit)
            rows, are_copies = rows_not_in(pairs.table, held.table, columns)
            train, valid = pairs, held.take(np.random.default_rng(settings.seed).permutation(rows))
            is_seen |= are_copies

        if old:
            inputs = replace(old, columns=columns, longest_source=max(old.longest_source, int(train.lengths[0].max())))
        else:
            inputs = PairPreprocessor.fit(columns, words, limit, train.lengths)
        targets = (whole if earlier else train.table).strings(sides[1])
        facts = {
            "task": task.name,
            "task_reason": reason,
            **_describe_pairs(source.rows, sides, train, inputs),
            "split": {"train": len(train), "valid": len(valid)},
            **({"on_training_rows": True} if is_seen else {}),
            **({"continues": earlier.name} if earlier else {}),
        }
        return cls(
            source=source,
            task=task(target=sides[1], bleu_tokenizer=choose_bleu_tokenizer(targets)),
            columns=columns,
            facts=facts,
            earlier=earlier,
            train=train,
            valid=valid,
            preprocessor=inputs,
        )

    @classmethod
    def restore(cls, source: Source, task: Translate, plan: Mapping[str, Any]) -> Self:
        inputs = Seq2SeqSpec.from_json(plan["inputs"], plan["tokenizers"]).preprocessor
        whole, other = _read_tables(source, sides := (inputs.source, task.target))
        return cls(
            source=source,
            task=task,
            columns=inputs.columns,
            facts=plan["facts"],
            earlier=source.earlier if plan["continues"] else None,
            train=Pairs.encode(saved_subset(whole, plan["split"]["train"]), sides, inputs.tokenizers),
            valid=Pairs.encode(saved_subset(other or whole, plan["split"]["valid"]), sides, inputs.tokenizers),
            preprocessor=inputs,
        )

    @property
    def sides(self) -> tuple[str, str]:
        """The source column and the target column."""
        return self.preprocessor.source, self.task.target

    def valid_texts(self, rows: int) -> list[list[str]]:
        """Return the sources, and the targets, of the first `rows` validation pairs."""
        table = self.valid.whole.take(self.valid.rows[:rows])
        return [table.strings(name).to_list() for name in self.sides]

    def reads(self) -> set[str]:
        return super().reads() - ({"max_length"} if self.earlier else set())

    def split(self) -> dict[str, Any]:
        return {"train": self.train.rows, "valid": self.valid.rows}

    def fingerprint(self) -> str:
        return hash_cells([self.train.whole, self.valid.whole], self.sides)

    def record(self) -> TrainingRecord:
        table = replace(self.train.whole, owners=group_numbers(self.train.whole, self.sides[0]))
        return TrainingRecord.of_rows(table, self.columns, self.earlier.record if self.earlier else None)

    def repeat_settings(self) -> dict[str, Any]:
        return {"task": self.task.name} | ({} if self.settings.target_file else {"target": self.task.target})


def _describe_pairs(table: Table, sides: tuple[str, str], train: Pairs, inputs: PairPreprocessor) -> dict[str, Any]:
    columns = dict.fromkeys(table.columns, Column(IGNORED, message("column-unpaired")))
    id = "column-side-shared" if inputs.is_shared else "column-side"
    for role, name, words, lengths in zip(("source", "target"), sides, inputs.tokenizers, train.lengths, strict=True):
        columns[name] = Column("text", message(id, role=lookup("role", role), tokens=lengths.mean(), size=len(words)))
    return {
        "source": sides[0],
        "target": sides[1],
        "rows": len(table),
        "read_as": dict(table.read_as),
        "columns": describe_columns(table, columns),
        "tokens": int(train.lengths.sum()),
        "base": None,
    }


def _check_settings(source: Source) -> None:
    settings = source.settings
    if settings.freeze or (settings.base is not None and source.earlier is None):
        flag = "--freeze" if settings.freeze else f"--base {settings.base}"
        raise ConfigError(message("setting-not-for-translation", flag=flag))
    if (settings.max_length or 0) > _MAX_LENGTH_LIMIT:
        raise ConfigError(message("setting-length-past-limit", length=settings.max_length, most=_MAX_LENGTH_LIMIT))
    if settings.valid_target_file is not None and source.valid is None:
        raise ConfigError(message("setting-valid-target-alone"))


def _require_enough(pairs: Pairs, source: str) -> None:
    if (distinct := pairs.table.strings(source).n_unique()) < _MIN_PAIRS:
        raise DataError(message("text-too-few-pairs", source=pairs.whole.source, count=distinct, least=_MIN_PAIRS))


def _read_tables(source: Source, sides: tuple[str, str]) -> tuple[Table, Table | None]:
    """Return the pairs of the training file, and those of the validation file if there is one."""
    whole, settings = drop_empty_pairs(source.rows, sides), source.settings
    if source.valid is None:
        return whole, None
    return whole, read_pairs(source.valid, settings.valid_target_file, sides, settings, "--valid-target-file")


def _pairs_within_limit(table: Table, sides: tuple[str, str], words: tuple[Subwords, Subwords], limit: int) -> Pairs:
    """Encode the pairs, and drop those over `limit` tokens with a notice. Truncation would misalign the two sides."""
    pairs = Pairs.encode(Subset(table, np.arange(len(table))), sides, words)
    longer = pairs.lengths.max(axis=0)
    if (fits := longer <= limit).all():
        return pairs
    advice = message("try-longer-pairs", longest=longer.max())
    if not fits.any():
        raise DataError(
            message("text-all-pairs-too-long", source=table.source, count=len(table), limit=limit, advice=advice)
        )
    name, count, total, first = table.source, (~fits).sum(), len(table), table.place(int(fits.argmin()))
    notify(message("pairs-too-long", source=name, count=count, total=total, limit=limit, place=first, advice=advice))
    return pairs.take(np.flatnonzero(fits))


def _hold_out(sources: pl.Series, settings: Settings, among: Rows | None) -> tuple[Rows, Rows]:
    """Return the training rows and the shuffled validation rows, split so that no source text is in both."""
    rng, groups = np.random.default_rng(settings.seed), sources.rank("dense").to_numpy() - 1
    share, rows = settings.valid_share, len(sources if among is None else among)
    wanted = round(share * rows) if share else min(max(rows // 25, min(rows // 10, 200)), _MAX_VALID_PAIRS)
    order = rng.permutation(groups.max() + 1 if among is None else np.unique(groups[among]))
    count = np.searchsorted(np.cumsum(np.bincount(groups)[order]), wanted, side="right")
    is_held = np.isin(groups, order[: max(1, min(count, len(order) - 1))])
    return np.flatnonzero(~is_held), rng.permutation(np.flatnonzero(is_held))
