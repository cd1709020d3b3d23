"""Read a folder that holds a folder of text files for each class."""

from dataclasses import replace
from pathlib import Path

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.compression import read_bytes
from addnorm.data.io.decoding import decode, detect_encoding
from addnorm.data.io.limits import check_size
from addnorm.data.io.records import records_table
from addnorm.data.io.table import Table

_SPLIT_NAMES = {"train", "test", "dev", "val", "valid", "validation", "训练集", "测试集", "验证集"}


def names_a_split(path: Path) -> bool:
    return path.stem.lower() in _SPLIT_NAMES


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$", "__MACOSX")))


def _is_text(path: Path) -> bool:
    return path.suffix.lower() in ("", ".txt", ".text", ".md") and path.is_file()


def class_folders(path: Path) -> list[Path]:
    """Return the folders in `path` that hold text files, if there are at least two."""
    folders = [entry for entry in _entries(path) if entry.is_dir() and any(map(_is_text, _entries(entry)))]
    return folders if len(folders) > 1 else []


def class_folder_table(path: Path, encoding: str | None) -> Table | None:
    """Return a table of `file`, `text` and `label`, or None if the folder has no folders of text files."""
    splits = [entry for entry in _entries(path) if entry.is_dir() and names_a_split(entry)]
    if len(splits) > 1:
        raise DataError(message("class-folders-are-splits", path=path, folders=listing(entry.name for entry in splits)))
    if not (folders := class_folders(path)):
        return None
    entries = [entry for folder in (path, *folders) for entry in _entries(folder) if entry not in folders]
    texts = [entry for entry in entries if entry.parent != path and _is_text(entry)]
    check_size(path, sum(entry.stat().st_size for entry in texts))
    contents = {entry: read_bytes(entry) for entry in texts}
    if others := [entry.relative_to(path).as_posix() for entry in entries if entry not in contents]:
        notify(message("class-folders-others", path=path, count=len(others), files=listing(others, 5)))
    encoding = encoding or detect_encoding(b"".join(contents.values()), path)  # One short file is too little to tell.
    records = [
        {"file": file.relative_to(path).as_posix(), "text": decode(data, file, encoding).strip()}
        | {"label": file.parent.name}
        for file, data in contents.items()
    ]
    return replace(
        records_table(str(path), records),
        place_word="record",
        typed=False,
        read_as={"encoding": encoding, "format": message("format-class-folders")},
        metadata_columns=("file",),
        default_target="label",
    )
