"""Measuring a search on pairs: where each question's partner ranks, and how well a threshold tells matches apart."""

# Q questions, B questions in a block, C candidates

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.messages import message
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.ngram_index import NgramIndex
from addnorm.methods.base import Baseline
from addnorm.methods.neural.search import Blend, Candidates, blended
from addnorm.tasks.match import Match, PairColumns
from addnorm.tasks.metrics import Metrics

_FEWEST_NON_MATCHES, _MOST_NON_MATCHES = 20, 500


class Ranking(NamedTuple):
    """The outcome of a search with one blend, for each question."""

    blend: Blend
    ranks: Rows  # Of its best partner, from 1. It loses a tie.
    right: Floats  # That partner's score.
    wrong: Floats  # The best score of any other candidate.
    rivals: Rows  # That candidate.


@dataclass(frozen=True)
class Retrieval:
    """Different questions, each with its partners among the candidates."""

    table: Table  # A row of each question.
    questions: list[str]
    candidates: list[str]  # The partners come first, in the order of their questions.
    partners: list[list[int]]
    non_matches: list[tuple[str, str]]  # Some of the pairs that are labelled so.

    @classmethod
    def of(cls, table: Table, columns: PairColumns, more: Sequence[str] = (), most: int | None = None) -> Self:
        """Take up to `most` questions. Their partners are joined by `more` candidates, until there are as many."""
        pairs = list(zip(table.strings(columns.source), table.strings(columns.target), strict=True))
        is_match, places, firsts, partners = columns.is_match(table), dict[str, int](), [], dict[str, list[int]]()
        for row in np.flatnonzero(is_match).tolist():
            question, partner = pairs[row]
            if question not in partners and len(partners) != most:
                firsts.append(row)
                partners[question] = []
            if question in partners:
                partners[question].append(places.setdefault(partner, len(places)))
        candidates = list(dict.fromkeys([*places, *more]))[: most and max(most, len(places))]
        refused = np.flatnonzero(~is_match)
        refused = refused[:: 1 + len(refused) // min(most or len(table), _MOST_NON_MATCHES)]
        rows = table.take(np.array(firsts, np.int64))
        return cls(rows, list(partners), candidates, list(partners.values()), [pairs[row] for row in refused])

    @property
    def texts(self) -> list[str]:
        return self.questions + self.candidates

    def head(self, count: int) -> Self:
        """Return the first questions, with a like share of the candidates."""
        partners = self.partners[:count]
        size = max(len(self.candidates) * count // len(self.questions), 1 + max(map(max, partners)))
        return replace(self, questions=self.questions[:count], candidates=self.candidates[:size], partners=partners)

    def rankings(self, vectors: Array, blend: Blend, others: Sequence[float]) -> list[Ranking]:
        """Search with the blend, and then with `others` as its weight. `vectors` are those of `texts`, of length 1."""
        vectors_QD, vectors_CD = np.split(vectors.astype(np.float32, copy=False), [len(self.questions)])
        candidates = Candidates(vectors_CD, NgramIndex.of(self.candidates, blend.tfidf))
        weights = [blend.weight_among(vectors_CD), *others]
        places, parts = {text: place for place, text in enumerate(self.candidates)}, [list[Array]() for _ in weights]
        for start, by_vectors, by_ngrams in candidates.cosines(self.questions, vectors_QD):
            is_partner_BC, is_rival_BC = np.zeros(by_vectors.shape, bool), np.ones(by_vectors.shape, bool)
            for row in range(len(by_vectors)):
                partners = self.partners[start + row]
                is_partner_BC[row, partners], is_rival_BC[row, partners] = True, False
                is_rival_BC[row, places.get(self.questions[start + row], partners)] = False  # Nor is the question.
            for weight, found in zip(weights, parts, strict=True):
                scores_BC = blended(weight, by_vectors, by_ngrams)
                right_B = np.where(is_partner_BC, scores_BC, -np.inf).max(axis=1)
                others_BC = np.where(is_rival_BC, scores_BC, -np.inf)
                ranks_B = 1 + (others_BC >= right_B[:, None]).sum(axis=1)
                found.append(np.stack([ranks_B, right_B, others_BC.max(axis=1), others_BC.argmax(axis=1)]))
        each = zip(weights, map(np.hstack, parts), strict=True)
        return [
            Ranking(replace(blend, weight=weight), ranks.astype(np.int64), right, wrong, rivals.astype(np.int64))
            for weight, (ranks, right, wrong, rivals) in each
        ]

    def mistakes(self, ranking: Ranking) -> Array:
        """Return the largest mistakes first: the index of a question, and the wrong candidate that it ranks first."""
        wrong = np.argsort(ranking.right - ranking.wrong, kind="stable")[: (ranking.ranks > 1).sum()]
        return np.array([(row, self.candidates[ranking.rivals[row]]) for row in wrong.tolist()], object)

    def threshold_scores(self, ranking: Ranking, embed: Callable[[list[str]], Array]) -> tuple[Floats, Floats]:
        """Return the scores that a threshold should accept, and those that it should reject.

        With enough labels, they are those of the pairs of either label. Otherwise they are the scores of the right
        first matches, and those that would come first if each question's partners were missing.
        """
        if len(self.non_matches) < _FEWEST_NON_MATCHES:
            return ranking.right[ranking.ranks == 1], ranking.wrong[np.isfinite(ranking.wrong)]
        (firsts, seconds), blend = map(list, zip(*self.non_matches, strict=True)), ranking.blend
        candidates = Candidates(embed(seconds), NgramIndex.of(seconds, blend.tfidf))
        blocks = candidates.cosines(firsts, embed(firsts))
        return ranking.right, np.hstack(
            [blended(blend.weight or 0.0, *both).diagonal(start) for start, *both in blocks]
        )


def ngram_baseline(ranking: Ranking) -> Baseline:
    return Baseline("tfidf", message("baseline-tfidf"), ranking.ranks)


def scores_beside(metrics: Metrics, baselines: Sequence[Baseline]) -> dict[str, Any]:
    """Return a model's scores with those of its baselines, whose predictions are ranks."""
    theirs = {one.name: {"description": one.description, "metrics": Match.score(one.predictions)} for one in baselines}
    behind = [one.name for one in baselines if np.mean(one.predictions == 1) >= metrics[Match.headline] < 1]
    return {"metrics": metrics, "headline": Match.headline, "baselines": theirs, "not_beaten": behind}


def threshold_facts(threshold: float | None, matches: Floats, others: Floats) -> dict[str, dict[str, float]]:
    """Return the entry `no_match` of a model's scores, if it has a threshold and there are scores of both kinds."""
    if threshold is None or not (len(matches) and len(others)):
        return {}
    shares = {"accepted": float(np.mean(matches >= threshold)), "rejected": float(np.mean(others < threshold))}
    return {"no_match": {"threshold": threshold, **shares}}
