"""Telling texts like the training texts from others, which belong to no class however confident a model is."""

# N rows, U units, F features

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Array, Floats, split_by_tokens
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.ngrams import Hashes
from addnorm.data.text.units import MOST_BITS, HashTable, Units, buckets_of, combined

_READ_CHARACTERS, _MOST_CHARACTERS, _CHUNK_CHARACTERS = 1000, 1_500_000, 100_000  # Of a text, of training, at a time.
_ENOUGH_OWNERS = 3  # An n-gram that fewer rows have is not stored.
_STEPS_PER_LOG = 6  # A count is stored as its logarithm, in so many steps.
_SAYS_NOTHING = re.compile(r"[\W_]*|(.)\1{3,}")
_PRIOR_ROWS, _FEATURES = 5, 5
_REJECTED_SHARE = 0.07  # Of the held-out rows.
_SLOPE_PENALTY = 0.003  # Keeps the slopes small if all the confidences are alike.
_LEAST_LIMIT = 4.0  # A text that falls short by two standard deviations in one feature is still typical.
_LEAST_SPREAD = 0.1  # A feature that hardly varies in training must not make every small change count.


def joined_texts(table: Table, columns: Sequence[str]) -> list[str]:
    """Return the start of each row's texts, joined. Mere punctuation, or one repeated character, counts as no text."""
    cells = [table.strings(name).fill_null("").str.head(_READ_CHARACTERS) for name in columns]
    texts = (" ".join(row).strip() for row in zip(*cells, strict=True))
    return ["" if _SAYS_NOTHING.fullmatch(text) else text for text in texts]


def _keys(units: Units, classes_N: Rows) -> list[Hashes]:
    """Return the hash of each unit, of each bigram, and of each bigram together with its row's class."""
    return [units.hashes, bigrams := units.bigrams, combined(bigrams, classes_N[units.rows])]


@dataclass(frozen=True)
class NgramCounts:
    """The numbers of training rows that have each word or character and each bigram, in all and in each class."""

    logs: HashTable
    class_shares: list[float]

    @classmethod
    def of(cls, texts: Sequence[str], classes_N: Rows, owners_N: Rows, class_count: int) -> Self:
        order = np.random.default_rng(0).permutation(len(texts))
        rows = order[: 1 + np.searchsorted(np.cumsum([len(texts[row]) for row in order]), _MOST_CHARACTERS)]
        units = Units.of([texts[row] for row in rows])
        owned = {"hash": np.concatenate(_keys(units, classes_N[rows])), "owner": np.tile(owners_N[rows][units.rows], 3)}
        counts = pl.DataFrame(owned).unique().group_by("hash").len().filter(pl.col("len") >= _ENOUGH_OWNERS)
        logs = np.zeros(2 ** (bits := min(MOST_BITS, len(counts).bit_length() + 4)))
        np.maximum.at(logs, buckets_of(counts["hash"].to_numpy(), bits), np.log1p(counts["len"].to_numpy()))
        sizes = 1 + np.bincount(classes_N[rows], minlength=class_count)
        return cls(HashTable.of(_STEPS_PER_LOG * logs), (sizes / sizes.sum()).tolist())

    def _features(self, texts: Sequence[str], classes_N: Rows) -> Floats:
        units = Units.of(texts)
        singles_U, bigrams_U, own_U = (self.logs[keys] / _STEPS_PER_LOG for keys in _keys(units, classes_N))
        shares_U, all_U = np.array(self.class_shares)[classes_N[units.rows]], np.expm1(bigrams_U)
        ratios_U = np.log((np.expm1(np.minimum(own_U, bigrams_U)) / shares_U + _PRIOR_ROWS) / (all_U + _PRIOR_ROWS))
        lengths, ratios, *sums = (
            np.bincount(units.rows, values, len(texts))
            for values in (None, ratios_U, bigrams_U, singles_U, singles_U > 0)
        )
        return np.column_stack([np.log1p(lengths), *(one / lengths.clip(1) for one in sums), np.arcsinh(ratios)])

    def features(self, texts: Sequence[str], classes_N: Rows) -> Floats:
        """Return (N, F): each text's length, and then numbers that are higher for a text like those of its class.

        Those are how common its bigrams and its units are, the share of its units that are known, and how much
        commoner its bigrams are in its class than in all.
        """
        chunks = split_by_tokens(np.arange(len(texts)), 1 + np.array(list(map(len, texts))), _CHUNK_CHARACTERS)
        return np.vstack([self._features([texts[row] for row in rows], classes_N[rows]) for rows in chunks])


def _distances(standard_NF: Floats) -> Floats:
    """Return how far each row falls short of the usual. An odd length counts only if the bigrams are rare too."""
    lengths_N, others_NF = standard_NF[:, 0], standard_NF[:, 1:]
    return np.square(lengths_N) * (others_NF[:, 0] < 0) + np.square(others_NF.clip(max=0)).sum(axis=1)


@dataclass(frozen=True)
class Typicality:
    """Compares a text's features with those of held-out rows of the same confidence, as unsure rows are odder."""

    counts: NgramCounts
    intercepts: list[float]
    slopes: list[float]
    spreads: list[float]
    limit: float  # The greatest distance of a typical text.

    def __post_init__(self) -> None:
        if not len(self.intercepts) == len(self.slopes) == len(self.spreads) == _FEATURES or min(self.spreads) <= 0:
            raise DamagedFile(message("stored-ngrams-misfit"))

    @classmethod
    def of(cls, counts: NgramCounts, features_NF: Floats, confidences_N: Floats) -> Self:
        """Fit to the features of rows that were not counted."""
        centred_N = confidences_N - confidences_N.mean()
        slopes_F = centred_N @ features_NF / len(centred_N) / (centred_N.var() + _SLOPE_PENALTY)
        rests_NF = features_NF - confidences_N[:, None] * slopes_F
        intercepts_F, spreads_F = rests_NF.mean(axis=0), rests_NF.std(axis=0).clip(_LEAST_SPREAD)
        limit = float(np.quantile(_distances((rests_NF - intercepts_F) / spreads_F), 1 - _REJECTED_SHARE))
        return cls(counts, intercepts_F.tolist(), slopes_F.tolist(), spreads_F.tolist(), max(_LEAST_LIMIT, limit))

    def accepts(self, features_NF: Floats, confidences_N: Floats) -> Array:
        usual_NF = confidences_N[:, None] * self.slopes + self.intercepts
        return _distances((features_NF - usual_NF) / self.spreads) <= self.limit
