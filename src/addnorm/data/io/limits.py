"""The limits on what any command reads. docs/data.md states them."""

from addnorm.core.errors import DataError
from addnorm.core.messages import message

MAX_FILE_BYTES = 2_000_000_000  # Of a file that is read whole. A corpus of text or JSON Lines is streamed instead.
MAX_UNPACKED_BYTES = 1_000_000_000  # Lower, because only unpacking shows a compressed file's size.
MAX_COLUMNS = 16_384  # As in Excel.
MAX_CELL_LENGTH = 1_000_000  # Characters.
LONGEST_LINE = 100_000  # Characters. A corpus's longer line is read in parts, which bounds memory.
HEAD_BYTES, HEAD_RECORDS = 200_000, 100  # How far into a file to look for its kind, its separator and its header.


def check_size(source: object, size: int, *, is_unpacked: bool = False) -> None:
    if is_unpacked and size > MAX_UNPACKED_BYTES:
        raise DataError(message("file-unpacks-too-large", source=source, limit=MAX_UNPACKED_BYTES / 1e9))
    if size > MAX_FILE_BYTES:
        raise DataError(message("file-too-large", source=source, limit=MAX_FILE_BYTES / 1e9))
