"""The profile of sentence pairs: their two columns, their vocabularies and their split."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from addnorm.core.config import DECODING, LABELLED, PRETRAINING, TABLE_NETWORK, Settings, given_or
from addnorm.core.errors import ConfigError, DataError, listing, plural
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.read import Data
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.data.tabular.schema import IGNORED, Column, describe_columns
from addnorm.data.text.parallel import drop_empty_pairs, read_pairs
from addnorm.methods.neural.examples import PairDataset, Pairs
from addnorm.methods.translation.spec import Seq2SeqSpec, choose_size
from addnorm.methods.translation.subwords import Subwords
from addnorm.methods.translation.vocabularies import LENGTH_SLACK, PairPreprocessor, learn_vocabularies
from addnorm.pipeline.plan import Plan
from addnorm.pipeline.source import Source
from addnorm.tasks.bleu import choose_bleu_tokenizer
from addnorm.tasks.problem.base import DataProfile, saved_subset
from addnorm.tasks.problem.earlier import EarlierModel
from addnorm.tasks.problem.splitting import rows_not_in
from addnorm.tasks.translate import Translate, find_pair_columns

_DEFAULT_MAX_LENGTH, _MAX_LENGTH_LIMIT = 256, 2048
_MIN_PAIRS, _MAX_VALID_PAIRS = 4, 1000
_UNUSED_SETTINGS = (
    *(name for name in (*PRETRAINING, *TABLE_NETWORK) if name not in ("optimizer", "activation")),
    *("types", "truncate", "head_lr", "pretrained", "lowercase", "output_activation", "quality"),
    *DECODING,
    *LABELLED,
)


@dataclass(frozen=True, kw_only=True)
class PairProfile(DataProfile):
    task_reason: str
    spec: Seq2SeqSpec
    dataset: PairDataset
    on_training_rows: bool  # Whether this run, or the model that it goes on from, trains on the validation pairs.

    @classmethod
    def of(cls, source: Source, task: type[Translate], reason: str) -> Self:
        table, settings = source.table, source.settings
        assert table is not None
        _check_settings(settings, source.valid)
        sides, limit = find_pair_columns(table, settings), given_or(settings.max_length, _DEFAULT_MAX_LENGTH)
        whole, other = _read_tables(source, sides)
        if earlier := EarlierModel.open(settings):
            return cls._going_on(earlier, source, reason, sides, whole, other)
        words = learn_vocabularies(whole.strings(sides[0]).to_list(), whole.strings(sides[1]).to_list(), settings)
        dataset, is_seen = _split(_pairs_within_limit(whole, sides, words, limit), other, sides, words, limit, settings)
        lengths = dataset.train.lengths
        ratios = (lengths[1] - LENGTH_SLACK / 2) / lengths[0]
        preprocessor = PairPreprocessor(
            columns={sides[0]: "text"},
            source_tokenizer=words[0],
            target_tokenizer=words[1],
            max_length=limit,
            longest_source=int(lengths[0].max()),
            length_ratio=round(max(2.0, 1.2 * float(np.quantile(ratios, 0.999))), 2),
        )
        size = settings.size or choose_size(preprocessor, dataset.train, settings, source.on_cpu)
        source = replace(source, settings=replace(settings, size=size))
        return cls(
            source=source,
            task=task(target=sides[1], bleu_tokenizer=choose_bleu_tokenizer(dataset.train.table.strings(sides[1]))),
            task_reason=reason,
            spec=Seq2SeqSpec.of_size(preprocessor, dataset.train, source.settings),
            dataset=dataset,
            on_training_rows=is_seen,
        )

    @classmethod
    def _going_on(
        cls,
        earlier: EarlierModel,
        source: Source,
        reason: str,
        sides: tuple[str, str],
        whole: Table,
        other: Table | None,
    ) -> Self:
        """Profile pairs for an earlier translation model, which keeps its vocabularies and its length limit."""
        task = Translate(target=sides[1], bleu_tokenizer=choose_bleu_tokenizer(whole.strings(sides[1])))
        spec, settings = earlier.untrained_spec(source.settings, task), source.settings
        assert isinstance(spec, Seq2SeqSpec)
        old, limit = spec.preprocessor, spec.preprocessor.max_length
        words = old.source_tokenizer, old.target_tokenizer
        pairs = _pairs_within_limit(whole, sides, words, limit)
        new = earlier.new_rows(other or pairs.table, {sides[0]: "text"})
        is_seen = new is not None and (other is not None or not len(new))
        dataset, is_repeated = _split(pairs, other, sides, words, limit, settings, None if is_seen else new)
        longest = max(old.longest_source, int(dataset.train.lengths[0].max()))
        preprocessor = replace(old, columns={sides[0]: "text"}, longest_source=longest)
        spec = replace(spec, preprocessor=preprocessor, label_smoothing=given_or(settings.label_smoothing, 0.1))
        return cls(
            source=source,
            task=task,
            task_reason=reason,
            spec=spec,
            dataset=dataset,
            on_training_rows=is_seen or is_repeated,
        )

    def facts(self) -> dict[str, Any]:
        table, preprocessor = self.source.table, self.spec.preprocessor
        train, sides = self.dataset.train, self.dataset.sides
        assert table is not None
        columns = dict.fromkeys(table.columns, Column(IGNORED, message("column-unpaired")))
        vocabularies = preprocessor.source_tokenizer, preprocessor.target_tokenizer
        id = "column-side-shared" if preprocessor.is_shared else "column-side"
        for role, name, words, lengths in zip(("source", "target"), sides, vocabularies, train.lengths, strict=True):
            reason = message(id, role=lookup("role", role), tokens=lengths.mean(), size=len(words))
            columns[name] = Column("text", reason)
        return {
            "task": self.task.name,
            "task_reason": self.task_reason,
            "source": sides[0],
            "target": sides[1],
            "rows": len(table),
            "read_as": dict(table.read_as),
            "columns": describe_columns(table, columns),
            "split": {"train": len(train), "valid": len(self.dataset.valid)},
            **({"on_training_rows": True} if self.on_training_rows else {}),
            "tokens": int(train.lengths.sum()),
            "base": None,
            **({"continues": self.settings.base} if self.spec.continues else {}),
            "network": self.spec.describe(),
        }

    def prepare(self) -> tuple[Seq2SeqSpec, PairDataset]:
        return self.spec, self.dataset

    @classmethod
    def restore(cls, plan: Plan, source: Source) -> PairDataset:
        preprocessor = plan.spec.preprocessor
        assert isinstance(preprocessor, PairPreprocessor) and isinstance(plan.task, Translate)
        sides, words = (
            (preprocessor.source, plan.task.target),
            (preprocessor.source_tokenizer, preprocessor.target_tokenizer),
        )
        whole, other = _read_tables(source, sides)
        train, valid = saved_subset(whole, plan.split["train"]), saved_subset(other or whole, plan.split["valid"])
        return PairDataset(Pairs.encode(train, sides, words), Pairs.encode(valid, sides, words), sides)


def _check_settings(settings: Settings, valid: Data) -> None:
    if settings.freeze or (settings.base is not None and EarlierModel.open(settings) is None):
        flag = "--freeze" if settings.freeze else f"--base {settings.base}"
        raise ConfigError(
            f"A translation model starts from random weights or from another translation model, so {flag} does not "
            "apply. Leave it out."
        )
    if (settings.max_length or 0) > _MAX_LENGTH_LIMIT:
        raise ConfigError(f"--max-length {settings.max_length} is past the limit of {_MAX_LENGTH_LIMIT:,}. Lower it.")
    if settings.valid_target_file is not None and valid is None:
        raise ConfigError("--valid-target-file needs its source lines as --valid.")
    if unused := settings.given_among(_UNUSED_SETTINGS):
        notify(message("unused-settings-translation", settings=listing(unused)))


def _read_tables(source: Source, sides: tuple[str, str]) -> tuple[Table, Table | None]:
    """Return the pairs of the training file, and those of the validation file if there is one."""
    assert source.table is not None
    whole, settings = drop_empty_pairs(source.table, sides), source.settings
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
        raise DataError(f"{table.source}: all {plural(len(table), 'pair')} are longer than {limit} tokens. {advice}")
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


def _split(
    pairs: Pairs,
    other: Table | None,
    sides: tuple[str, str],
    words: tuple[Subwords, Subwords],
    limit: int,
    settings: Settings,
    among: Rows | None = None,
) -> tuple[PairDataset, bool]:
    """Return the two sets of pairs, and whether the validation pairs are training pairs."""
    source = sides[0]
    if (distinct := pairs.table.strings(source).n_unique()) < _MIN_PAIRS:
        raise DataError(
            f"{pairs.whole.source} leaves {plural(distinct, 'different source text')}. Training and validation need at "
            f"least {_MIN_PAIRS}, and a useful model needs hundreds or more."
        )
    if other is None:
        train, held = map(pairs.take, _hold_out(pairs.table.strings(source), settings, among))
        return PairDataset(train, held, sides), False
    held = _pairs_within_limit(other, sides, words, limit)
    rows, is_seen = rows_not_in(pairs.table, held.table, {source: "text"})
    return PairDataset(pairs, held.take(np.random.default_rng(settings.seed).permutation(rows)), sides), is_seen
