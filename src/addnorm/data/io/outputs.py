"""The rule for `--out`: replace only the command's own earlier output, unless the user asks to overwrite.

An output is known in one of three ways:

1. Its checksum is in the cache folder. A later edit then shows, and the file is kept.
2. Its checksum sets the microseconds of its modification time. This stamp serves runs with another cache folder.
3. It has no checksum in the cache, as from an earlier release, but has exactly the form that is about to be written.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from addnorm.core.cache import cache_folder
from addnorm.core.config import Settings
from addnorm.core.errors import AddnormError, DataError, WriteError
from addnorm.core.files import PathLike, user_path, write_text
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.data.io.chunks import Reader
from addnorm.data.io.read import Data, paths_in, read_table
from addnorm.data.io.results import Results
from addnorm.data.io.write import SHEET, SPREADSHEETS, SUFFIXES, format_of, write_chunks
from addnorm.data.io.xlsx import Xlsx

# A column that each command adds. The form of `suggest` would not show whether labels have been filled in.
_ADDED = {"predict": "prediction", "embed": "embedding(_0)?", "similar": "match_row", "audit": "suggested"}
_PAGE_MARKS = {"report": b'<script type="application/json" id="findings">', "attention": b'"roots": "'}
_MILLION = 10**6


def _header_as_written(path: Path) -> list[str]:
    """Return a table's column names, or nothing if another program has saved the file."""
    match path.suffix.lower():
        case ".parquet":
            return pl.read_parquet(path, n_rows=0, glob=False).columns
        case ".xlsx":
            book = Xlsx(path.read_bytes()).part("xl/workbook.xml")
            if re.findall(b'<sheet name="(.*?)"', book) != [SHEET.encode()] or b'lastEdited="4"' not in book:
                return []
        case ".csv" | ".tsv":
            with path.open("rb") as file:
                if not re.fullmatch(b"\xef\xbb\xbf[^\r]*", file.readline()):
                    return []
    settings = Settings(header_row=1, detect_layout=False)
    reader = Reader(partial(read_table, settings=settings), settings)
    return next((reader.streamed(path) or reader.as_one_chunk(path))()).columns


@dataclass(frozen=True)
class Output:
    """A file that `command` may write."""

    path: Path
    command: str
    header: list[str] | None = None  # That of an existing table which only its form can show to be the command's own.

    @classmethod
    def claim(cls, path: PathLike, command: str, overwrite: bool, inputs: Sequence[Data] = ()) -> "Output":
        """Raise unless the command may write this file. Call it before the work, with all that the command reads."""
        output = cls(user_path(path), command)
        sources = [user_path(source) for data in inputs for source in paths_in(data) or []]
        try:
            output._check_place(sources)
            return output if overwrite or output._is_free() else output._claim_by_form()
        except OSError as error:
            raise WriteError(path, error) from None

    def write(self, chunks: Iterable[Results]) -> int:
        """Write results that come a chunk at a time, and return the number of rows."""
        rows = 0

        def checked() -> Iterator[Results]:
            nonlocal rows
            for results in map(Results.for_spreadsheet, chunks) if format_of(self.path) in SPREADSHEETS else chunks:
                if self.header is not None and self.header != results.frame.columns:
                    raise DataError(message("output-other-columns", path=self.path, command=self.command))
                rows += len(results.table)
                yield results

        write_chunks(checked(), self.path)
        self.record()
        return rows

    def is_earlier_output(self) -> bool:
        """Return whether the file is as this command left it. One file in a million has a stamp by chance."""
        with suppress(OSError):
            if self.path.is_file():
                checksum = self._checksum()
                return self._recorded() == str(checksum) or (self._is_stamped(checksum) and bool(self._own_header()))
        return False

    def record(self) -> None:
        """Remember the file that was just written. Without a record or a stamp, it is later judged by its form."""
        with suppress(OSError, WriteError):
            checksum, status = self._checksum(), self.path.stat()
            with suppress(OSError):
                microseconds = status.st_mtime_ns // 1000
                stamped = microseconds - (microseconds - checksum) % _MILLION  # Never in the future.
                os.utime(self.path, ns=(status.st_atime_ns, 1000 * stamped))
            write_text(self._record, str(checksum))

    @property
    def _record(self) -> Path:
        return cache_folder("outputs") / hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()

    def _checksum(self) -> int:
        """Return a checksum of the command's name and the file's content."""
        with self.path.open("rb") as file:
            return int.from_bytes(hashlib.file_digest(file, lambda: hashlib.sha256(self.command.encode())).digest())

    def _check_place(self, sources: Sequence[Path]) -> None:
        path = self.path
        if path.is_dir():
            raise DataError(message("output-is-folder", path=path))
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise DataError(message("output-folder-unwritable", path=path, folder=folder))
        if not path.exists():
            return
        for source in filter(os.path.exists, sources):
            if path.samefile(source) or path.resolve().is_relative_to(source.resolve()):
                raise DataError(message("output-is-input", path=path))

    def _is_free(self) -> bool:
        """Return whether the file is missing, or empty, or as this command left it."""
        if not self.path.is_file():
            return not self.path.exists()
        checksum = self._checksum()
        return not self.path.stat().st_size or self._is_stamped(checksum) or self._recorded() == str(checksum)

    def _is_stamped(self, checksum: int) -> bool:
        return self.path.stat().st_mtime_ns // 1000 % _MILLION == checksum % _MILLION

    def _own_header(self) -> list[str]:
        """Return the file's column names if it has the form of this command's output, and otherwise nothing."""
        if self.command in _ADDED and format_of(self.path) in SUFFIXES:
            with collect(muted=True), suppress(AddnormError, pl.exceptions.PolarsError):
                header = _header_as_written(self.path)
                return header if any(re.fullmatch(_ADDED[self.command], name) for name in header) else []
        return []

    def _recorded(self) -> str:
        with suppress(OSError, UnicodeError):
            return self._record.read_text(encoding="utf-8")
        return ""

    def _claim_by_form(self) -> "Output":
        if self._recorded():
            raise DataError(message("output-changed", path=self.path))
        if self.command in _PAGE_MARKS and is_own_page(self.path, self.command):
            return self
        if header := self._own_header():
            return replace(self, header=header)
        raise DataError(message("output-unknown", path=self.path, command=self.command))


def is_own_page(path: Path, command: str) -> bool:
    page = path.read_bytes().strip() if path.is_file() else b""
    return page.startswith(b"<!doctype html>") and page.endswith(b"</html>") and _PAGE_MARKS[command] in page
