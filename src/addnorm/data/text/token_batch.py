"""Calling a tokenizer on texts, to get the padded tensors that the networks take."""

# B texts, L longest length

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from addnorm.core.errors import DataError
from addnorm.core.messages import message

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class TokenBatch:
    tokens: list[list[str]]  # Each text's tokens, without padding.
    ids: Tensor  # (B, L)
    padding_mask: Tensor  # (B, L), true at real tokens.
    segments: Tensor  # (B, L), 1 in the second text of a pair.

    def to(self, device: Any) -> TokenBatch:
        return TokenBatch(self.tokens, self.ids.to(device), self.padding_mask.to(device), self.segments.to(device))


def as_texts(texts: Sequence[str]) -> list[str]:
    """Return a list of texts. A bare string is one text, and not a text for each of its characters."""
    return [texts] if isinstance(texts, str) else list(texts)


def strings(texts: Sequence[str]) -> list[str]:
    """Return a user's text or texts as a list, and refuse anything else, such as a list of pairs."""
    found = as_texts(texts)
    if not found or not all(isinstance(text, str) for text in found):
        raise DataError(message("tokenizer-no-text"))
    return found


class TensorTokenizer(ABC):
    """The methods that an encoder's tokenizer and a translation model's have in common."""

    @property
    @abstractmethod
    def pad_id(self) -> int: ...

    @abstractmethod
    def token(self, place: int) -> str:
        """Return the token that has this id."""

    @abstractmethod
    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids, with no special token added."""

    @abstractmethod
    def _text_of(self, ids: list[int], keep_special: bool) -> str: ...

    def tokenize(self, text: str) -> list[str]:
        """Return one text's tokens, with no special token added."""
        (ids,) = self.pieces([text])
        return list(map(self.token, ids))

    def decode(self, ids: Any, *, keep_special: bool = False) -> Any:
        """Return the text of a sequence of ids, or a list of texts for a batch.

        Padding, and the tokens that mark a text's start and end, are left out unless `keep_special` is set.
        """
        values = ids.tolist() if hasattr(ids, "tolist") else ids
        if isinstance(values, int):
            return self._text_of([values], keep_special)
        if len(values) and np.ndim(values[0]):
            return [self.decode(row, keep_special=keep_special) for row in values]
        return self._text_of([int(one) for one in values if one >= 0], keep_special)  # Labels hold -100.

    def _batch(self, rows: Sequence[Any], segments: Sequence[Any] = ()) -> TokenBatch:
        import torch

        lengths_B = np.array([len(row) for row in rows])
        real_BL = np.arange(lengths_B.max()) < lengths_B[:, None]
        ids_BL, segments_BL = np.full(real_BL.shape, self.pad_id, np.int64), np.zeros(real_BL.shape, np.int64)
        ids_BL[real_BL] = np.concatenate(rows)
        segments_BL[real_BL] = np.concatenate(segments) if segments else 0
        tokens = [list(map(self.token, row.tolist())) for row in rows]
        return TokenBatch(tokens, *map(torch.from_numpy, (ids_BL, real_BL, segments_BL)))
