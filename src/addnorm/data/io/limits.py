"""The limits on what any command reads. docs/data.md states them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

from addnorm.core.errors import DataError
from addnorm.core.messages import message

Row = TypeVar("Row")

MAX_FILE_BYTES = 2_000_000_000  # Of a file that is read whole. A corpus and the rows to predict are streamed instead.
MAX_UNPACKED_BYTES = 1_000_000_000  # Lower, because only unpacking shows a compressed file's size.
MAX_COLUMNS = 16_384  # As in Excel.
MAX_CELL_LENGTH = 1_000_000  # Characters.
LONGEST_LINE = 100_000  # Characters. A corpus's longer line is read in parts, which bounds memory.
HEAD_BYTES, HEAD_RECORDS = 200_000, 100  # How far into a file to look for its kind, its separator and its header.
BLOCK_BYTES = 250_000  # How much of a streamed file is decoded at a time.
CHUNK_ROWS, CHUNK_SIZE = 10_000, 30_000_000  # A chunk of streamed rows ends at either. The size is roughly in bytes.


def check_size(source: object, size: int, *, is_unpacked: bool = False) -> None:
    if is_unpacked and size > MAX_UNPACKED_BYTES:
        raise DataError(message("file-unpacks-too-large", source=source, limit=MAX_UNPACKED_BYTES / 1e9))
    if size > MAX_FILE_BYTES:
        raise DataError(message("file-too-large", source=source, limit=MAX_FILE_BYTES / 1e9))


def chunked(rows: Iterable[Row], size: Callable[[Row], int]) -> Iterator[Iterator[Row]]:
    """Yield the rows in chunks. Each chunk must be used up before the next is taken."""

    def chunk(first: Row) -> Iterator[Row]:
        total = 0
        for row in chain([first], islice(rest, CHUNK_ROWS - 1)):
            yield row
            if (total := total + size(row)) > CHUNK_SIZE:
                return

    return map(chunk, rest := iter(rows))
