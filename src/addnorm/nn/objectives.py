"""The examples of BERT's two pre-training objectives: masked tokens, and next-sentence pairs."""

# T tokens, W words, B sequences, L longest length

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import message
from addnorm.data.io.table import Rows
from addnorm.data.text.sentences import split_sentences
from addnorm.nn.packed import as_ids

Flags = NDArray[np.bool_]

CHOSEN_SHARE, MASKED_SHARE, SWAPPED_SHARE = 0.15, 0.8, 0.1
IS_NEXT, NOT_NEXT = 0, 1  # As in released BERT weights.
NO_LABEL = -100  # `cross_entropy` ignores this target.


def _rng_from_torch() -> np.random.Generator:
    """Return a generator that `torch.manual_seed` decides."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


class Masker:
    """BERT's masking. Special tokens are never targets or replacements, including [UNK], a trivially easy target."""

    def __init__(self, mask_id: int, vocab_size: int, special_ids: Iterable[int]) -> None:
        self._mask_id = mask_id
        self.is_plain = np.ones(vocab_size, np.bool_)
        self.is_plain[[mask_id, *special_ids]] = False
        self._plain_ids = np.flatnonzero(self.is_plain)

    def mask(
        self, ids_T: Rows, lengths_B: Sequence[int], starts_T: Flags, share: float, rng: np.random.Generator
    ) -> tuple[Rows, Flags]:
        """Return the masked ids of packed sequences, and where the tokens to predict are.

        Whole words, which begin at `starts_T`, are chosen until they make up `share` of each sequence's tokens.
        """
        owner_T, plain_T = np.repeat(np.arange(len(lengths_B)), lengths_B), self.is_plain[ids_T]
        word_T = np.cumsum(starts_T) - 1
        size_W, owner_W = np.bincount(word_T, plain_T), owner_T[starts_T]
        plain_B = np.bincount(owner_T, plain_T)

        order_W = np.lexsort((rng.random(len(size_W)), owner_W))  # Each sequence's words, shuffled.
        ahead_W = np.empty(len(size_W))
        ahead_W[order_W] = np.cumsum(size_W[order_W]) - size_W[order_W]
        ahead_W -= (np.cumsum(plain_B) - plain_B)[owner_W]
        wanted_B = share * plain_B + rng.uniform(-0.5, 0.5, len(lengths_B))  # Rounds at random, without bias.
        chosen_T = plain_T & ((ahead_W == 0) | (ahead_W + size_W / 2 < wanted_B[owner_W]))[word_T]

        draw_T = rng.random(len(size_W))[word_T]
        swapped_T = chosen_T & (draw_T >= 1 - SWAPPED_SHARE)
        masked_T = np.where(chosen_T & (draw_T < MASKED_SHARE), self._mask_id, ids_T)
        masked_T[swapped_T] = rng.choice(self._plain_ids, swapped_T.sum())
        return masked_T, chosen_T


def mask_tokens(
    ids_BL: Tensor, *, mask_id: int, vocab_size: int, special_ids: Iterable[int] = (), share: float = CHOSEN_SHARE
) -> tuple[Tensor, Tensor]:
    """Return the inputs and the labels of masked LM, both in the shape of the ids, which may also be one sequence.

    `share` of each sequence's tokens, and at least one, are chosen: 80% of them become `mask_id`, 10% become a random
    token, and 10% stay. A label is the original id at a chosen token, and -100 elsewhere.
    No token of `special_ids` is chosen, so name the padding among them.
    """
    ids_BL = torch.as_tensor(ids_BL)
    if not 0 < share <= 1:
        raise ConfigError(message("nn-share", share=share))
    ids_T, length = as_ids(torch.atleast_2d(ids_BL)).flatten().numpy(force=True), ids_BL.shape[-1]
    masked_T, chosen_T = Masker(mask_id, vocab_size, special_ids).mask(
        ids_T, [length] * (len(ids_T) // length), np.ones(len(ids_T), np.bool_), share, _rng_from_torch()
    )
    inputs, labels = (torch.from_numpy(x).view(ids_BL.shape) for x in (masked_T, np.where(chosen_T, ids_T, NO_LABEL)))
    return inputs.to(ids_BL.device), labels.to(ids_BL.device)


class SentencePair(NamedTuple):
    first: str
    second: str
    label: int  # 0 if `second` follows `first`, and 1 if not.


def next_sentence_pairs(documents: Iterable[str | Sequence[str]]) -> list[SentencePair]:
    """Return a pair for each sentence that has a next one. A document is a text, or a list of its sentences.

    Half of the pairs, at random, get a second sentence from another document.
    """
    documents = [documents] if isinstance(documents, str) else documents
    split = (map(str.strip, split_sentences(one)) if isinstance(one, str) else one for one in documents)
    kept = [sentences for one in split if (sentences := list(filter(None, one)))]
    if len(kept) < 2 or max(map(len, kept)) < 2:
        raise DataError(message("nn-pairs-need-documents"))
    rng, pairs = _rng_from_torch(), []
    for place, sentences in enumerate(kept):
        for first, following in pairwise(sentences):
            other = kept[(place + rng.integers(1, len(kept))) % len(kept)]
            second = following if rng.random() < 0.5 else other[rng.integers(len(other))]
            pairs.append(SentencePair(first, second, IS_NEXT if second == following else NOT_NEXT))
    return pairs
