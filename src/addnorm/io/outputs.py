"""The rule for `--out`: replace only the command's own earlier output, unless the user asks to overwrite.

Each output's checksum is kept in the cache folder, so that any later edit shows. A file that has no such record, as
from another machine or an earlier release, must have exactly the form that the command writes.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from addnorm.cache import cache_folder
from addnorm.config import Settings
from addnorm.errors import AddnormError, DataError
from addnorm.files import PathLike, user_path, write_text
from addnorm.io.read import Data, paths_in, read_table
from addnorm.io.write import SHEET
from addnorm.io.xlsx import Xlsx
from addnorm.notices import collect

_PREDICTED = (
    r"confidence|probability_[^\n]*|prediction_(start|end|set)|(prediction|score|complete)_\d+|score|complete"
    r"|top_answers|lower|upper|explanation|base_value"
)
# The columns of each command's tables, one on each line. `input` matches those that come from the user's file.
_COLUMNS = {
    "predict": rf"(row\n)?(?P<input>.*?\n)prediction\n(({_PREDICTED})\n)*",
    "embed": r"(?P<input>.*?\n)(embedding(_\d+)?\n)+",
    "similar": r"(?P<input>.*\n)row\nmatch_row\nmatch_text\nscore\n",
    "audit": r"row\n(?P<input>.*\n)given\nsuggested\nscore\n",
}
_PAGE_MARKS = {"report": b'<script type="application/json" id="findings">', "attention": b'"roots": "'}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _header_as_written(path: Path) -> list[str]:
    """Return a table's column names, or nothing if another program has saved the file."""
    match path.suffix.lower():
        case ".parquet":
            return pl.read_parquet(path, n_rows=0, glob=False).columns
        case ".xlsx":
            book = Xlsx(path.read_bytes()).part("xl/workbook.xml")
            is_ours = re.findall(b'<sheet name="(.*?)"', book) == [SHEET.encode()] and b'lastEdited="4"' in book
            return read_table(path, Settings(header_row=1, detect_layout=False)).columns if is_ours else []
        case ".csv" | ".tsv":
            with path.open("rb") as file:
                if not re.fullmatch(b"\xef\xbb\xbf[^\r]*", file.readline()):
                    return []
    return read_table(path, Settings(header_row=1, detect_layout=False)).columns


@dataclass(frozen=True)
class Output:
    """A file that `command` may write."""

    path: Path
    command: str

    @classmethod
    def claim(cls, path: PathLike, command: str, overwrite: bool, inputs: Sequence[Data] = ()) -> "Output":
        """Raise unless the command may write this file. Call it before the work, with all that the command reads."""
        output = cls(user_path(path), command)
        sources = [user_path(source) for data in inputs for source in paths_in(data) or []]
        try:
            output._check(overwrite, sources)
        except OSError as error:
            raise DataError(f"{path} cannot be written ({error.strerror}). Choose another --out.") from None
        return output

    def record(self) -> None:
        """Remember the file that was just written."""
        with suppress(OSError):  # Without a cache folder, a file is judged by its form.
            self._record.parent.mkdir(parents=True, exist_ok=True)
            write_text(self._record, f"{self.command} {_checksum(self.path)}")

    @property
    def _record(self) -> Path:
        return cache_folder("outputs") / hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()

    def _check(self, overwrite: bool, sources: Sequence[Path]) -> None:
        path = self.path
        if path.is_dir():
            raise DataError(f"{path} is a folder. Give --out the name of a file.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise DataError(f"{path} cannot be written, as {folder} is no writable folder. Choose another --out.")
        if not path.exists():
            return
        for source in filter(os.path.exists, sources):
            if path.samefile(source) or path.resolve().is_relative_to(source.resolve()):
                raise DataError(f"{path} is the input file, which is never written over. Choose another --out.")
        if overwrite or (path.is_file() and not path.stat().st_size):
            return
        command, _, checksum = self._recorded().partition(" ")
        if command == self.command and checksum != _checksum(path):
            problem = f"has changed since {command} wrote it"
        elif command != self.command and (command or not self._has_own_form(sources)):
            problem = f"exists, and is not known to be an earlier output of {self.command}"
        else:
            return
        raise DataError(f"{path} {problem}, so it is never replaced unasked. Choose another --out, or add --overwrite.")

    def _recorded(self) -> str:
        with suppress(OSError, UnicodeError):
            return self._record.read_text(encoding="utf-8")
        return ""

    def _has_own_form(self, sources: Sequence[Path]) -> bool:
        if self.command in _PAGE_MARKS:
            return is_own_page(self.path, self.command)
        with collect(muted=True), suppress(AddnormError, pl.exceptions.PolarsError):
            header = "".join(f"{name}\n" for name in _header_as_written(self.path)) if self.command in _COLUMNS else ""
            if header and (match := re.fullmatch(_COLUMNS[self.command], header, re.DOTALL)):
                names = {name.removesuffix("_input") for name in match["input"].split("\n")[:-1]}
                return len(names) == 1 or any(names <= set(read_table(one, Settings()).columns) for one in sources[:1])
        return False


def is_own_page(path: Path, command: str) -> bool:
    page = path.read_bytes().strip() if path.is_file() else b""
    return page.startswith(b"<!doctype html>") and page.endswith(b"</html>") and _PAGE_MARKS[command] in page
