"""Path helpers and atomic writes: a crash leaves the old file or the new one, never a partial file."""

import glob
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, leave alone a name like Excel's `~$data.xlsx`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def matching_paths(pattern: PathLike) -> list[Path]:
    """Return the paths that a pattern such as `*.txt` matches, or else the path itself. Windows shells expand none."""
    path = user_path(pattern)
    matches = [] if os.path.lexists(path) else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path's takes no absolute pattern)
    return [Path(match) for match in matches] or [path]


def unused_name(path: Path) -> Path:
    """Return `path` if it does not exist, or else the first free path among `name-2`, `name-3` and so on."""
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return next(name for name in names if not name.exists())


def temporary_path(path: Path) -> Path:
    """Return a temporary path in the folder of `path`, so that renaming it to `path` is atomic."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. If the block succeeds, sync that file to disk and rename it to `path`."""
    draft = temporary_path(path)
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")  # For file names in another encoding.


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
