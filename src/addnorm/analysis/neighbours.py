"""Each text's nearest texts, by the cosine of their embeddings."""

# Q queries, C candidates, B queries in a block, K matches for each, D width

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.errors import DataError
from addnorm.inputs.embedding import unit_vectors
from addnorm.io.results import Results
from addnorm.io.table import Rows, Table
from addnorm.messages import message
from addnorm.notices import notify
from addnorm.progress import progress_bar

Vectors = NDArray[np.float32]
_BLOCK_SCORES = 2**22  # The most scores held at once.
_MAX_MATCHES = 20_000_000


def nearest(queries_QD: Vectors, candidates_CD: Vectors | None, top: int) -> tuple[Rows, Vectors]:
    """Return (Q, K) twice: each query's candidates of the largest dot product, best first, and those products.

    With no candidates, each query is matched with the other queries.
    """
    pool_CD = queries_QD if candidates_CD is None else candidates_CD
    count, block = min(top, len(pool_CD) - (candidates_CD is None)), max(1, _BLOCK_SCORES // len(pool_CD))
    rows_QK, scores_QK = np.empty((len(queries_QD), count), np.int64), np.empty((len(queries_QD), count), np.float32)
    with progress_bar("matching", len(queries_QD), "texts") as tick:
        for start in range(0, len(queries_QD), block):
            scores_BC = queries_QD[start : start + block] @ pool_CD.T
            if candidates_CD is None:
                np.fill_diagonal(scores_BC[:, start:], -np.inf)
            best_BK = np.sort(np.argpartition(scores_BC, -count, axis=1)[:, -count:], axis=1)
            best_BK = np.take_along_axis(
                best_BK, np.argsort(-np.take_along_axis(scores_BC, best_BK, 1), axis=1, kind="stable"), 1
            )
            rows_QK[start : start + block] = best_BK
            scores_QK[start : start + block] = np.take_along_axis(scores_BC, best_BK, 1)
            tick(start + len(scores_BC))
    return rows_QK, scores_QK


def similar_texts(
    table: Table, texts: Sequence[str], others: Sequence[str] | None, top: int, embed: Callable[[list[str]], Vectors]
) -> Results:
    """Match the table's `texts` with `others`, or else with one another. Empty texts are left out."""
    pool = texts if others is None else others
    asking, offered = (np.flatnonzero([bool(text.strip()) for text in side]) for side in (texts, pool))
    if not len(asking) or len(offered) < 1 + (others is None):
        raise DataError("There are no two texts to compare. Give a file with several texts, or another with --to.")
    if (matches := len(asking) * min(top, len(offered))) > _MAX_MATCHES:
        raise DataError(f"--top {top} would give {matches:,} matches; the limit is {_MAX_MATCHES:,}. Lower --top.")
    if empty := len(texts) - len(asking) + (0 if others is None else len(pool) - len(offered)):
        notify(message("similar-empty-texts", count=empty))
    wanted, candidates = [texts[row] for row in asking.tolist()], [pool[row] for row in offered.tolist()]
    places = {text: place for place, text in enumerate(dict.fromkeys(wanted + candidates))}  # Each is embedded once.
    vectors = unit_vectors(embed(list(places)))
    queries_QD = vectors[[places[text] for text in wanted]]
    found_QK, scores_QK = nearest(queries_QD, None if others is None else vectors[[places[c] for c in candidates]], top)
    rows, match_rows = asking.repeat(found_QK.shape[1]), offered[found_QK.ravel()]
    added = [
        pl.Series("row", rows + 1),
        pl.Series("match_row", match_rows + 1),
        pl.Series("match_text", pool, pl.String).gather(match_rows),
        pl.Series("score", scores_QK.ravel().astype(np.float64).clip(-1, 1).round(6)),
    ]
    return Results(table.take(rows), added)
