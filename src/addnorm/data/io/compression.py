"""Open a file that may be compressed: .gz, .bz2, .xz or .zip."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.data.io import limits

_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
PACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0),  # No name and no time.
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}
UNPACKING_ERRORS = (EOFError, NotImplementedError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_NOT_DATA = re.compile(r"(^|/)(__MACOSX/|\.[^./]|~\$|(readme|licen[cs]e|thumbs|desktop)(\.\w+)?$)|/$", re.IGNORECASE)


def _archive_of(path: Path) -> Path | None:
    """Return the .zip file that `path` is, or is a member of."""
    return next((one for one in (path, *path.parents) if one.suffix.lower() == ".zip" and one.is_file()), None)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS or _archive_of(path) is not None


def _data_files(archive: zipfile.ZipFile, path: Path) -> dict[Path, zipfile.ZipInfo]:
    members = (member for member in archive.infolist() if not _NOT_DATA.search(member.filename))
    return {path / member.filename.lstrip("/"): member for member in members}


def members_of(path: Path) -> dict[Path, int]:
    """Return the size of each data file in a .zip, by a path such as export.zip/anna.jsonl."""
    if path.suffix.lower() == ".zip":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return {name: member.file_size for name, member in _data_files(archive, path).items()}
    return {}


def inner_suffix(path: Path) -> str:
    """Return the lower-case suffix of a file, or of the one file in it: `.txt` for both `a.txt` and `a.TXT.gz`."""
    if len(members := list(members_of(path))) == 1:
        return members[0].suffix.lower()
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def several_files(path: Path) -> DataError:
    names = listing([member.name for member in members_of(path)], 5)
    return DataError(message("zip-several-files" if names else "zip-empty", path=path, names=names))


def _open_member(archive: zipfile.ZipFile, outer: Path, path: Path) -> IO[bytes]:
    members = _data_files(archive, outer)
    if path not in members and (path != outer or len(members) != 1):
        raise several_files(outer)
    if (member := members.get(path) or next(iter(members.values()))).flag_bits & 1:
        raise DataError(message("zip-has-password", path=outer))
    return archive.open(member)


@contextmanager
def open_unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file's bytes as a stream, unpacked if the file is compressed. A failure to read raises `DataError`."""
    try:
        with ExitStack() as stack:
            if outer := _archive_of(path):
                file = _open_member(stack.enter_context(zipfile.ZipFile(outer)), outer, path)
            else:
                file = _OPENERS[path.suffix.lower()](path) if is_compressed(path) else path.open("rb")
            yield stack.enter_context(file)
    except (*UNPACKING_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise DataError(message("file-unreadable", path=path, reason=error.strerror)) from None
        kind = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz"}.get(path.suffix.lower(), "zip")
        raise DataError(message("archive-broken", path=path, kind=kind, reason=error)) from None


def read_bytes(path: Path) -> bytes:
    """Return a file's content, unpacked if the file is compressed."""
    with open_unpacked(path) as file:
        if not is_compressed(path):
            limits.check_size(path, path.stat().st_size)
            return file.read()
        content = file.read(limits.MAX_UNPACKED_BYTES + 1)
    limits.check_size(path, len(content), is_unpacked=True)
    return content
