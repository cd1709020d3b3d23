"""The flow of `predict`: a stream of rows goes in, and their results come out, a chunk at a time."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from addnorm.core.errors import DataError
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.core.progress import JobBar
from addnorm.data.io.joining import concatenated
from addnorm.data.io.read import Data
from addnorm.data.io.results import Results
from addnorm.data.io.table import Rows, Table
from addnorm.model.job import Job
from addnorm.model.processes import ALONE, Processes
from addnorm.model.stream import Stream


class _Predicted(NamedTuple):
    table: Table
    inputs: Table
    columns: pl.DataFrame  # The result of `Job.predict`.
    rows: Rows  # Each row's index among all the rows, or among its file's if the files are named.

    def take(self, rows: Rows) -> "_Predicted":
        return _Predicted(self.table.take(rows), self.inputs.take(rows), self.columns[rows], self.rows[rows])


def _predict(job: Job, inputs: Table) -> tuple[pl.DataFrame, list[Message]]:
    with collect(muted=True) as notices:
        return job.predict(inputs), notices


def _row_indices(table: Table, before: Counter[str], by_file: bool) -> Rows:
    """Number a chunk's rows. `before` counts the rows of the earlier chunks, and is updated."""
    indices = np.empty(len(table), np.int64)
    for rows, part in table.by_file(by_file):
        name = part.source if by_file else ""
        indices[rows] = before[name] + np.arange(len(rows))
        before[name] += len(rows)
    return indices


def _predicted(job: Job, stream: Stream, processes: Processes, names_files: bool) -> Iterator[_Predicted]:
    """Yield the chunks with their predictions, in the main process. Any other only predicts its share."""
    before = Counter[str]()
    with closing(JobBar(stream.rows, job.unit)) as bar:
        for number, (table, inputs) in enumerate(stream.chunks):
            with bar.part(job.doing, len(table)):
                found = processes.share(number, len(table), partial(_predict, job, inputs))
            if found:
                stream.tally.add(found[1], inputs.is_chunk)
                yield _Predicted(table, inputs, found[0], _row_indices(table, before, names_files))
    if processes.is_main and before.total() != stream.rows:
        raise DataError(message("files-changed"))
    processes.finish()
    job.require_useful(notices := stream.tally.totals(), stream.rows)
    for notice in notices:
        notify(notice)


def _merged(parts: list[_Predicted]) -> _Predicted:
    """Return the parts as one, which keeps none of their chunks in memory."""
    tables, inputs, columns, rows = zip(*parts, strict=True)
    merged = concatenated(tables).compacted(), concatenated(inputs).compacted()
    return _Predicted(*merged, pl.concat(columns, rechunk=True), np.concatenate(rows))


def _highest(parts: list[_Predicted], top: int) -> _Predicted:
    """Return the `top` rows by score, in order. Of two equal scores, the earlier row is first."""
    merged = parts[0] if len(parts) == 1 else _merged(parts)
    return merged.take(np.argsort(-merged.columns["score"].to_numpy(), kind="stable")[:top])


def _ranked(job: Job, chunks: Iterable[_Predicted], top: int, total: int) -> Iterator[_Predicted]:
    """Yield the `top` rows of all the chunks, while holding at most a few times as many."""
    kept: list[_Predicted] = []
    lowest = -np.inf  # Once there are `top` rows, a later one must beat this score.
    for chunk in chunks:
        if len(better := np.flatnonzero(chunk.columns["score"].to_numpy() > lowest)):
            best = _highest([chunk.take(better)], top)
            kept.append(_merged([best]) if len(chunk.rows) < total else best)
        if sum(len(one.rows) for one in kept) >= 2 * top:
            kept = [_highest(kept, top)]
            lowest = kept[0].columns["score"][-1]
    if kept:
        best = _highest(kept, top)
        yield best._replace(columns=job.ranked(best.inputs, best.columns))


def results_of(
    job: Job, stream: Stream, processes: Processes = ALONE, *, names_files: bool = False
) -> Generator[Results, None, None]:
    """Yield the rows with their predictions. With `names_files`, the first column is each row's `file`."""
    chunks, top = _predicted(job, stream, processes, names_files), job.settings.top
    for table, _, columns, rows in _ranked(job, chunks, top, stream.rows) if top else chunks:
        leading = [*([_file_names(table)] if names_files else []), *([pl.Series("row", rows + 1)] if top else [])]
        yield Results(
            table, columns.get_columns(), leading, rows if top else None, readable=partial(job.readable, columns)
        )


def _file_names(table: Table) -> pl.Series:
    names = pl.Series("file", [None] * len(table), pl.String)
    for rows, part in table.by_file():
        names.scatter(rows, part.source.encode(errors="backslashreplace").decode())
    return names


def results_in_memory(job: Job, data: Data) -> Results:
    (results,) = results_of(job, Stream.of(job.whole(data)))
    return results
