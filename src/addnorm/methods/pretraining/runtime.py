"""Inference with BERT's pre-training heads: filling masks, and next-sentence prediction."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows
from addnorm.data.text.tokenizer import Tokenizer, truncate_pair_lengths
from addnorm.methods.neural.embedding import EncoderSpec
from addnorm.methods.neural.passes import require_finite
from addnorm.methods.neural.text import tokens_per_pass
from addnorm.methods.pretraining.pairs import IS_NEXT
from addnorm.nn import Backbone, BertPretrainer, Packed
from addnorm.train.batching import split_by_tokens
from addnorm.train.hardware import Hardware

MASK = re.compile(r"[\[［【]\s?(?:mask|ｍａｓｋ)\s?[\]］】]|<mask>", re.IGNORECASE)
_MAX_UNSHARED_WINDOWS = 50  # With more masks, neighbours share a window, so the time is linear in the text's length.


@dataclass(frozen=True)
class TextEncoder:
    """A model's encoder, with its tokenizer and truncation settings."""

    bert: Backbone
    tokenizer: Tokenizer
    max_length: int
    truncate: str = "head"

    @property
    def spec(self) -> EncoderSpec:
        return EncoderSpec.of(self.bert.config, self.tokenizer, self.max_length, self.truncate)

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.bert.embeddings.tokens.weight.device)

    def passes(self, order: Rows, lengths: NDArray[np.int64]) -> list[Rows]:
        return split_by_tokens(order, lengths, tokens_per_pass(self.bert.config.width, self.hardware))


def _finite(values: Tensor) -> Tensor:
    require_finite(values.cpu().numpy())
    return values


def _windows(encoder: TextEncoder, text: str) -> list[tuple[list[int], list[int]]]:
    """Return a text's windows as (token ids, positions of the masks to fill). A long text gets one around each mask."""
    tokenizer, room = encoder.tokenizer, encoder.max_length - 2
    ids = tokenizer.pieces([MASK.sub(lambda _: tokenizer.mask_token, text)])[0]
    masks = [place for place, token in enumerate(ids) if token == tokenizer.mask_id]
    groups = [(0, masks)] if masks else []
    if masks and len(ids) > room:
        notify(message("masks-in-long-text", limit=encoder.max_length))
        grid = 1 if len(masks) <= _MAX_UNSHARED_WINDOWS else max(1, room // 4)
        around = groupby(masks, lambda place: min(max(0, place // grid * grid - room // 2), len(ids) - room))
        groups = [(start, list(places)) for start, places in around]
    return [
        ([tokenizer.cls_id, *ids[start : start + room], tokenizer.sep_id], [1 + place - start for place in places])
        for start, places in groups
    ]


def mask_probabilities(encoder: TextEncoder, network: BertPretrainer, texts: Sequence[str]) -> Iterator[Tensor]:
    """Yield the probabilities over the vocabulary for each mask of each text, in order."""
    windows = [window for text in texts for window in _windows(encoder, text)]
    lengths = np.array([len(ids) for ids, _ in windows])
    for rows in encoder.passes(np.arange(len(windows)), lengths) if windows else []:
        starts = np.cumsum(lengths[rows]) - lengths[rows]
        chosen = [start + place for row, start in zip(rows, starts, strict=True) for place in windows[row][1]]
        with torch.inference_mode(), encoder.hardware.kernels():
            batch = Packed.of([windows[row][0] for row in rows], device=encoder.hardware.device)
            logits = network(batch, chosen)["mlm"]
        yield from _finite(logits).softmax(dim=1)[:, : encoder.tokenizer.size].cpu()


@torch.inference_mode()
def next_probability(encoder: TextEncoder, network: BertPretrainer, first: str, second: str) -> float:
    tokenizer = encoder.tokenizer
    a, b = tokenizer.pieces([first, second])
    if not (a and b):
        raise DataError(f"The {'second' if a else 'first'} sentence is empty. Give two sentences.")
    kept_a, kept_b = truncate_pair_lengths(len(a), len(b), encoder.max_length - tokenizer.template.specials(2))
    if kept_a + kept_b < len(a) + len(b):
        notify(message("sentence-pair-cut", limit=encoder.max_length))
    ids, first_length = tokenizer.template.join([a[-kept_a:], b[:kept_b]])
    batch = Packed.of([ids], [[0] * first_length + [1] * (len(ids) - first_length)], device=encoder.hardware.device)
    return _finite(network(batch)["nsp"]).softmax(dim=1)[0, IS_NEXT].item()
