"""The rows of any number of files as one stream of chunks, in bounded memory.

The files are read twice. The first reading finds damaged files, counts the rows, and takes a census of each column that
is not text. All that depends on a whole column is decided from its census. The second reading gives the chunks.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.core.progress import progress_bar
from addnorm.data.io import limits
from addnorm.data.io.census import counted
from addnorm.data.io.chunks import with_head
from addnorm.data.io.conventions import Finding, find_conventions, reconciled
from addnorm.data.io.joining import stack_tables
from addnorm.data.io.numbers import table_evidence
from addnorm.data.io.read import require_in_all
from addnorm.data.io.table import Chunks, Table
from addnorm.data.tabular.features import Features
from addnorm.model.job import Chunk, Job
from addnorm.model.tally import Tally

CENSUS_CELLS, FEWEST_CENSUS_CELLS = 5000, 200  # The distinct cells of a column in all the files, and in each.
_MOST_NAMED_FILES = 3
_NO_ROWS = ("table-no-rows", "table-empty", "lines-empty")


@dataclass(frozen=True)
class Stream:
    rows: int
    chunks: Iterable[Chunk]
    tally: Tally  # It starts with the notices about whole columns.

    @classmethod
    def of(cls, chunk: Chunk) -> "Stream":
        return cls(len(chunk.table), [chunk], Tally(len(chunk.table)))


@dataclass
class _Source:
    """What the first reading found in one file or sheet."""

    form: Chunk  # Its tables, without their rows.
    evidence: int  # What its first rows say about decimal marks.
    censuses: dict[str, Table] = field(default_factory=dict)


@dataclass
class _Files:
    """The files that have rows, each with its chunks."""

    chunks: dict[Path, Chunks] = field(default_factory=dict)
    empty: dict[Path, DataError] = field(default_factory=dict)

    @contextmanager
    def unless_empty(self, path: Path) -> Iterator[None]:
        """Leave the file out if the block finds that it has no rows, as a part of a larger export may."""
        try:
            yield
        except DataError as error:
            if error.message.id not in _NO_ROWS:
                raise
            self.empty[path] = error
            self.chunks.pop(path, None)

    def report_empty(self) -> None:
        if not self.chunks:
            raise next(iter(self.empty.values()))
        if self.empty:
            notify(message("files-without-rows", count=len(self.empty), files=listing(self.empty, 5)))


def _fits_a_chunk(tables: Iterable[Table]) -> bool:
    rows = size = 0.0
    for table in tables:
        rows, size = rows + len(table), size + table.frame.estimated_size()
        if rows > limits.CHUNK_ROWS or size > limits.CHUNK_SIZE:
            return False
    return True


def _prepared(job: Job, tables: Iterator[Table]) -> Iterator[tuple[Table, Chunk]]:
    """Yield a file's chunks, each with the first rows of its file or sheet."""
    first = next(tables)
    sheets = [iter([sheet]) for _, sheet in first.as_written().by_file()] if first.parts else []
    for head, chunks in map(with_head, sheets or [chain([first], tables)]):
        assert head is not None
        inputs = job.inputs_of_chunks(head)
        yield from ((head, Chunk(table, inputs(table))) for table in chunks)


def _census_columns(job: Job, files: int) -> dict[str, Sequence[float]]:
    """Return the columns that need a census, each with the limits of its training range."""
    if (features := job.features) is None:
        return {}
    columns: dict[str, Sequence[float]] = {one.name: one.limits or () for one in features.numeric}
    columns |= {one.name: () for one in features.categories}
    return columns | {one.name: () for one in features.strings if files > 1}  # Strings are only ever reconciled.


