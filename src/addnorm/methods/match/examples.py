"""The training pairs as indices of their texts, and the batches that are drawn from them with their negatives."""

# B pairs in a batch, C candidates in it

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.data.io.table import Rows
from addnorm.data.text.ngram_index import NgramIndex
from addnorm.methods.match.problem import MatchProblem, text_groups

HARD_SHARE = 0.25  # Of a batch's questions, each of which brings a hard negative.
_NEAREST, _MOST_MINED = 20, 50_000  # A hard negative is one of so many nearest, among at most so many partners.


class Contrast(NamedTuple):
    """One batch. Every candidate that is not related to a question is a negative of it."""

    texts: Rows  # The questions, and then the candidates.
    partners_B: Rows  # Each question's place among the candidates.
    is_related_BC: NDArray[np.bool_]  # Whether the two are known to match.


@dataclass(frozen=True)
class Examples:
    texts: list[str]  # Each only once.
    groups: Rows  # Of each text. See `text_groups`.
    pairs: Rows  # (pairs, 2): those that match.
    non_matches: Rows  # (pairs, 2), in the order of their questions.
    links: Rows  # Each pair of groups that match, as one number, in ascending order.
    pool: Rows  # The partners that may be mined.
    index: NgramIndex  # Of the pool.

    @classmethod
    def of(cls, problem: MatchProblem) -> Self:
        table, names = problem.train.table, problem.names
        cells = pl.concat([table.strings(name) for name in names[:2]])
        texts, places = cells.unique().sort().to_list(), cells.rank("dense").to_numpy().astype(np.int64) - 1
        groups, rows, is_match = np.zeros(len(texts), np.int64), places.reshape(2, -1).T, names.is_match(table)
        groups[places] = np.concatenate(text_groups(table, names))
        pairs, non_matches = np.unique(rows[is_match], axis=0), np.unique(rows[~is_match], axis=0)
        links, pool = np.unique(groups[pairs] @ [len(texts), 1]), np.unique(pairs[:, 1])
        pool = pool[:: 1 + len(pool) // _MOST_MINED]
        return cls(texts, groups, pairs, non_matches, links, pool, NgramIndex.of([texts[one] for one in pool]))

    def are_related(self, questions: Rows, candidates: Rows) -> NDArray[np.bool_]:
        """Return (questions, candidates): whether the two match, or a question of the same group has that partner."""
        first, second = self.groups[questions, None], self.groups[candidates]
        links = first * len(self.texts) + second
        return (first == second) | (self.links.take(np.searchsorted(self.links, links), mode="clip") == links)

    def hard_negatives(self, questions: Rows, rng: np.random.Generator) -> list[int]:
        """Return for each question a text that is labelled as no match of it, or else one that shares its n-grams."""
        found, scores = [], self.index.cosines([self.texts[one] for one in questions])
        for question, own, is_related in zip(questions, scores, self.are_related(questions, self.pool), strict=True):
            labelled = self.non_matches[slice(*np.searchsorted(self.non_matches[:, 0], [question, question + 1])), 1]
            nearest = self.pool[~is_related][np.argsort(-own[~is_related], kind="stable")[:_NEAREST]]
            if len(choices := labelled if len(labelled) else nearest):
                found.append(int(rng.choice(choices)))
        return found

    def batch(self, rows: Rows, rng: np.random.Generator) -> Contrast:
        (questions, partners), count = self.pairs[rows].T, int(np.ceil(HARD_SHARE * len(rows)))
        candidates, places = np.unique([*partners, *self.hard_negatives(questions[:count], rng)], return_inverse=True)
        return Contrast(np.append(questions, candidates), places[: len(rows)], self.are_related(questions, candidates))
