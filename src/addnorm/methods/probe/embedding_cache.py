"""Frozen encoders' vectors, kept on disk between runs under a hash of the weights and the tokens."""

import hashlib
import sqlite3
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

from torch import nn

from addnorm.core.cache import KEPT_SECONDS, cache_folder
from addnorm.core.messages import message
from addnorm.core.notices import notify

_SAMPLED_WEIGHTS = 4096  # Training changes nearly every weight of a tensor, so a sample of each tells models apart.
_LAYOUT = 2  # Part of every key, so that releases which store a vector differently can share the database.
# Errors that come from the disk or from another process. Any other error means that the database is damaged.
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_LOCKED", "SQLITE_PERM")


def weights_digest(modules: Sequence[nn.Module], settings: object) -> bytes:
    digest = hashlib.sha256(repr((_LAYOUT, settings)).encode())
    for weights in (weights.detach().flatten() for module in modules for weights in module.parameters()):
        digest.update(weights[:: 1 + 2 * (len(weights) // (2 * _SAMPLED_WEIGHTS))].cpu().numpy().tobytes())
    return digest.digest()


def _with_database(work: Callable[[sqlite3.Connection], object]) -> None:
    """Do `work` in one transaction. A damaged database is replaced by an empty one, and any failure is only noted."""
    file = (folder := cache_folder("embeddings")) / "vectors.sqlite"

    def attempt() -> None:
        with closing(sqlite3.connect(file, timeout=30)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, used REAL, vector BLOB)")
            database.execute("CREATE INDEX IF NOT EXISTS by_use ON vectors (used)")
            work(database)

    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Vectors reveal texts.
        try:
            attempt()
        except (sqlite3.Error, UnicodeError) as error:  # SQLite's message can quote the damaged bytes.
            if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
                raise
            file.unlink(missing_ok=True)
            notify(message("embedding-cache-damaged"))
            attempt()
    except (OSError, sqlite3.Error) as error:
        notify(message("embedding-cache-unusable", path=folder, error=getattr(error, "strerror", None) or str(error)))


def _with_checksum(key: bytes, vector: bytes) -> bytes:
    return vector + zlib.crc32(key + vector).to_bytes(4)


def _intact_vector(database: sqlite3.Connection, key: bytes) -> bytes | None:
    row = database.execute("SELECT CAST(vector AS BLOB) FROM vectors WHERE key = ?", [key]).fetchone()
    return row[0][:-4] if row and row[0] and row[0] == _with_checksum(key, row[0][:-4]) else None


def read_vectors(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """Return the vectors that the cache has intact, by key."""
    found: dict[bytes, bytes] = {}

    def read(database: sqlite3.Connection) -> None:
        found.update((key, vector) for key in keys if (vector := _intact_vector(database, key)))
        database.executemany("UPDATE vectors SET used = ? WHERE key = ?", [(time.time(), key) for key in found])
        database.execute("DELETE FROM vectors WHERE used < ?", [time.time() - KEPT_SECONDS])

    _with_database(read)
    return found


def write_vectors(vectors: Mapping[bytes, bytes]) -> None:
    def write(database: sqlite3.Connection) -> None:
        rows = [(key, time.time(), _with_checksum(key, vector)) for key, vector in vectors.items()]
        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
        if any(_intact_vector(database, key) is None for key in vectors):  # SQLite does not notice a disordered index.
            raise sqlite3.DatabaseError("a vector that was written cannot be read")

    _with_database(write)
