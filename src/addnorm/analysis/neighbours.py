"""Each text's nearest texts, by a blend of the cosines of their embeddings and of their n-grams."""

# Q queries, C candidates, B queries in a block, K matches for each, D width

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message, with_arguments
from addnorm.core.notices import collect, notify
from addnorm.core.progress import progress_bar
from addnorm.data.io.read import Data
from addnorm.data.io.results import Results
from addnorm.data.io.table import Rows, Table, match_name
from addnorm.data.tabular.schema import IGNORED, infer_column, mean_words
from addnorm.data.text.ngram_index import NgramIndex, Scores
from addnorm.data.text.texts import read_texts
from addnorm.methods.neural.embedding import EncoderPredictor, unit_vectors
from addnorm.methods.neural.search import Candidates, blended

_MAX_MATCHES = 20_000_000


def best_columns(scores_BC: Scores, count: int) -> tuple[Rows, Scores]:
    """Return (B, K) twice: the columns of each row's `count` highest scores, best first, and those scores."""
    best_BK = np.sort(np.argpartition(scores_BC, -count, axis=1)[:, -count:], axis=1)
    order_BK = np.argsort(-np.take_along_axis(scores_BC, best_BK, 1), axis=1, kind="stable")
    return (best_BK := np.take_along_axis(best_BK, order_BK, 1)), np.take_along_axis(scores_BC, best_BK, 1)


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


def _filled(texts: Sequence[str]) -> tuple[Rows, list[str]]:
    """Return the rows whose text is not empty, and those texts."""
    rows = np.flatnonzero([bool(text.strip()) for text in texts])
    if empty := len(texts) - len(rows):
        notify(message("similar-empty-texts", count=empty))
    return rows, [texts[row] for row in rows.tolist()]


def _vectors(encoder: EncoderPredictor, texts: Sequence[str]) -> Array:
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}  # Each is embedded once.
    return unit_vectors(encoder.embed(list(places), None))[[places[text] for text in texts]]


@dataclass(frozen=True)
class Search:
    """Some rows, embedded and indexed, among which any number of texts can find their nearest."""

    encoder: EncoderPredictor
    weight: float  # The n-grams' share of a score.
    threshold: float | None
    texts: pl.Series  # Of all the rows.
    rest: Table | None  # Their other columns.
    rows: Rows  # Those that have a text, and are the `candidates`.
    candidates: Candidates

    @classmethod
    def of(cls, encoder: EncoderPredictor, settings: Settings, rest: Table | None, texts: Sequence[str]) -> Self:
        (rows, filled), blend = _filled(texts), encoder.blend.with_settings(settings)
        if not filled:
            raise DataError(message("similar-too-few-texts"))
        if not encoder.spec.config.sentence_encoder:
            notify(message("similar-plain-encoder"))
        weight = blend.weight_among(vectors_CD := _vectors(encoder, filled))
        candidates = Candidates(vectors_CD, NgramIndex.of(filled, blend.tfidf) if weight else None)
        cells, rest = pl.Series("match_text", texts, pl.String), rest if rest and rest.columns else None
        return cls(encoder, weight, blend.threshold, cells, rest, rows, candidates)

    def nearest(self, texts: Sequence[str] | None, top: int) -> tuple[Rows, Rows, Scores]:
        """Return each match's text, its row and its score. Without `texts`, each row is matched with the others."""
        asking, queries = (self.rows, self.texts.gather(self.rows).to_list()) if texts is None else _filled(texts)
        count = min(top, len(self.rows) - (texts is None))
        found_QK, scores_QK = np.empty((len(asking), count), np.int64), np.empty((len(asking), count), np.float32)
        vectors_QD = self.candidates.vectors_CD if texts is None or not queries else _vectors(self.encoder, queries)
        with progress_bar("matching", len(queries), "texts") as tick:
            for start, *cosines in self.candidates.cosines(queries, vectors_QD):
                end = start + len(scores_BC := blended(self.weight, *cosines))
                if texts is None:
                    np.fill_diagonal(scores_BC[:, start:], -np.inf)
                found_QK[start:end], scores_QK[start:end] = best_columns(scores_BC, count)
                tick(end)
        return asking.repeat(count), self.rows[found_QK.ravel()], scores_QK.ravel()

    def scored(self, scores: Array) -> list[pl.Series]:
        score = pl.Series("score", scores.astype(np.float64).clip(-1, 1).round(6))
        return [score] if self.threshold is None else [score, (score >= self.threshold).alias("accepted")]

    def results(self, table: Table, leading: list[pl.Series], match_rows: Rows, scores: Array) -> Results:
        """Return the matches beside `table` and `leading`, which have a row for each."""
        added = [*leading, pl.Series("match_row", match_rows + 1), self.texts.gather(match_rows), *self.scored(scores)]
        return Results(table, added, matched=self.rest and self.rest.take(match_rows))

    def records(self) -> pl.DataFrame:
        """Return each row as a match with the score 0."""
        rows = np.arange(len(self.texts))
        return self.results(Table("", pl.DataFrame(), rows[:0]), [], rows, np.zeros(len(rows))).frame


def similar_texts(
    encoder: EncoderPredictor,
    settings: Settings,
    asked: tuple[Table, list[str]],
    candidates: tuple[Table, list[str]] | None,
    top: int,
) -> Results:
    """Match the texts of `read_texts` with those of `read_candidates`, or else with one another."""
    (table, texts), (rest, others) = asked, candidates or (None, asked[1])
    asking, offered = (sum(bool(text.strip()) for text in side) for side in (texts, others))
    if not asking or offered < 1 + (candidates is None):
        raise DataError(message("similar-too-few-texts"))
    if (matches := asking * min(top, offered)) > _MAX_MATCHES:
        raise DataError(message("similar-too-many-matches", top=top, matches=matches, limit=_MAX_MATCHES))
    search = Search.of(encoder, settings, rest, others)
    rows, match_rows, scores = search.nearest(texts if candidates else None, top)
    return search.results(table.take(rows), [pl.Series("row", rows + 1)], match_rows, scores)
