"""Choosing on held-out questions: the blend's weight, whether training helped, and the threshold of a match."""

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.methods.neural.retrieval import Ranking, Retrieval
from addnorm.methods.neural.search import Blend

_WEIGHTS = [step / 10 for step in range(11)]
_MOST_LOST = 0.1  # Where the two kinds of score overlap, the best balance would turn many right matches away.


def improves(new: Ranking, old: Ranking) -> bool:
    """Return whether the MRR rises by more than its standard error, while no fewer partners come first."""
    gains = 1 / new.ranks - 1 / old.ranks
    return bool(gains.mean() > gains.std() / len(gains) ** 0.5 and (new.ranks == 1).sum() >= (old.ranks == 1).sum())


def best_of(usual: Ranking, others: list[Ranking]) -> Ranking:
    """Return the ranking of the highest MRR among those that improve on `usual`, or else that."""
    better = [one for one in others if improves(one, usual)]
    return max(better, key=lambda one: np.mean(1 / one.ranks), default=usual)


def fit_weight(held_out: Retrieval, vectors: Array, blend: Blend) -> Ranking:
    """Return the ranking with the best weight of the n-grams. A blend that has no `tfidf` is not to have n-grams."""
    usual, *others = held_out.rankings(vectors, blend, _WEIGHTS if blend.tfidf else [])
    return best_of(usual, others)


def fit_threshold(matches: Floats, others: Floats) -> float | None:
    """Return the threshold that rejects the largest share of `others` less that of `matches`, of which it loses few."""
    if not (len(matches) and len(others)):
        return None
    values = np.unique(np.concatenate([matches, others]))
    cuts = (values + np.append(values[0] - 1e-5, values[:-1])) / 2
    lost, rejected = (np.searchsorted(np.sort(scores), cuts) / len(scores) for scores in (matches, others))
    return round(float(cuts[np.argmax((rejected - lost)[lost <= _MOST_LOST])]), 6)
