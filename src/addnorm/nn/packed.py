"""Packed batches: sequences concatenated into one flat tensor, so that no work is spent on padding."""

# B sequences, L longest length, T tokens in all, D width

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ids = Sequence[int] | NDArray[np.integer]


@dataclass(frozen=True)
class Packed:
    """Flat token ids with their segments and positions. Sequence b is the next `lengths[b]` tokens."""

    ids: Tensor
    segments: Tensor
    positions: Tensor
    lengths: tuple[int, ...]

    @classmethod
    def of(
        cls,
        ids: Iterable[Ids],
        segments: Iterable[Ids] | None = None,
        *,
        device: torch.device | str = "cpu",
        multiple: int = 1,
    ) -> Self:
        """Pack sequences of ids.

        T is padded up to a multiple of `multiple`, outside every sequence, as bf16 kernels are compiled once per shape.
        """
        ids = list(ids)
        lengths = tuple(len(row) for row in ids)
        if not lengths or min(lengths) == 0:
            raise ValueError("A packed batch needs at least one sequence, and at least one token in each.")
        total = sum(lengths)
        flat_3T = np.zeros((3, total + -total % multiple), dtype=np.int64)
        flat_3T[0, :total] = np.concatenate(ids)
        if segments is not None:
            flat_3T[1, :total] = np.concatenate(list(segments))
        flat_3T[2, :total] = np.concatenate([np.arange(length) for length in lengths])
        ids_T, segments_T, positions_T = torch.from_numpy(flat_3T).to(device)
        return cls(ids_T, segments_T, positions_T, lengths)

    @classmethod
    def from_padded(cls, ids_BL: Tensor, mask_BL: Tensor, segments_BL: Tensor | None = None) -> Self:
        """Pack a padded batch, whose mask is 1 on real tokens."""
        keep_BL = mask_BL.bool().cpu()

        def real(x_BL: Tensor) -> list[Ids]:
            return [row[keep].numpy() for row, keep in zip(x_BL.cpu(), keep_BL, strict=True)]

        return cls.of(real(ids_BL), None if segments_BL is None else real(segments_BL), device=ids_BL.device)

    def split(self, x_TD: Tensor) -> list[Tensor]:
        """Split a (T, D) tensor into one (length, D) tensor per sequence."""
        return list(x_TD[: sum(self.lengths)].split(list(self.lengths)))


@dataclass(frozen=True)
class WithStates(Packed):
    """A packed batch that has already passed through the embeddings and the first `depth` layers."""

    states: Tensor  # (T, D)
    depth: int
