"""Each text's nearest texts, by the cosine of their embeddings."""

# Q queries, C candidates, B queries in a block, K matches for each, D width

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message, with_arguments
from addnorm.core.notices import collect, notify
from addnorm.core.progress import progress_bar
from addnorm.data.io.read import Data
from addnorm.data.io.results import Results
from addnorm.data.io.table import Rows, Table, match_name
from addnorm.data.tabular.schema import IGNORED, infer_column, mean_words
from addnorm.data.text.texts import read_texts
from addnorm.methods.neural.embedding import unit_vectors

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


def _require_likeliest(table: Table, chosen: str, texts: Sequence[str]) -> None:
    """Refuse a guessed column if another holds phrases nearer in length to `texts`, as a FAQ's short questions do."""
    usual = np.mean([len(text) for text in texts if text] or [1])

    def gap(name: str) -> float:
        return abs(np.log(table.strings(name).drop_nulls().str.len_chars().to_numpy().mean() / usual))

    for name in table.columns:
        cells = table.strings(name).drop_nulls()
        are_phrases = cells.n_unique() > len(table) / 2 and mean_words(cells) >= 2
        if are_phrases and infer_column(table, name).type in ("category", IGNORED) and gap(name) < gap(chosen):
            both = listing([name, chosen])
            raise DataError(message("texts-in-several-columns", source=table.source, columns=both, flag="--to-column"))


def read_candidates(
    data: Data, column: str | None, settings: Settings, usual: Sequence[str], texts: Sequence[str]
) -> tuple[Table, list[str]]:
    """Read the rows to match `texts` with. Return the table without its text column, and that column's texts."""
    settings = replace(settings, column=column or settings.column)
    try:
        with collect(muted=True) as notices:
            table, others = read_texts(data, settings, usual, column_is_optional=not column)
    except DataError as error:
        if error.message.arguments.get("flag") != "--column":
            raise
        raise DataError(with_arguments(error.message, {**error.message.arguments, "flag": "--to-column"})) from None
    names = filter(None, [match_name(settings.column or "", table.columns), *table.columns])
    chosen = next((name for name in names if table.strings(name).fill_null("").to_list() == others), None)
    for notice in notices:
        if chosen and notice.id == "text-column-chosen":
            _require_likeliest(table, chosen, texts)
            notice = message("to-column-chosen", source=table.source, column=chosen)
        notify(notice)
    return table.without([chosen or ""]), others


def similar_texts(
    table: Table,
    texts: Sequence[str],
    candidates: tuple[Table, list[str]] | None,
    top: int,
    embed: Callable[[list[str]], Vectors],
) -> Results:
    """Match the table's `texts` with those of `read_candidates`, or else with one another. Empty texts are left out."""
    rest, others = candidates or (None, None)
    pool = texts if others is None else others
    asking, offered = (np.flatnonzero([bool(text.strip()) for text in side]) for side in (texts, pool))
    if not len(asking) or len(offered) < 1 + (others is None):
        raise DataError(message("similar-too-few-texts"))
    if (matches := len(asking) * min(top, len(offered))) > _MAX_MATCHES:
        raise DataError(message("similar-too-many-matches", top=top, matches=matches, limit=_MAX_MATCHES))
    if empty := len(texts) - len(asking) + (0 if others is None else len(pool) - len(offered)):
        notify(message("similar-empty-texts", count=empty))
    wanted, known = [texts[row] for row in asking.tolist()], [pool[row] for row in offered.tolist()]
    places = {text: place for place, text in enumerate(dict.fromkeys(wanted + known))}  # Each is embedded once.
    vectors = unit_vectors(embed(list(places)))
    queries_QD = vectors[[places[text] for text in wanted]]
    found_QK, scores_QK = nearest(queries_QD, None if others is None else vectors[[places[c] for c in known]], top)
    rows, match_rows = asking.repeat(found_QK.shape[1]), offered[found_QK.ravel()]
    added = [
        pl.Series("row", rows + 1),
        pl.Series("match_row", match_rows + 1),
        pl.Series("match_text", pool, pl.String).gather(match_rows),
        pl.Series("score", scores_QK.ravel().astype(np.float64).clip(-1, 1).round(6)),
    ]
    matched = rest.take(match_rows) if rest is not None and rest.columns else None
    return Results(table.take(rows), added, matched=matched)
