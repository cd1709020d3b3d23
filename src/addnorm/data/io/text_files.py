"""Find the files of a corpus, or the tables to predict, in folders."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from addnorm.core.errors import DataError, listing, suggestion
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.formats.class_folders import class_folders
from addnorm.data.io.formats.unsupported import refuse_unsupported
from addnorm.data.io.kinds import FORMATS, SUFFIXES, TABLE_SUFFIXES

# Spark and Delta Lake keep logs, unfinished parts and copies of rows in these.
_ENGINE_FOLDERS = ("_temporary", "_spark_metadata", "_delta_log", "_change_data", "_symlink_format_manifest")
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
    _note_others(path, others)
    return [file for file in usable if usable[file]]


def _note_others(folder: Path, others: Sequence[Path]) -> None:
    if others:
        notify(message("files-of-other-kinds", path=folder, count=len(others), files=listing(others, 5)))


def find_tables(folder: Path, is_output: Callable[[Path], bool]) -> list[Path]:
    """Return the tables in and below a folder, sorted by name. Only a folder with no tables gives its text files.

    A folder that has a folder of texts for each class is one table. Spark's markers, such as `_SUCCESS`, are left
    out. An output never shows what kind of folder this is.
    """
    refuse_unsupported(folder)
    files, private = [], dict[str, None]()
    for file in _files_under(folder):
        if names := [name for name in file.relative_to(folder).parent.parts if name in _ENGINE_FOLDERS]:
            private[names[0]] = None
        elif not file.name.startswith("_") or inner_suffix(file) in SUFFIXES:
            files.append(file)
    if private:
        notify(message("folders-private", path=folder, folders=listing(private, 5)))
    suffixes = {file: inner_suffix(file) for file in files if file.is_file()}
    tables = [file for file in suffixes if suffixes[file] in TABLE_SUFFIXES]
    if all(file.parent == folder for file in tables) and class_folders(folder):
        return [folder]
    wanted = SUFFIXES if all(map(is_output, tables)) else TABLE_SUFFIXES
    if not (found := [file for file in suffixes if suffixes[file] in wanted]):
        raise DataError(message("folder-without-tables", path=folder, formats=FORMATS))
    _note_others(folder, [file.relative_to(folder) for file in files if suffixes.get(file) not in wanted])
    return found
