"""Attention masks. In every mask here, true means that a token may be attended to."""

# B sequences, L tokens, H heads, Q queries, K keys

import torch
from torch import Tensor

from addnorm.core.errors import ConfigError
from addnorm.core.messages import message


def causal_mask(length: int, device: torch.device | str | None = None) -> Tensor:
    """Return (L, L): row i is true at the positions 0 to i, so that no token can attend to a later one."""
    return torch.ones(length, length, dtype=torch.bool, device=device).tril()


def _as_booleans(mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool and not ((mask == 0) | (mask == 1)).all():
        raise ConfigError(message("nn-mask-not-boolean"))
    return mask.bool()


def checked_mask(mask: Tensor, device: torch.device) -> Tensor:
    """Return a user's attention mask as booleans. Refuse one that follows `torch.nn`, where false or 0 means "see"."""
    mask = _as_booleans(mask).to(device)
    is_square = mask.ndim > 1 and mask.shape[-1] == mask.shape[-2]
    if not mask.any() or (is_square and (mask != causal_mask(mask.shape[-1], device)).all()):
        raise ConfigError(message("nn-mask-inverted"))
    return mask


def real_tokens(padding_mask_BL: Tensor | None, batch_BL: Tensor) -> Tensor:
    """Return (B, L): true at each real token of a padded batch. With no mask, every token is real."""
    shape = batch_BL.shape[:2]
    if padding_mask_BL is None:
        return torch.ones(shape, dtype=torch.bool, device=batch_BL.device)
    if padding_mask_BL.shape != shape:
        raise ConfigError(
            message("nn-padding-mask-shape", found=str(tuple(padding_mask_BL.shape)), wanted=str(tuple(shape)))
        )
    real_BL = _as_booleans(padding_mask_BL).to(batch_BL.device)
    if not real_BL.any(dim=1).all():
        raise ConfigError(message("nn-padding-mask-empty"))
    return real_BL


def combined_mask(mask: Tensor | None, real_BK: Tensor, heads: int, queries: int) -> Tensor:
    """Return a mask that broadcasts to (B, H, Q, K), from the real keys and a (Q, K), (B, Q, K) or 4-D `mask`."""
    if mask is None:
        return real_BK[:, None, None]
    full = len(real_BK), heads, queries, real_BK.shape[1]
    spread = mask[:, None] if mask.ndim == 3 else mask[None, None] if mask.ndim == 2 else mask
    if spread.ndim != 4 or any(size not in (1, wanted) for size, wanted in zip(spread.shape, full, strict=True)):
        raise ConfigError(message("nn-mask-shape", found=str(tuple(mask.shape)), wanted=str(full[2:])))
    return checked_mask(spread, real_BK.device) & real_BK[:, None, None]
