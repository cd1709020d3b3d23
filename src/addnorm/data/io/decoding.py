"""Turn a file's bytes into text: the whole file, its start, or a block or a line at a time."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io import limits
from addnorm.data.io.compression import open_unpacked, read_bytes

Text = Callable[[], Iterable[str]]  # Each call gives a file's text from its start, in blocks.

_ENCODINGS = ["gb18030", "big5", "utf_16", "cp1252"]
_MOST_CHAOS = 0.2  # charset_normalizer's default limit on the share of implausible characters.
_SAMPLE_BYTES = 1_000_000
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def _lines_beyond_ascii(lines: Iterable[bytes]) -> bytes:
    return b"".join(line for line in lines if not line.isascii())


def detect_encoding(data: bytes, path: Path) -> str:
    with suppress(UnicodeDecodeError):
        data.decode("utf-8")
        return "utf-8"  # Valid UTF-8 wins even if it looks odd, as accented names beside Chinese do.
    text = data[: limits.MAX_CELL_LENGTH].decode("utf-8", "replace")
    if 0 < 10 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"  # With a few damaged bytes, whose line the caller reports. Windows-1252 would accept them all.
    import charset_normalizer

    if b"\0" not in data:  # Among many lines of ASCII, a few Chinese words would pass for Windows-1252.
        data = _lines_beyond_ascii(data.splitlines(keepends=True))
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False, threshold=1)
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


def _first_line(text: str) -> str:
    return re.split(r"[\r\n]", text[:1000])[0]


def decode(data: bytes, path: Path, encoding: str) -> str:
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise _undecodable(path, 1, error, encoding) from None
    _refuse_nul(_first_line(text), path, 1, encoding)  # Some exports pad later cells with NULs.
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


def _telling_bytes(path: Path) -> bytes:
    """Return the bytes that show a file's encoding: all of a small file, or else its first lines that are not ASCII."""
    with open_unpacked(path) as file:
        if len(block := file.read(_SAMPLE_BYTES)) < _SAMPLE_BYTES:
            return block
        if block.startswith(_UTF_16_MARKS):
            return block.decode("utf-16", "ignore").encode("utf-16")  # The block may end inside a character.
        sample, rest = bytearray(), b""
        while block and len(sample) < _SAMPLE_BYTES:
            *lines, rest = (data := rest + block).splitlines(keepends=True)
            sample += b"" if data.isascii() else _lines_beyond_ascii(lines)
            block = file.read(limits.BLOCK_BYTES)
    return bytes(sample if block else sample + rest)


def _blocks(path: Path, encoding: str, may_hold_nul: bool) -> Iterator[str]:
    with open_unpacked(path) as file:
        first, line = file.read(max(limits.BLOCK_BYTES, 4)), 1
        lacks_mark = codecs.lookup(encoding).name == "utf-16" and not first.startswith(_UTF_16_MARKS)
        decoder = codecs.getincrementaldecoder("utf-16-le" if lacks_mark else encoding)()
        for number, data in enumerate(chain([first], iter(partial(file.read, limits.BLOCK_BYTES), b""), [b""])):
            try:
                block = decoder.decode(data, final=not data)
            except UnicodeError as error:
                raise _undecodable(path, line, error, encoding) from None
            if not (number and may_hold_nul):
                _refuse_nul(_first_line(block) if may_hold_nul else block, path, line, encoding)
            yield block if number else block.removeprefix("\ufeff")
            line += block.count("\n")


def open_text(path: Path, encoding: str | None, *, may_hold_nul: bool = True) -> Text:
    """Return the text of a file of any size, to be read in blocks."""
    return partial(_blocks, path, encoding or detect_encoding(_telling_bytes(path), path), may_hold_nul)


def start_of(blocks: Iterable[str]) -> str:
    """Return enough of a text's first blocks to find its layout."""
    start = ""
    for block in blocks:
        if len(start := start + block) >= limits.MAX_CELL_LENGTH:
            break
    return start


def line_end(text: str) -> int:
    """Return where the last whole line ends. A CR at the very end may be half of a line's end."""
    return max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1


def recut(blocks: Iterable[str], end: Callable[[str], int]) -> Iterator[str]:
    """Yield the same text in other blocks. `end` returns the last place where a block may end, or 0."""
    rest = ""
    for block in blocks:
        if rest and (cut := end(rest)):
            yield rest[:cut]
            rest = rest[cut:]
        rest += block
    yield rest


def lines_in(blocks: Iterable[str]) -> Iterator[str]:
    """Yield the lines with their ends. `StringIO` is quick, but takes four bytes a character, so it gets parts."""
    for text in recut(blocks, line_end):
        start = 0
        while start < len(text):
            end = text.find("\n", start + limits.BLOCK_BYTES) + 1 or len(text)
            yield from io.StringIO(text[start:end], newline="")
            start = end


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
