"""From a table of pairs to the tokens that train and validate. `inspect` shows this; `fit` acts on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.config import DECODING, LABELLED, PRETRAINING, Settings, given_or
from addnorm.errors import ConfigError, DataError, listing, plural
from addnorm.io.read import Data
from addnorm.io.table import Rows, Table
from addnorm.notices import notify
from addnorm.tabular.duplicates import row_hashes, warn_of_repeats
from addnorm.tabular.schema import IGNORED, Column
from addnorm.tasks import table_inputs
from addnorm.tasks.survey import describe_columns
from addnorm.tasks.translation.codec import LENGTH_SLACK, Codec, learn_vocabularies
from addnorm.tasks.translation.scores import choose_bleu_tokenizer
from addnorm.tasks.translation.sides import find_sides, read_pairs, whole_pairs
from addnorm.text.subwords import Ids, Subwords

_MAX_LENGTH, _MOST_LENGTH = 256, 2048
_FEWEST_PAIRS, _MOST_HELD_OUT = 4, 1000
_WORTH_A_WARNING = 0.05  # Of the validation pairs.
_IDLE = (
    *(name for name in (*PRETRAINING, *table_inputs.SETTINGS) if name not in ("optimizer", "activation")),
    *("types", "truncate", "head_lr", "pretrained", "lowercase", "output_activation", "quality"),
    *DECODING,
    *LABELLED,
)


@dataclass(frozen=True)
class Pairs:
    """Rows of a table, with both sides as tokens."""

    table: Table
    sources: list[Ids]
    targets: list[Ids]

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """(2, pairs): the source's tokens, and the target's."""
        return np.array([[len(ids) for ids in side] for side in (self.sources, self.targets)], dtype=np.int64)

    def take(self, rows: Rows) -> Self:
        return type(self)(self.table.take(rows), [self.sources[n] for n in rows], [self.targets[n] for n in rows])


@dataclass(frozen=True)
class PairSurvey:
    table: Table  # As it was read.
    reason: str
    codec: Codec
    train: Pairs
    valid: Pairs

    def to_json(self) -> dict[str, Any]:
        codec = self.codec
        columns = dict.fromkeys(self.table.columns, Column(IGNORED, "neither the source nor the target"))
        for role, name, words, lengths in zip(
            ("source", "target"),
            (codec.source, codec.target),
            (codec.source_words, codec.target_words),
            self.train.lengths,
            strict=True,
        ):
            vocabulary = f"{'a shared' if codec.is_shared else 'a'} vocabulary of {len(words):,}"
            columns[name] = Column("text", f"the {role}; {lengths.mean():.1f} tokens a text, from {vocabulary}")
        return {
            "task": "translate",
            "task_reason": self.reason,
            "source": codec.source,
            "target": codec.target,
            "rows": len(self.table),
            "read_as": dict(self.table.read_as),
            "columns": describe_columns(self.table, columns),
            "split": {"train": len(self.train), "valid": len(self.valid)},
            "tokens": int(self.train.lengths.sum()),
            "base": None,
        }


def _short_pairs(table: Table, sides: tuple[str, str], words: tuple[Subwords, Subwords], limit: int) -> Pairs:
    """Leave out, and count, the pairs that are too long. Cutting one side would part it from the other."""
    pairs = Pairs(table, *(one.encode(table.strings(name).to_list()) for one, name in zip(words, sides, strict=True)))
    longer = pairs.lengths.max(axis=0)
    if (fits := longer <= limit).all():
        return pairs
    cure = f"Raise --max-length (the longest has {longer.max():,}), or split the texts into sentences."
    if not fits.any():
        raise DataError(f"{table.source}: all {plural(len(table), 'pair')} are longer than {limit} tokens. {cure}")
    first = table.place(int(fits.argmin()))
    notify(
        f"{table.source}: left out {(~fits).sum():,} of {len(table):,} pairs, which are longer than {limit} tokens "
        f"(first at {first}). {cure}"
    )
    return pairs.take(np.flatnonzero(fits))


def _split(sources: pl.Series, settings: Settings) -> tuple[Rows, Rows]:
    """Hold out whole sources, so that no validation source has been trained on. The held rows come shuffled."""
    rng, groups = np.random.default_rng(settings.seed), sources.rank("dense").to_numpy() - 1
    share, rows = settings.valid_share, len(sources)
    wanted = round(share * rows) if share else min(max(rows // 25, min(rows // 10, 200)), _MOST_HELD_OUT)
    order = rng.permutation(groups.max() + 1)
    count = np.searchsorted(np.cumsum(np.bincount(groups)[order]), wanted, side="right")
    is_held = np.isin(groups, order[: np.clip(count, 1, len(order) - 1)])
    return np.flatnonzero(~is_held), rng.permutation(np.flatnonzero(is_held))


def _warn_of_known_targets(trained: pl.Series, held: pl.Series) -> None:
    if (known := int(held.is_in(trained.implode()).sum())) >= _WORTH_A_WARNING * len(held):
        notify(
            f"{known:,} of {len(held):,} validation targets also occur in training, which flatters the score if new "
            "texts will not repeat old ones."
        )


def _check_settings(settings: Settings, valid: Data) -> None:
    if settings.base is not None or settings.freeze:
        flag = "--base" if settings.base is not None else "--freeze"
        raise ConfigError(f"A translation model starts from random weights, so {flag} does not apply. Leave it out.")
    if (settings.max_length or 0) > _MOST_LENGTH:
        raise ConfigError(f"--max-length {settings.max_length} is past the limit of {_MOST_LENGTH:,}. Lower it.")
    if settings.valid_target_file is not None and valid is None:
        raise ConfigError("--valid-target-file needs its source lines as --valid.")
    if idle := settings.among(_IDLE):
        notify(f"This trains a translation model, on which {listing(idle)} has no effect.")


def survey_pairs(table: Table, reason: str, settings: Settings, valid: Data) -> PairSurvey:
    _check_settings(settings, valid)
    source, target = sides = find_sides(table, settings)
    whole, limit = whole_pairs(table, sides), given_or(settings.max_length, _MAX_LENGTH)
    other = (
        None if valid is None else read_pairs(valid, settings.valid_target_file, sides, settings, "--valid-target-file")
    )
    words = learn_vocabularies(whole.strings(source).to_list(), whole.strings(target).to_list(), settings)
    pairs = _short_pairs(whole, sides, words, limit)
    if (distinct := pairs.table.strings(source).n_unique()) < _FEWEST_PAIRS:
        raise DataError(
            f"{table.source} leaves {plural(distinct, 'different source text')}. Training and validation need at least "
            f"{_FEWEST_PAIRS}, and a useful model needs hundreds or more."
        )
    if other is None:
        train, held = map(pairs.take, _split(pairs.table.strings(source), settings))
    else:
        train, held = pairs, _short_pairs(other, sides, words, limit)
        held = held.take(np.random.default_rng(settings.seed).permutation(len(held)))
        warn_of_repeats(row_hashes(train.table, [source]), row_hashes(held.table, [source]), {source: "text"})
    _warn_of_known_targets(train.table.strings(target), held.table.strings(target))
    ratios = (train.lengths[1] - LENGTH_SLACK / 2) / train.lengths[0]
    codec = Codec(
        source=source,
        target=target,
        source_words=words[0],
        target_words=words[1],
        max_length=limit,
        longest_source=int(train.lengths[0].max()),
        length_ratio=round(max(2.0, 1.2 * float(np.quantile(ratios, 0.999))), 2),
        bleu_tokenizer=choose_bleu_tokenizer(train.table.strings(target)),
    )
    return PairSurvey(table, reason, codec, train, held)
