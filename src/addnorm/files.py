"""Writing files so that a crash leaves the old one or the new one, never a part."""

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


def unused_name(path: Path) -> Path:
    """`path`, or else the first of `name-2`, `name-3` and so on that is free."""
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return next(name for name in names if not name.exists())


def draft_beside(path: Path) -> Path:
    """An unused name on the same disk as `path`, so that a rename can put it in place."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to; it becomes `path` once the block has ended and the bytes are on disk."""
    draft = draft_beside(path)
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")  # For file names in another encoding.


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
