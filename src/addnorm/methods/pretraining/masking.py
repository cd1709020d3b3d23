"""Masking for the masked language model: choosing the tokens to predict, and corrupting them."""

# T tokens, W words, B examples, M chosen tokens

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from addnorm.data.io.table import Rows
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.pretraining.pairs import Example

CHOSEN_SHARE, MASKED_SHARE, SWAPPED_SHARE = 0.15, 0.8, 0.1


@dataclass(frozen=True)
class Masked:
    """An example after masking. `ids` is the network's input."""

    example: Example
    ids: Rows
    chosen: Rows  # Positions in `ids` to predict. The targets are `example.ids[chosen]`.


class Masker:
    """BERT's masking. Special tokens are never targets or replacements, including [UNK], a trivially easy target."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        assert tokenizer.mask_id is not None
        self._mask_id = tokenizer.mask_id
        self._is_plain = np.ones(tokenizer.size, np.bool_)
        self._is_plain[tokenizer.special_ids] = False
        self._plain_ids = np.flatnonzero(self._is_plain)

    def mask(self, examples: Sequence[Example], rng: np.random.Generator) -> list[Masked]:
        """Mask the examples, choosing whole words until 15% of each example's tokens, and at least one, are chosen."""
        lengths_B = [len(example.ids) for example in examples]
        ids_T = np.concatenate([example.ids for example in examples])
        owner_T, plain_T = np.repeat(np.arange(len(examples)), lengths_B), self._is_plain[ids_T]
        starts_T = np.concatenate([example.word_starts for example in examples])
        word_T = np.cumsum(starts_T) - 1
        size_W, owner_W = np.bincount(word_T, plain_T), owner_T[starts_T]
        plain_B = np.bincount(owner_T, plain_T)

        order_W = np.lexsort((rng.random(len(size_W)), owner_W))  # Each example's words, shuffled.
        ahead_W = np.empty(len(size_W))
        ahead_W[order_W] = np.cumsum(size_W[order_W]) - size_W[order_W]
        ahead_W -= (np.cumsum(plain_B) - plain_B)[owner_W]
        wanted_B = CHOSEN_SHARE * plain_B + rng.uniform(-0.5, 0.5, len(examples))  # Rounds at random, without bias.
        chosen_T = plain_T & ((ahead_W == 0) | (ahead_W + size_W / 2 < wanted_B[owner_W]))[word_T]

        draw_T = rng.random(len(size_W))[word_T]
        swapped_T = chosen_T & (draw_T >= 1 - SWAPPED_SHARE)
        ids_T[chosen_T & (draw_T < MASKED_SHARE)] = self._mask_id
        ids_T[swapped_T] = rng.choice(self._plain_ids, swapped_T.sum())
        cuts = np.cumsum(lengths_B)[:-1]
        parts = zip(examples, np.split(ids_T, cuts), np.split(chosen_T, cuts), strict=True)
        return [Masked(example, ids, np.flatnonzero(chosen)) for example, ids, chosen in parts]
