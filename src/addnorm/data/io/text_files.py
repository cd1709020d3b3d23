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
        raise DataError(message("file-unreadable", path=error.filename, reason=error.strerror))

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
        advice = suggestion(path.name, near) if near else message("file-check-it")
        raise DataError(message("file-or-folder-missing", path=path, advice=advice))
    if not path.is_dir():
        if not path.is_file():
            raise DataError(message("file-is-pipe", path=path))
        refuse_unsupported(path)
        if inner_suffix(path) in _NOT_TEXT:
            raise DataError(message("file-not-plain-text", path=path, formats=FORMATS))
        return [path]
    usable = {
        file: file.is_file() and Path(file.name.lower().removesuffix(".gz")).suffix in _FOLDER_SUFFIXES
        for file in _files_under(path)
    }
    others = [file.relative_to(path) for file in usable if not usable[file]]
    if not any(usable.values()):
        id = "folder-of-other-files" if others else "folder-without-texts"
        raise DataError(message(id, path=path, others=listing(others, 5)))
    if others:
        notify(message("files-of-other-kinds", path=path, count=len(others), files=listing(others, 5)))
    return [file for file in usable if usable[file]]
