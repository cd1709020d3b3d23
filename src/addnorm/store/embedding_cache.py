"""Frozen encoders' vectors, kept on disk between runs under a hash of the weights and the tokens."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from torch import nn

from addnorm.cache import KEPT_SECONDS, cache_folder
from addnorm.messages import message
from addnorm.notices import notify

_SAMPLED_WEIGHTS = 4096  # Training changes nearly every weight of a tensor, so a sample of each tells models apart.


def weights_digest(modules: Sequence[nn.Module], settings: object) -> bytes:
    digest = hashlib.sha256(repr(settings).encode())
    for weights in (weights.detach().flatten() for module in modules for weights in module.parameters()):
        digest.update(weights[:: 1 + 2 * (len(weights) // (2 * _SAMPLED_WEIGHTS))].cpu().numpy().tobytes())
    return digest.digest()


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    (folder := cache_folder("embeddings")).mkdir(mode=0o700, parents=True, exist_ok=True)  # Vectors reveal texts.
    with closing(sqlite3.connect(folder / "vectors.sqlite", timeout=30)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, used REAL, vector BLOB)")
        database.execute("CREATE INDEX IF NOT EXISTS by_use ON vectors (used)")
        yield database


def _note_unusable(error: Exception) -> None:
    notify(message("embedding-cache-unusable", path=cache_folder("embeddings"), error=str(error)))


def read_vectors(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """Return the vectors that the cache has, by key."""
    try:
        with _database() as database:
            database.executemany("UPDATE vectors SET used = ? WHERE key = ?", [(time.time(), key) for key in keys])
            database.execute("DELETE FROM vectors WHERE used < ?", [time.time() - KEPT_SECONDS])
            query = "SELECT key, vector FROM vectors WHERE key = ?"
            return dict(row for key in keys for row in database.execute(query, [key]))
    except (OSError, sqlite3.Error) as error:
        _note_unusable(error)
        return {}


def write_vectors(vectors: Mapping[bytes, bytes]) -> None:
    try:
        with _database() as database:
            rows = [(key, time.time(), vector) for key, vector in vectors.items()]
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
    except (OSError, sqlite3.Error) as error:
        _note_unusable(error)
