"""Find raw text files in folders, and stream their lines."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

from addnorm.errors import DataError, listing, suggestion
from addnorm.io.compression import inner_suffix, open_unpacked
from addnorm.io.formats.unsupported import refuse_unsupported
from addnorm.io.read import FORMATS
from addnorm.messages import message
from addnorm.notices import notify

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md")
_FOLDER_SUFFIXES = (*_TEXT_SUFFIXES, ".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")  # Each also with .gz.
_NOT_TEXT = (".doc", ".docx", ".pdf", ".epub", ".rtf", ".json")
LONGEST_LINE = 100_000  # Characters. A longer line is read in parts, which bounds memory.


def is_json_lines(path: Path) -> bool:
    """Return whether a file is JSON Lines. Wikipedia and web dumps often are, under another extension or none."""
    if inner_suffix(path) not in (*_TEXT_SUFFIXES, ".json"):
        return inner_suffix(path) == ".jsonl"
    with open_unpacked(path) as file:
        return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{ *"[^"\n]*" *:', file.read(1000)))


def _files_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be read ({error.strerror}). Check its permissions.")

    for root, folders, names in os.walk(folder, onerror=refuse):
        # A model that is saved among the texts must not become part of them.
        is_model = any(name.endswith(".safetensors") for name in names) or root.endswith(".checkpoint")
        if linked := [name for name in folders if Path(root, name).is_symlink()]:
            notify(message("folders-linked", path=root, folders=listing(linked, 5)))
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if not is_model:
            yield from (Path(root, name) for name in sorted(names) if not name.startswith((".", "~$")))


def find_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the text files and tables in and below that folder, sorted by name."""
    if not path.exists():
        near = sorted(other.name for other in path.parent.glob("*"))
        raise DataError(f"There is no file or folder {path}. {suggestion(path.name, near) if near else 'Check it.'}")
    if not path.is_dir():
        if not path.is_file():
            raise DataError(f"{path} is a pipe or a device, and a corpus is read twice. Save it as a file.")
        refuse_unsupported(path)
        if inner_suffix(path) in _NOT_TEXT and not is_json_lines(path):
            raise DataError(f"{path} is not plain text. Save it as .txt, or as a table: {FORMATS}.")
        return [path]
    usable = {
        file: file.is_file() and Path(file.name.lower().removesuffix(".gz")).suffix in _FOLDER_SUFFIXES
        for file in _files_under(path)
    }
    others = [file.relative_to(path) for file in usable if not usable[file]]
    if not any(usable.values()):
        holds = f", only {listing(others, 5)}" if others else ""
        raise DataError(f"{path} holds no .txt, .md, .gz or table files{holds}. Put the texts in it as .txt files.")
    if others:
        notify(message("files-of-other-kinds", path=path, count=len(others), files=listing(others, 5)))
    return [file for file in usable if usable[file]]


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Yield each line with its newline. Only the parts of a very long line, and perhaps the last line, have none."""
    number, encoding = 1, encoding or "utf-8"
    advice = (
        "Give its --encoding (gb18030 for ANSI text from Chinese Windows, utf-16 for its Unicode), or mend that line."
    )
    with open_unpacked(path) as stream, io.TextIOWrapper(stream, encoding) as file:
        try:
            while line := file.readline(LONGEST_LINE):
                if "\0" in line:
                    raise DataError(f"{path}, line {number}: NUL characters, so this is not {encoding} text. {advice}")
                yield line.removeprefix("\ufeff")
                number += line.endswith("\n")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                number += error.object[: error.start].decode(encoding, errors="ignore").count("\n")
            raise DataError(f"{path}, line {number}: these bytes are not {encoding}. {advice}") from None