def _survey(job: Job, files: _Files) -> tuple[list[_Source], int]:
    """Read the files for the first time. Return what was found in each file or sheet, and the number of rows."""
    sources, rows = dict[str, _Source](), 0
    columns = _census_columns(job, len(files.chunks))
    most = max(CENSUS_CELLS // (len(files.chunks) or 1), FEWEST_CENSUS_CELLS)
    with progress_bar("reading", None, job.unit) as tick:
        for path, chunks in list(files.chunks.items()):
            with files.unless_empty(path):
                for head, (table, inputs) in _prepared(job, chunks()):
                    inputs.require(columns)
                    form = Chunk(*(replace(one.cleared(), written=dict) for one in (table, inputs)))
                    source = sources.setdefault(table.source, _Source(form, table_evidence(head) if columns else 0))
                    source.form = form
                    for name, edges in columns.items():
                        source.censuses[name] = counted(source.censuses.get(name), inputs, name, most, edges)
                    tick(rows := rows + len(table))
    return list(sources.values()), rows


class _Whole:
    """What holds for all the rows: their columns, and how each is read."""

    def __init__(self, sources: Sequence[_Source]) -> None:
        self._sources, self._findings = sources, dict[str, Finding]()
        self._numbers = {one.form.table.source: number for number, one in enumerate(sources)}
        self._decisions: dict[Hashable, Any] = {"point_evidence": sources[0].evidence}
        self.form = sources[0].form
        if len(sources) > 1:
            self.form = Chunk(*map(stack_tables, zip(*(one.form for one in sources), strict=True)))
        self.name = self.form.table.source
        if len(sources) > _MOST_NAMED_FILES:
            self.name = message("source-many-files", first=sources[0].form.table.source, count=len(sources) - 1)

    def _settled(self, table: Table, parts: Sequence[Table], findings: Mapping[str, Finding]) -> Table:
        if findings:
            files = np.repeat([self._numbers[one.source] for one in parts], [len(one) for one in parts])
            table = reconciled(table, findings, files)
        return replace(table, source=self.name, decisions=self._decisions)

    def census(self, name: str) -> Table:
        """Return a column's census for all the files, and keep what it shows about their conventions."""
        parts = [replace(one.censuses[name], decisions={"point_evidence": one.evidence}) for one in self._sources]
        if len(parts) == 1:
            return self._settled(parts[0], parts, {})
        counts, is_thinned = np.concatenate([one.weights for one in parts]), any(one.is_thinned for one in parts)
        table = replace(stack_tables(parts), counts=counts, is_thinned=is_thinned)
        self._findings |= (found := find_conventions(table, parts))
        return self._settled(table, parts, found)

    def joined(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Yield the files' chunks with the columns and the conventions of all the files."""
        if len(self._sources) == 1:
            yield from (Chunk(table, self._settled(inputs, [], {})) for table, inputs in chunks)
            return
        for batch in _batches(chunks):
            tables, inputs = zip(self.form, *batch, strict=True)
            yield Chunk(stack_tables(tables), self._settled(stack_tables(inputs), inputs[1:], self._findings))


def _batches(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    """Gather the chunks of small files, as each prediction has a fixed cost."""
    batch: list[Chunk] = []
    for chunk in chunks:
        is_same_file = batch and batch[-1].table.source == chunk.table.source  # Stacking takes one table of a file.
        if is_same_file or (batch and not _fits_a_chunk(one.table for one in [*batch, chunk])):
            yield batch
            batch = []
        batch.append(chunk)
    yield batch


def _judge(job: Job, whole: _Whole, names: Iterable[str], tally: Tally) -> None:
    """Encode each column's census. That refuses the column, or else settles how its chunks are read."""
    features = job.features or Features([], [])
    encoders: dict[str, Callable[[Table], object]] = {one.name: one.encode for one in features.numeric}
    encoders |= {one.name: one.encode for one in features.categories}
    for name in names:
        census = whole.census(name)
        if name in encoders:
            with collect(muted=True) as notices:
                encoders[name](census)
            tally.add_census(notices, census.is_thinned)


def open_stream(job: Job, paths: Sequence[Path]) -> Stream:
    """Return the rows of the files, in order. Those that fit in one chunk are their own census."""
    if not job.is_by_row:
        return Stream.of(job.whole(list(paths) if paths[1:] else paths[0]))
    files, are_streamed = _Files(), True
    for path in paths:
        with files.unless_empty(path):
            chunks = job.reader.streamed(path)
            files.chunks[path], are_streamed = chunks or job.reader.as_one_chunk(path), are_streamed and bool(chunks)
    found = list(files.chunks)
    if _fits_a_chunk(table for read in files.chunks.values() for table in read()) if are_streamed else len(found) == 1:
        files.report_empty()
        return Stream.of(job.whole(found if found[1:] else found[0]))

    sources, rows = _survey(job, files)
    files.report_empty()
    require_in_all([one.form.table for one in sources], job.reader.needed)
    whole, tally = _Whole(sources), Tally(rows)
    for name in dict.fromkeys(name for one in sources for name in one.form.inputs.filled_columns):
        notify(message("groups-filled", where=message("in-column", source=whole.name, column=name)))
    _judge(job, whole, sources[0].censuses, tally)
    prepared = (chunk for read in files.chunks.values() for _, chunk in _prepared(job, read()))
    return Stream(rows, whole.joined(prepared), tally)
