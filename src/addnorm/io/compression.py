"""Open a file that may be compressed: .gz, .bz2, .xz, or a .zip that holds one file."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from addnorm.errors import DataError, listing

MAX_UNPACKED = 1_000_000_000  # Bytes.
_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
UNPACKING_ERRORS = (EOFError, NotImplementedError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_NOT_DATA = re.compile(r"(^|/)(__MACOSX/|\.[^./]|~\$|(readme|licen[cs]e|thumbs|desktop)(\.\w+)?$)|/$", re.IGNORECASE)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (*_OPENERS, ".zip")


def _data_files(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [member for member in archive.infolist() if not _NOT_DATA.search(member.filename)]


def inner_suffix(path: Path) -> str:
    """Return the lower-case suffix of a file, or of the one file in it: `.txt` for both `a.txt` and `a.TXT.gz`."""
    if path.suffix.lower() == ".zip":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if len(members := _data_files(archive)) == 1:
                return PurePosixPath(members[0].filename).suffix.lower()
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def _open_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    if len(members := _data_files(archive)) != 1:
        names = listing([member.filename for member in members], 5) or "no file"
        raise DataError(f"{path} holds {names}, but a .zip is read only if it holds one file. Unpack it first.")
    if members[0].flag_bits & 1:
        raise DataError(f"{path} needs a password. Unpack it first.")
    return archive.open(members[0])


@contextmanager
def open_unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file's bytes as a stream, unpacked if the file is compressed. A failure to read raises `DataError`."""
    try:
        with ExitStack() as stack:
            if path.suffix.lower() == ".zip":
                file = _open_member(stack.enter_context(zipfile.ZipFile(path)), path)
            else:
                file = _OPENERS[path.suffix.lower()](path) if is_compressed(path) else path.open("rb")
            yield stack.enter_context(file)
    except (*UNPACKING_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise DataError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from None
        kind = {".gz": "gzip", ".bz2": "bzip2"}.get(path.suffix.lower(), path.suffix[1:].lower())
        raise DataError(f"{path} is not a whole {kind} file ({error}). Copy or compress it again.") from None


def read_bytes(path: Path) -> bytes:
    """Return a file's content, unpacked if the file is compressed."""
    with open_unpacked(path) as file:
        if not is_compressed(path):
            return file.read()
        content = file.read(MAX_UNPACKED + 1)
    if len(content) > MAX_UNPACKED:
        raise DataError(f"{path} unpacks past the limit of {MAX_UNPACKED / 1e6:,.0f} MB. Unpack it first.")
    return content


def read_head(path: Path, encoding: str | None = None) -> str:
    """Return the start of a text file, decoded well enough to show its separators and other ASCII marks."""
    with open_unpacked(path) as file:
        head = file.read(200_000)
    # Of the encodings that tables come in, only UTF-16 would hide ASCII characters.
    return head.decode(encoding or ("utf-16" if head[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"), "replace")
