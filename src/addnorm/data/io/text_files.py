"""Find the files of a corpus in folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from addnorm.core.errors import DataError, listing, suggestion
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.formats.unsupported import refuse_unsupported
from addnorm.data.io.kinds import FORMATS

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md")
_FOLDER_SUFFIXES = (*_TEXT_SUFFIXES, ".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")  # Each also with .gz.
_NOT_TEXT = (".doc", ".docx", ".pdf", ".epub", ".rtf")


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
        if inner_suffix(path) in _NOT_TEXT:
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
