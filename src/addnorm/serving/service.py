"""Predicting for several requests in one batch, so that each gets the reply that it would get alone."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import polars as pl

from addnorm.config import Settings
from addnorm.errors import ModelError
from addnorm.io.read import read_table
from addnorm.messages import Message, message
from addnorm.model import Model
from addnorm.model.base import EMBED
from addnorm.notices import collect, notify

Request = list[dict[str, Any]]
Reply = dict[str, Any]

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:]+Z?)?$")


def _batch_key(rows: Request, columns: Mapping[str, str]) -> Hashable:
    """Return a key that is equal for requests whose rows can safely be read as one table.

    Columns are parsed as a whole: a column of mixed types becomes text, and one cell can decide whether another
    row's 1,500 has a decimal comma, or whether its 01/02/2024 is in January.
    """
    cells = [(name, value) for row in rows for name, value in row.items()]
    strings = (value for name, value in cells if isinstance(value, str) and columns.get(name) in ("number", "date"))
    return frozenset((name, type(value)) for name, value in cells) if all(map(_ISO_DATE.match, strings)) else object()


class Service:
    def __init__(self, model: Model, embeddings: bool = False) -> None:
        """Predict one dummy row to find the output columns and warm up. A model with no head serves embeddings."""
        self.model, self.embeds = model, embeddings or model.task == EMBED
        try:
            self.outputs = self._probe()
        except ModelError:
            if model.target is not None or self.embeds:
                raise
            notify(message("serving-embeddings"))
            self.embeds = True
            self.outputs = self._probe()

    @property
    def task(self) -> str:
        return EMBED if self.embeds else self.model.task

    @property
    def columns(self) -> dict[str, str]:
        return {"text": "text"} if self.embeds else self.model.columns

    @property
    def optional_columns(self) -> list[str]:
        return self.model.predictor.optional_columns if self.model.predictor and not self.embeds else []

    def _probe(self) -> pl.Schema:
        with collect(muted=True):
            return self._predict(
                [{name: "[MASK]" if kind == "text" else None for name, kind in self.columns.items()}]
            ).schema

    def _predict(self, rows: Request) -> pl.DataFrame:
        if self.embeds:
            return pl.Series("prediction", self.model.embed([row["text"] for row in rows])).arr.to_list().to_frame()
        given = len({name for row in rows for name in row})
        return pl.DataFrame(self.model.predict(rows).get_columns()[given:])

    def _reply(self, rows: Request) -> Reply:
        with collect(muted=True) as notices:
            return {"predictions": json.loads(self._predict(rows).write_json()), "warnings": notices}

    def _reply_or_error(self, rows: Request) -> Reply | Exception:
        try:
            return self._reply(rows)
        except Exception as error:  # `Batcher.submit` raises the error in the request that caused it.
            return error

    def _notices(self, rows: Request) -> list[Message]:
        assert self.model.predictor
        with collect(muted=True) as notices:
            self.model.predictor.encode(read_table(rows, Settings()))
        return notices

    def _answer_batch(self, requests: Sequence[Request]) -> list[Reply | Exception]:
        """Answer requests in one batch. Errors and notices can quote a row, so they are recomputed per request."""
        merged = self._reply_or_error([row for rows in requests for row in rows])
        if len(requests) == 1:
            return [merged]
        if isinstance(merged, Exception) or (merged["warnings"] and (self.embeds or not self.model.predictor)):
            return [self._reply_or_error(rows) for rows in requests]
        bounds = pairwise(accumulate(map(len, requests), initial=0))
        return [
            {"predictions": merged["predictions"][start:end], "warnings": merged["warnings"] and self._notices(rows)}
            for rows, (start, end) in zip(requests, bounds, strict=True)
        ]

    def answer(self, requests: Sequence[Request]) -> list[Reply | Exception]:
        groups = defaultdict(list)
        for place, rows in enumerate(requests):
            groups[_batch_key(rows, self.columns)].append(place)
        replies: dict[int, Reply | Exception] = {}
        for places in groups.values():
            replies.update(zip(places, self._answer_batch([requests[place] for place in places]), strict=True))
        return [replies[place] for place in range(len(requests))]
