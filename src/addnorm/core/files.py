"""Path helpers and atomic writes: a crash leaves the old file or the new one, never a partial file."""

import glob
import json
import os
import re
import shutil
import signal
import sys
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from addnorm.core.errors import WriteError, system_error
from addnorm.core.messages import message

PathLike = str | os.PathLike[str]
_LOCK, _WAS_LOCKED = "lock", "was-locked"  # The second file is made once the writer holds the lock on the first.
_UNLOCKED_SECONDS = 24 * 3600  # A draft that was never locked counts as abandoned once it is this old.
_SPREADSHEETS = (".csv", ".tsv", ".xlsx")


def user_path(path: PathLike) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, leave alone a name like Excel's `~$data.xlsx`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def matching_paths(pattern: PathLike) -> list[Path]:
    """Return the paths that a pattern such as `*.txt` matches, or else the path itself. Windows shells expand none."""
    path = user_path(pattern)
    matches = [] if os.path.lexists(path) else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path's takes no absolute pattern)
    return [one for one in map(Path, matches) if not one.name.startswith("~$")] or [path]  # Those are Excel's locks.


def unused_name(path: Path) -> Path:
    """Return `path` if it does not exist, or else the first free path among `name-2`, `name-3` and so on."""
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return next(name for name in names if not name.exists())


def checksum(path: Path) -> int:
    """Return the CRC-32 of a file."""
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            total = zlib.crc32(block, total)
    return total


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal of any write in the block into a `WriteError` about `path`, whichever library wrote."""
    try:
        yield
    except Exception as error:
        if (reason := system_error(error)) is None:
            raise
        # Excel locks the file that it shows, and so only the last step fails: the renaming of the draft.
        is_locked = isinstance(reason, PermissionError) and os.access(path.parent, os.W_OK) and os.path.isfile(path)  # noqa: PTH113 (Path's raises without permission)
        if is_locked and path.suffix.lower() in _SPREADSHEETS:
            raise WriteError(path, reason, message("remedy-close-excel")) from None
        raise WriteError(path, reason) from None


def _remove_abandoned_drafts(path: Path) -> None:
    """Remove the drafts beside `path` whose writer has ended. The system releases a lock when its process ends."""
    from filelock import FileLock

    for draft in path.parent.glob(".*.draft"):
        if (named := re.fullmatch(r"\.(.+)\.[0-9a-f]{8}\.draft", draft.name)) and not draft.is_symlink():
            with suppress(OSError, NotImplementedError):  # A lock that is held raises a TimeoutError.
                is_old = named[1] == path.name and time.time() - draft.stat().st_mtime > _UNLOCKED_SECONDS
                if is_old and draft.is_file():
                    draft.unlink()
                elif is_old or (draft / _WAS_LOCKED).exists():
                    (lock := FileLock(draft / _LOCK, timeout=0)).acquire()
                    lock.release()
                    _remove_draft(draft)


def _remove_draft(folder: Path) -> None:
    """Remove the content first, so that a draft whose removal is cut short is still known as one."""
    with suppress(OSError):
        for item in [item for item in folder.iterdir() if item.name not in (_LOCK, _WAS_LOCKED)]:
            shutil.rmtree(item) if item.is_dir() else item.unlink()
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield the path for a draft of the file or folder `path`, which the caller makes and then renames to `path`.

    The draft is in a hidden folder beside `path`, where libraries may keep their temporary files too. That folder is
    removed when the block ends or, if the process is killed, when anything is next written beside it.
    """
    from filelock import FileLock  # Its import would slow down --help.

    folder = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    with writing(path), ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # The default would not clean up.
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        _remove_abandoned_drafts(path)
        stack.callback(_remove_draft, folder)
        folder.mkdir(parents=True)
        with suppress(OSError, NotImplementedError):  # Some network file systems have no locks.
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
            (folder / _WAS_LOCKED).touch()
        yield folder / "new"


def sync(path: Path) -> None:
    """Flush a file to its disk. Some file systems report only now that they are full."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. If the block succeeds, sync that file to disk and rename it to `path`."""
    with drafting(path) as draft:
        yield draft
        sync(draft)
        draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")  # For file names in another encoding.


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
