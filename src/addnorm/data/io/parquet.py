"""Read a Parquet file, whole or in chunks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.data.io import limits
from addnorm.data.io.compression import is_compressed, read_bytes
from addnorm.data.io.formats.token_tags import with_stored_names
from addnorm.data.io.records import columns_table, decoded
from addnorm.data.io.table import Chunks, Table


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise DataError(message("parquet-broken", path=path, reason=str(error).splitlines()[0])) from None
    except OSError as error:
        raise DataError(message("file-unreadable", path=path, reason=error.strerror or error)) from None


def _table(path: Path, frame: pl.DataFrame, metadata: Mapping[str, str]) -> Table:
    return with_stored_names(columns_table(str(path), frame.columns, frame.get_columns()), metadata)


def parquet_table(path: Path) -> Table:
    limits.check_size(path, path.stat().st_size)
    source = read_bytes(path) if is_compressed(path) else path
    with _reading(path):
        frame, metadata = pl.read_parquet(source, glob=False), pl.read_parquet_metadata(source)
    return _table(path, frame, metadata)


def parquet_chunks(path: Path) -> Chunks:
    """A file with columns of bytes is read once first, to find those that are not text."""
    with _reading(path):
        scan, metadata = pl.scan_parquet(path, glob=False), pl.read_parquet_metadata(path)
        rows, head = scan.select(pl.len()).collect().item(), scan.head(limits.HEAD_RECORDS).collect()
    step = max(1, min(limits.CHUNK_ROWS, int(limits.CHUNK_SIZE * len(head) / (head.estimated_size() or 1))))

    def frames() -> Iterator[tuple[int, pl.DataFrame]]:
        with _reading(path):
            yield from ((start, scan.slice(start, step).collect()) for start in range(0, rows, step))

    binary: set[int] = set()
    for _, frame in frames() if pl.Binary in head.dtypes else []:
        binary.update(place for place, column in enumerate(frame) if decoded(column).dtype == pl.Binary)

    def chunks() -> Iterator[Table]:
        for start, frame in frames():
            table = _table(path, frame, metadata)
            for place in binary:
                table = table.with_column(table.columns[place], frame.to_series(place))
            yield replace(table, places=table.places + start)

    return chunks
