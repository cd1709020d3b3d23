"""Multi-head attention, over padded (batch, length, width) tensors or over packed sequences."""

# B sequences, Q queries, K keys, D width, H heads, E head width

from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.nn.dropout import dropout
from addnorm.nn.layouts import Sequences
from addnorm.nn.linear import Linear, linear
from addnorm.nn.masks import checked_mask, combined_mask, real_tokens

# cuDNN's attention is left out: it compiles a kernel for each new shape, and nearly every group has a new shape.
_CUDA_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def _weights(q_BHQE: Tensor, k_BHKE: Tensor, mask: Tensor) -> Tensor:
    scores_BHQK = (q_BHQE * q_BHQE.shape[-1] ** -0.5) @ k_BHKE.mT
    return (scores_BHQK + torch.where(mask, 0.0, -torch.inf)).softmax(dim=-1)


def attention_weights(q_BHQE: Tensor, k_BHKE: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return softmax(Q K^T / sqrt(E)) over the keys where `mask` is true. B and H may be any leading axes, or none."""
    return _weights(q_BHQE, k_BHKE, checked_mask(torch.tensor(True) if mask is None else mask, q_BHQE.device))


def attend_padded(q_BHQE: Tensor, k_BHKE: Tensor, v_BHKE: Tensor, mask: Tensor, p: float = 0.0) -> Tensor:
    """Return `attention_weights`, after dropout at the rate `p`, times the values."""
    is_cuda = q_BHQE.device.type == "cuda"
    if p == 0 or is_cuda:
        with sdpa_kernel(_CUDA_BACKENDS) if is_cuda else nullcontext():
            return F.scaled_dot_product_attention(q_BHQE, k_BHKE, v_BHKE, attn_mask=mask, dropout_p=p)
    # The fused CPU and MPS kernels have no dropout, and torch's fallback draws its random numbers slowly.
    return dropout(_weights(q_BHQE, k_BHKE, mask), p).to(v_BHKE.dtype) @ v_BHKE


class MultiHeadAttention(nn.Module):
    """Multi-head attention, with one fused projection for queries, keys and values."""

    def __init__(self, width: int, heads: int, dropout: float = 0.0, *, bias: bool = True) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ConfigError(message("nn-heads", width=width, heads=heads))
        self.width = width
        self.heads = heads
        self.dropout = dropout
        self.qkv = Linear(width, 3 * width, bias)
        self.out = Linear(width, width, bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor | Sequences | None = None,
        value: Tensor | None = None,
        mask: Tensor | Sequences | None = None,
        *,
        padding_mask: Tensor | None = None,
        return_weights: bool = False,
    ) -> Any:
        """Return (B, Q, D): what each query gathers from the values. `key` defaults to `query`, and `value` to `key`.

        `mask` is (Q, K), (B, Q, K) or (B, H, Q, K), and `padding_mask` is (B, K). Both are true at the keys to see.
        With `return_weights`, also return the (B, H, Q, K) attention weights, before dropout.
        Packed (tokens, D) vectors take a `Layout` in place of the mask, or for self-attention in place of the key.
        """
        if isinstance(key, Sequences):
            if value is not None:
                raise ConfigError(message("nn-layout-order"))
            key, mask = None, key
        key = query if key is None else key
        value = key if value is None else value
        if not isinstance(mask, Sequences):
            output_BQD, weights_BHQK = self._padded(query, key, value, mask, padding_mask, return_weights)
            return (output_BQD, weights_BHQK) if return_weights else output_BQD
        if return_weights or padding_mask is not None:
            raise ConfigError(message("nn-packed-takes-no-mask"))
        q, k, v = self._projected(key if mask.picks_queries else query, key, value)
        return self.out(mask.attend(q, k, v, self.heads, self.kernel))

    def _padded(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, padding: Tensor | None, weighs: bool
    ) -> tuple[Tensor, Tensor | None]:
        for x in (query, key, value):
            if x.ndim != 3 or x.shape[2] != self.width:
                raise ConfigError(message("nn-vectors-shape", width=self.width, found=str(tuple(x.shape))))
        mask = combined_mask(mask, real_tokens(padding, key), self.heads, query.shape[1])
        is_blind = ~mask.any(dim=-1, keepdim=True)  # A query that may see no key gathers zeros, and not NaN.
        q_BHQE, k_BHKE, v_BHKE = map(self.split_heads, self._projected(query, key, value))
        mixed_BHQE = self.kernel(q_BHQE, k_BHKE, v_BHKE, mask | is_blind).masked_fill(is_blind, 0)
        output_BQD = self.out(mixed_BHQE.transpose(1, 2).flatten(2))
        if not weighs:
            return output_BQD, None
        return output_BQD, _weights(*self.positioned(q_BHQE, k_BHKE, mask | is_blind)).masked_fill(is_blind, 0)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        """Return the queries, keys and values. Those that come from one tensor share a matmul."""
        if query is key is value:
            return self.qkv(query).chunk(3, dim=-1)
        if key is value:
            return self.queries(query), *self.keys_and_values(key).chunk(2, dim=-1)
        return self.queries(query), self._part(key, 1, 2), self._part(value, 2, 3)

    def _part(self, x: Tensor, start: int, stop: int) -> Tensor:
        """Apply some thirds of the fused projection."""
        rows, bias = slice(start * self.width, stop * self.width), self.qkv.bias
        return linear(x, self.qkv.weight[rows], None if bias is None else bias[rows])

    def queries(self, x: Tensor) -> Tensor:
        return self._part(x, 0, 1)

    def keys_and_values(self, x: Tensor) -> Tensor:
        """Return the keys and the values, concatenated along the last dimension."""
        return self._part(x, 1, 3)

    def split_heads(self, x_BQD: Tensor) -> Tensor:
        """Return (B, H, Q, E): each head's slice of the width."""
        return x_BQD.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def positioned(self, q_BHQE: Tensor, k_BHKE: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and mask to attend with. A subclass may work the positions into them."""
        return q_BHQE, k_BHKE, mask

    def kernel(self, q_BHQE: Tensor, k_BHKE: Tensor, v_BHKE: Tensor, mask: Tensor) -> Tensor:
        q_BHQE, k_BHKE, mask = self.positioned(q_BHQE, k_BHKE, mask)
        return attend_padded(q_BHQE, k_BHKE, v_BHKE, mask, self.dropout if self.training else 0.0)
