"""Shapley values of a table's columns, against one reference row, by sampling orders of the columns."""

# N rows, M columns, P orders, S steps along an order

from collections.abc import Callable

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.data.io.table import Rows
from addnorm.methods.predictor import Arrays, ColumnVariants

_EVALUATIONS, _MOST_PAIRS = 200, 12  # The variants to score for each row, in pairs of an order and its reverse.
_BLOCK_CELLS = 4_000_000
Score = Callable[[Arrays, Rows], Floats]  # Takes encoded variants, and the row that each is a variant of.


def shapley_values(inputs: ColumnVariants, score: Score) -> tuple[list[str], Floats, Floats]:
    """Return the columns' names, each row's base value, and (N, M) amounts, which add up with it to the row's score.

    Along each order, the reference row's cells are replaced one by one. Pairing an order with its reverse makes the
    result exact for a model in which no more than two columns interact. All rows share the same orders.
    """
    names = list(dict.fromkeys(name for owners in inputs.owners for name in owners))
    places, count, rows = {name: place for place, name in enumerate(names)}, len(names), len(inputs.encoded[0])
    rng, pairs = np.random.default_rng(0), int(np.clip(_EVALUATIONS // (2 * count), 1, _MOST_PAIRS))
    ranks_PM = np.array([rng.permutation(count) for _ in range(pairs)])
    ranks_PM = np.vstack([ranks_PM, count - 1 - ranks_PM])
    steps = (ranks_PM[:, None] < np.arange(count + 1)[:, None]).reshape(-1, count)
    is_own, inverse = np.unique(steps, axis=0, return_inverse=True)
    masks = [is_own[:, [places[name] for name in owners]] for owners in inputs.owners]
    block = max(1, _BLOCK_CELLS // sum(mask.size for mask in masks))
    bases_N, amounts_NM, reference = np.empty(rows), np.empty((rows, count)), inputs.reference
    for start in range(0, rows, block):
        some = np.arange(start, min(start + block, rows))
        variants = tuple(
            np.where(mask, own[some, None], usual).reshape(len(some) * len(mask), mask.shape[1])
            for mask, own, usual in zip(masks, inputs.encoded, reference, strict=True)
        )
        scores = score(variants, some.repeat(len(is_own))).reshape(len(some), -1)
        scores_NPS = scores[:, inverse.reshape(len(ranks_PM), -1)]
        bases_N[some] = scores_NPS[:, 0, 0]
        amounts_NM[some] = np.take_along_axis(np.diff(scores_NPS), ranks_PM[None], axis=2).mean(axis=1)
    return names, bases_N, amounts_NM
