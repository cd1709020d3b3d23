"""The limits on what any command reads. docs/data.md states them."""

from addnorm.core.errors import DataError

MAX_FILE_BYTES = 2_000_000_000  # Of a file that is read whole. A corpus of text or JSON Lines is streamed instead.
MAX_UNPACKED_BYTES = 1_000_000_000  # Lower, because only unpacking shows a compressed file's size.
MAX_COLUMNS = 16_384  # As in Excel.
MAX_CELL_LENGTH = 1_000_000  # Characters.
LONGEST_LINE = 100_000  # Characters. A corpus's longer line is read in parts, which bounds memory.
HEAD_BYTES, HEAD_RECORDS = 200_000, 100  # How far into a file to look for its kind, its separator and its header.


def check_size(source: object, size: int, *, is_unpacked: bool = False) -> None:
    if is_unpacked and size > MAX_UNPACKED_BYTES:
        raise DataError(f"{source} unpacks past the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB. Unpack it first.")
    if size > MAX_FILE_BYTES:
        raise DataError(
            f"{source} is past the limit of {MAX_FILE_BYTES / 1e9:g} GB for a file that is held in memory. Cut it "
            "into several files, or save a corpus as text or JSON Lines."
        )
