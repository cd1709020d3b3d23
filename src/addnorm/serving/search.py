"""`serve --to`: answering each text with the nearest rows of a file, which is embedded once."""

from itertools import pairwise

import numpy as np
import polars as pl

from addnorm.analysis.neighbours import Search
from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table
from addnorm.model import Model
from addnorm.serving.service import PredictRequest, Records, Service
from addnorm.tasks.match import Match


class SearchService(Service):
    def __init__(self, model: Model, search: Search, top: int) -> None:
        self._search, self._top, self._records = search, top, search.records()
        self._column = next(iter(model.columns)) if list(model.columns.values()) == ["text"] else "text"
        super().__init__(model, embeddings=True)

    @property
    def task(self) -> str:
        return Match.name

    @property
    def columns(self) -> dict[str, str]:
        return {self._column: "text"}

    @property
    def _dummy_rows(self) -> Records:
        return [{self._column: "text"}]

    def _results_of_texts(self, table: Table, texts: list[str]) -> Results:
        if not any(texts):
            raise DataError(message("similar-too-few-texts"))
        rows, match_rows, scores = self._search.nearest(texts, self._top)
        return self._search.results(table.take(rows), [pl.Series("row", rows + 1)], match_rows, scores)

    def _predict(self, request: PredictRequest) -> pl.DataFrame:
        """Return each row's `matches`, and as its `prediction` the first one's text, unless that is not accepted."""
        texts = [(row[self._column] or "").encode(errors="replace").decode().strip() for row in request.rows]
        Settings.for_inference(request.settings)  # This refuses any of them.
        rows, match_rows, scores = self._search.nearest(texts, self._top)
        columns = self._records[match_rows].to_dict() | {one.name: one for one in self._search.scored(scores)}
        found, ends = pl.DataFrame(columns).to_struct("matches"), np.searchsorted(rows, np.arange(len(texts) + 1))
        matches = [found[start:end] for start, end in pairwise(ends.tolist())]
        firsts = [one[0] if len(one) else {"accepted": False} for one in matches]
        best = [one["match_text"] if one.get("accepted", True) else None for one in firsts]
        return pl.DataFrame(
            [pl.Series("prediction", best, pl.String), pl.Series("matches", matches, pl.List(found.dtype))]
        )
