"""Choosing each step's rows. The choice depends only on the seed and the step, so a resumed run needs no replay."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np

from addnorm.data.io.table import Rows

_MOST_SHUFFLED = 2**20


@lru_cache(maxsize=1)
def _shuffled(rows: int, seed: int, epoch: int) -> Rows:
    return np.random.default_rng([seed, epoch]).permutation(rows)


def _strided_permutation(places: Rows, rows: int, seed: int, epoch: int) -> Rows:
    """Return `places` of a permutation that needs no memory: a fixed stride near the golden section, modulo `rows`."""
    start, jitter = np.random.default_rng([seed, epoch]).integers([rows, rows // 1000]).tolist()
    stride = next(n for n in count(int(0.382 * rows) + jitter) if math.gcd(n, rows) == 1)
    return np.array([(start + stride * place) % rows for place in places.tolist()])


def batch_count(rows: int, batch_size: int) -> int:
    """Count the batches. A remainder of up to half a batch joins the last one, as BatchNorm needs several rows."""
    return max(1, (rows + (batch_size - 1) // 2) // batch_size)


def split_batches(rows: Rows, batch_size: int) -> list[Rows]:
    return np.split(rows, batch_size * np.arange(1, batch_count(len(rows), batch_size)))


@dataclass(frozen=True)
class BatchSampler:
    """A sampler that visits every row once per epoch, in a new order each epoch."""

    rows: int
    rows_per_step: int
    seed: int
    lean: bool = False  # See `Recipe.lean_order`.

    @property
    def steps_per_epoch(self) -> int:
        return batch_count(self.rows, self.rows_per_step)

    def at(self, step: int) -> Rows:
        epoch, place = divmod(step, self.steps_per_epoch)
        start = place * self.rows_per_step
        end = self.rows if place == self.steps_per_epoch - 1 else start + self.rows_per_step
        if self.lean and self.rows > _MOST_SHUFFLED:
            return _strided_permutation(np.arange(start, end), self.rows, self.seed, epoch)
        return _shuffled(self.rows, self.seed, epoch)[start:end]
