"""Packed batches: sequences concatenated into one flat tensor, so that no work is spent on padding."""

# B sequences, L longest length, T tokens in all, D width

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.data.text.token_batch import TokenBatch
from addnorm.nn.masks import real_tokens

Ids = Sequence[int] | NDArray[np.integer]


def as_ids(ids_BL: Tensor) -> Tensor:
    """Return a user's padded ids as int64, and refuse any other shape or type."""
    ids_BL = torch.as_tensor(ids_BL)
    if ids_BL.ndim != 2 or ids_BL.is_floating_point() or not ids_BL.numel():
        raise ConfigError(message("nn-ids-shape", kind=ids_BL.dtype, found=str(tuple(ids_BL.shape))))
    return ids_BL.long()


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
            raise ConfigError(message("nn-packed-empty"))
        total = sum(lengths)
        flat_3T = np.zeros((3, total + -total % multiple), dtype=np.int64)
        flat_3T[0, :total] = np.concatenate(ids)
        if segments is not None:
            flat_3T[1, :total] = np.concatenate(list(segments))
        flat_3T[2, :total] = np.concatenate([np.arange(length) for length in lengths])
        ids_T, segments_T, positions_T = torch.from_numpy(flat_3T).to(device)
        return cls(ids_T, segments_T, positions_T, lengths)

    @classmethod
    def from_padded(cls, ids_BL: Tensor, mask_BL: Tensor | None = None, segments_BL: Tensor | None = None) -> Self:
        """Pack a padded batch, whose mask is 1 on real tokens. Positions count only the real tokens."""
        real_BL = real_tokens(mask_BL, ids_BL := as_ids(ids_BL))
        segments_BL = torch.zeros_like(ids_BL) if segments_BL is None else as_ids(segments_BL).to(ids_BL.device)
        positions_BL = real_BL.cumsum(dim=1) - 1
        return cls(ids_BL[real_BL], segments_BL[real_BL], positions_BL[real_BL], tuple(real_BL.sum(dim=1).tolist()))

    def split(self, x_TD: Tensor) -> list[Tensor]:
        """Split a (T, D) tensor into one (length, D) tensor per sequence."""
        return list(x_TD[: sum(self.lengths)].split(list(self.lengths)))


Tokens = Packed | TokenBatch | Tensor  # A network's input: packed, as a tokenizer returns it, or (B, L) ids.


def packed(batch: Tokens, padding_mask: Tensor | None = None, segments: Tensor | None = None) -> Packed:
    """Return a network's input as a packed batch."""
    if not isinstance(batch, Packed | TokenBatch):
        return Packed.from_padded(batch, padding_mask, segments)
    if padding_mask is not None or segments is not None:
        raise ConfigError(message("nn-has-own-mask"))
    return batch if isinstance(batch, Packed) else Packed.from_padded(batch.ids, batch.padding_mask, batch.segments)


def padding_mask_of(batch: Tokens, padding_mask: Tensor | None) -> Tensor:
    """Return (B, L): true at the real tokens of a network's padded input."""
    if isinstance(batch, Packed):
        raise ConfigError(message("nn-packed-takes-no-mask"))
    return batch.padding_mask if isinstance(batch, TokenBatch) else real_tokens(padding_mask, as_ids(batch))


def shaped_like(batch: Tokens, padding_mask: Tensor | None, x_TD: Tensor) -> Tensor:
    """Return a network's output in the form of its input: packed, or (B, L, D) with zeros at the padding."""
    if isinstance(batch, Packed):
        return x_TD
    real_BL = padding_mask_of(batch, padding_mask)
    return x_TD.new_zeros(*real_BL.shape, x_TD.shape[1]).index_put((real_BL,), x_TD)


def require_positions(batch: Packed, positions: int, network: str) -> None:
    if (length := max(batch.lengths, default=0)) > positions:
        raise ConfigError(message("nn-sequence-too-long", length=length, network=network, positions=positions))


@dataclass(frozen=True)
class WithStates(Packed):
    """A packed batch that has already passed through the embeddings and the first `depth` layers."""

    states: Tensor  # (T, D)
    depth: int
