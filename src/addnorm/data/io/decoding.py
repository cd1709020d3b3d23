"""Turn a file's bytes into text: the whole file, its start, or one line at a time."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io import limits
from addnorm.data.io.compression import open_unpacked, read_bytes

# Listing ascii makes charset_normalizer accept valid UTF-8 before it tries the other encodings.
_ENCODINGS = ["ascii", "utf_8", "gb18030", "big5", "utf_16", "cp1252"]
_MOST_CHAOS = 0.2  # charset_normalizer's default limit on the share of implausible characters.


def detect_encoding(data: bytes, path: Path) -> str:
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False, threshold=1)
    if any(match.encoding in ("ascii", "utf_8") for match in matches):
        return "utf-8"  # Valid UTF-8 wins even if it looks odd, as accented names beside Chinese do.
    text = data[: limits.MAX_CELL_LENGTH].decode("utf-8", "replace")
    if 0 < 10 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"  # With a few damaged bytes, whose line the caller reports. Windows-1252 would accept them all.
    if (match := matches.best()) is None or match.chaos > _MOST_CHAOS:
        raise DataError(message("encoding-unknown", path=path))
    notify(message("encoding-guessed", path=path, encoding=(encoding := match.encoding.replace("_", "-"))))
    return encoding


def _undecodable(path: Path, line: int, error: UnicodeError, encoding: str) -> DataError:
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(encoding, errors="ignore").count("\n")
    return DataError(message("encoding-bad-bytes", path=path, line=line, encoding=encoding))


def _refuse_nul(text: str, path: Path, first_line: int, encoding: str) -> None:
    if "\0" in text:
        line = first_line + text.count("\n", 0, text.index("\0"))
        raise DataError(message("encoding-nul", path=path, line=line, encoding=encoding))


def decode(data: bytes, path: Path, encoding: str) -> str:
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise _undecodable(path, 1, error, encoding) from None
    _refuse_nul(re.split(r"[\r\n]", text[:1000])[0], path, 1, encoding)  # Some exports pad later cells with NULs.
    return text


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """Return a file's text and the name of its encoding."""
    data = read_bytes(path)
    return decode(data, path, encoding := encoding or detect_encoding(data, path)), encoding


def read_plain_text(path: Path, encoding: str | None) -> str:
    """Return the text of a file of lines, which unlike a table's cells may not hold a NUL anywhere."""
    text, encoding = read_text(path, encoding)
    _refuse_nul(text, path, 1, encoding)
    return text


def _head(path: Path) -> bytes:
    """Return the first bytes of a file, cut where a character ends."""
    with open_unpacked(path) as file:
        head = file.read(limits.HEAD_BYTES)
    if len(head) < limits.HEAD_BYTES or b"\0" in head:  # UTF-16 has NULs, and an even length cuts it well.
        return head
    return head[: head.rfind(b"\n") + 1] or re.sub(rb"[\xc0-\xff][\x80-\xbf]{0,3}\Z", b"", head)


def read_head(path: Path, encoding: str | None) -> str:
    """Return the text at the start of a file. Damaged bytes are left for the reading of the whole file to report."""
    head = _head(path)
    return head.decode(encoding or detect_encoding(head, path), "replace").removeprefix("\ufeff")


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Yield each line with its newline. Only the parts of a very long line, and perhaps the last line, have none."""
    number, encoding = 1, encoding or detect_encoding(_head(path), path)
    with open_unpacked(path) as stream, io.TextIOWrapper(stream, encoding) as file:
        try:
            while line := file.readline(limits.LONGEST_LINE):
                _refuse_nul(line, path, number, encoding)
                yield line.removeprefix("\ufeff")
                number += line.endswith("\n")
        except UnicodeError as error:
            raise _undecodable(path, number, error, encoding) from None
