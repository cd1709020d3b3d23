"""The rule that keeps what is particular to one row or one person out of a model: k-anonymity."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeVar

import numpy as np
import polars as pl

from addnorm.data.io.table import Rows, Table

Key = TypeVar("Key", bound=Hashable)

_ENOUGH_OWNERS = 5


def owners_of(table: Table) -> Rows:
    return np.arange(len(table)) if table.owners is None else table.owners


def enough_owners(table: Table) -> int:
    """Return how many different rows or people must have a value for it to be stored: 5, or 2 to 4 among under 50."""
    return int(np.clip(len(np.unique(owners_of(table))) // 10, 2, _ENOUGH_OWNERS))


def common_values(table: Table, cells: pl.Series) -> list[str]:
    """Return the values that enough different rows or people have, the commonest first."""
    counts = pl.DataFrame({"cell": cells, "owner": owners_of(table)}).drop_nulls().group_by("cell")
    common = counts.agg(pl.len(), pl.n_unique("owner")).filter(pl.col("owner") >= enough_owners(table))
    return common.sort("len", "cell", descending=[True, False])["cell"].to_list()


def common_pieces(table: Table, pieces: Iterable[Iterable[Key]]) -> set[Key]:
    """Return the pieces that enough different rows or people have, given the pieces of each row."""
    owned: dict[int, set[Key]] = {}
    for owner, own in zip(owners_of(table).tolist(), pieces, strict=True):
        owned.setdefault(owner, set()).update(own)
    enough, counts = enough_owners(table), Counter(piece for own in owned.values() for piece in own)
    return {piece for piece, count in counts.items() if count >= enough}
