"""Predicting for several requests in one batch, so that each gets the reply that it would get alone."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import polars as pl

from addnorm.analysis.hints import ColumnHint
from addnorm.core.config import Settings
from addnorm.core.errors import AddnormError, ModelError
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.read import read_table
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table
from addnorm.data.io.write import vector_columns
from addnorm.data.tabular.features import Features
from addnorm.data.text.texts import read_texts
from addnorm.model import Model
from addnorm.model.predicting import results_of
from addnorm.model.rows import RowInference
from addnorm.model.stream import open_stream
from addnorm.serving.upload import Download, Upload
from addnorm.tasks.embed import Embed

Records = list[dict[str, Any]]

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:]+Z?)?$")


class PredictRequest(NamedTuple):
    rows: Records
    effort: str | None = None
    explain: bool | None = None
    coverage: float | None = None
    min_precision: float | None = None
    is_form: bool = False  # As `Table.is_form`.
    upload: Upload | None = None  # A file, in the place of the rows.

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("effort", "explain", "coverage", "min_precision")}


class Reply(TypedDict):
    predictions: list[str]  # Each row's record as JSON. Python's encoder would hold the GIL throughout a long reply.
    warnings: list[Message]
    download: NotRequired[Download]


def _batch_key(rows: Records, columns: Mapping[str, str]) -> Hashable:
    """Return a key that is equal for requests whose rows can safely be read as one table.

    Columns are parsed as a whole: a column of mixed types becomes text, and one cell can decide whether another
    row's 1,500 has a decimal comma, or whether its 01/02/2024 is in January.
    """
    cells = [(name, value) for row in rows for name, value in row.items()]
    strings = (value for name, value in cells if isinstance(value, str) and columns.get(name) in ("number", "date"))
    return frozenset((name, type(value)) for name, value in cells) if all(map(_ISO_DATE.match, strings)) else object()


class Service:
    def __init__(
        self, model: Model, embeddings: bool = False, effort: str | None = None, *, min_precision: Any = None
    ) -> None:
        """Predict one dummy row to find the output columns and warm up. A model with no head serves embeddings."""
        self.model, self.embeds = model, embeddings or model.task == Embed.name
        usual = Settings.of({"effort": effort, "min_precision": min_precision})  # For a request that names none.
        self.effort, self.min_precision = usual.effort, usual.min_precision
        try:
            self.outputs = self._probe()
        except ModelError:
            if model.target is not None or self.embeds:
                raise
            notify(message("serving-embeddings"))
            self.embeds = True
            self.outputs = self._probe()

    @property
    def _rows(self) -> RowInference | None:
        return None if self.embeds else self.model.rows

    @property
    def task(self) -> str:
        return Embed.name if self.embeds else self.model.task

    @property
    def columns(self) -> dict[str, str]:
        return {"text": "text"} if self.embeds else self.model.columns

    @property
    def target(self) -> str | None:
        return None if self.embeds else self.model.target

    @property
    def hints(self) -> dict[str, ColumnHint]:
        return self._rows.hints if self._rows else {}

    @property
    def features(self) -> Features | None:
        return self._rows.predictor.features if self._rows else None

    @property
    def optional_columns(self) -> list[str]:
        return self._rows.predictor.optional_columns if self._rows else []

    @property
    def has_efforts(self) -> bool:
        return self._rows is not None and self._rows.predictor.has_efforts

    @property
    def is_thread_safe(self) -> bool:
        """Whether several threads may predict at once, which PyTorch does not promise on Apple's GPUs."""
        network = self.model.network
        return network is None or not any(weight.is_mps for weight in network.parameters())

    @property
    def is_by_row(self) -> bool:
        return self.model.inference.is_by_row

    @property
    def _dummy_rows(self) -> Records:
        return [{"text": "[MASK]"}] if self.embeds else self.model.inference.example_rows()

    def outputs_with(self, **options: Any) -> dict[str, Any]:
        """Return the types of the columns that these options add, or nothing if this model does not support them."""
        with collect(muted=True), suppress(AddnormError):
            found = self._predict(PredictRequest(self._dummy_rows, self.effort, **options)).schema
            return {name: dtype for name, dtype in found.items() if name not in self.outputs}
        return {}

    def _probe(self) -> pl.Schema:
        rows = self._dummy_rows
        with collect(muted=True):
            if self.has_efforts:
                self._predict(PredictRequest(rows, "full"))
            return self._predict(PredictRequest(rows, self.effort, min_precision=self.min_precision)).schema

    def _predict(self, request: PredictRequest) -> pl.DataFrame:
        rows, options = request.rows, request.settings
        if self.embeds:
            rows_as_texts = {"text": [row["text"] for row in rows]}  # In a bare list, a text could name a file.
            vectors = self.model.embed(rows_as_texts, **options)  # `embed` refuses any of these.
            return pl.Series("prediction", vectors).arr.to_list().to_frame()
        given = len({name for row in rows for name in row}) * self.is_by_row
        data: Records | Table = rows
        if request.is_form and self.features:
            data = replace(read_table(rows, Settings(), list(self.columns)), is_form=True)
        return pl.DataFrame(self.model.predict(data, **options).get_columns()[given:])

    def _results_of_texts(self, table: Table, texts: list[str]) -> Results:
        return Results(table, vector_columns(self.model.embed({"text": texts}), ".csv"))

    def _results_of_file(self, request: PredictRequest, upload: Upload, path: Path) -> list[Results]:
        """Return what `predict`, `embed` or `similar` would write for the file."""
        if self.embeds:
            table, texts = read_texts(path, Settings.for_inference({}, "column"), list(self.model.columns))
            upload.check_size(table)
            return [self._results_of_texts(table, texts)]
        job = self.model.inference.job(request.settings)
        with collect(muted=True):
            upload.check_size(job.reader.read(path))
        return list(results_of(job, open_stream(job, [path])))

    def _reply(self, request: PredictRequest) -> Reply:
        if upload := request.upload:
            download, notices = upload.predicted(partial(self._results_of_file, request, upload))
            return {"predictions": [], "warnings": notices, "download": download}
        with collect(muted=True) as notices:
            records = self._predict(request).to_struct().struct.json_encode()
        return {"predictions": records.to_list(), "warnings": notices}

    def _reply_or_error(self, request: PredictRequest) -> Reply | Exception:
        try:
            return self._reply(request)
        except Exception as error:  # `Batcher.submit` raises the error in the request that caused it.
            return error

    def _with_own_notices(self, request: PredictRequest, predictions: list[str]) -> Reply | Exception:
        """Return the reply that the request would get alone. Cells that pass among other rows may be refused then."""
        assert self._rows
        try:
            with collect(muted=True) as notices:
                self._rows.predictor.at_effort(request.effort).check_cells(read_table(request.rows, Settings()))
        except AddnormError as error:
            return error
        return {"predictions": predictions, "warnings": notices}

    def _answer_batch(self, requests: Sequence[PredictRequest]) -> list[Reply | Exception]:
        """Answer requests of equal options together. Errors and notices can quote a row, so each gets its own."""
        merged = self._reply_or_error(requests[0]._replace(rows=[row for one in requests for row in one.rows]))
        if len(requests) == 1:
            return [merged]
        if isinstance(merged, Exception) or (merged["warnings"] and not self._rows):
            return [self._reply_or_error(one) for one in requests]
        bounds = pairwise(accumulate((len(one.rows) for one in requests), initial=0))
        parts = (merged["predictions"][start:end] for start, end in bounds)
        return [
            self._with_own_notices(one, part) if merged["warnings"] else {"predictions": part, "warnings": []}
            for one, part in zip(requests, parts, strict=True)
        ]

    def answer(self, requests: Sequence[PredictRequest]) -> list[Reply | Exception]:
        groups = defaultdict(list)
        for place, (rows, *options) in enumerate(requests):
            groups[_batch_key(rows, self.columns) if self.is_by_row else place, *options].append(place)
        replies: dict[int, Reply | Exception] = {}
        for places in groups.values():
            replies.update(zip(places, self._answer_batch([requests[place] for place in places]), strict=True))
        return [replies[place] for place in range(len(requests))]
