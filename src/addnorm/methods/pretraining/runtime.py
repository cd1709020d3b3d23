"""Inference with BERT's pre-training heads: filling masks, and next-sentence prediction."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from addnorm.core.arrays import split_by_tokens
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.text.tokenizer import truncate_pair_lengths
from addnorm.methods.neural.passes import require_finite
from addnorm.methods.neural.runtime import device_of
from addnorm.methods.neural.text import tokens_per_pass
from addnorm.methods.pretraining.spec import MASK, CorpusPreprocessor
from addnorm.nn import BertPretrainer, Packed
from addnorm.nn.objectives import IS_NEXT
from addnorm.train.hardware import Hardware

_MAX_UNSHARED_WINDOWS = 50  # With more masks, neighbours share a window, so the time is linear in the text's length.


def _finite(values: Tensor) -> Tensor:
    require_finite(values.cpu().numpy())
    return values


def _windows(inputs: CorpusPreprocessor, text: str) -> list[tuple[list[int], list[int]]]:
    """Return a text's windows as (token ids, positions of the masks to fill). A long text gets one around each mask."""
    tokenizer, room = inputs.tokenizer, inputs.trained_length - 2
    ids = tokenizer.pieces([MASK.sub(lambda _: tokenizer.mask_token, text)])[0]
    masks = [place for place, token in enumerate(ids) if token == tokenizer.mask_id]
    groups = [(0, masks)] if masks else []
    if masks and len(ids) > room:
        notify(message("masks-in-long-text", limit=inputs.trained_length))
        grid = 1 if len(masks) <= _MAX_UNSHARED_WINDOWS else max(1, room // 4)
        around = groupby(masks, lambda place: min(max(0, place // grid * grid - room // 2), len(ids) - room))
        groups = [(start, list(places)) for start, places in around]
    return [
        ([tokenizer.cls_id, *ids[start : start + room], tokenizer.sep_id], [1 + place - start for place in places])
        for start, places in groups
    ]


def mask_probabilities(inputs: CorpusPreprocessor, network: BertPretrainer, texts: Sequence[str]) -> Iterator[Tensor]:
    """Yield the probabilities over the vocabulary for each mask of each text, in order."""
    windows = [window for text in texts for window in _windows(inputs, text)]
    lengths = np.array([len(ids) for ids, _ in windows])
    hardware = Hardware(device_of(network))
    limit = tokens_per_pass(network.bert.config.width, hardware)
    for rows in split_by_tokens(np.arange(len(windows)), lengths, limit) if windows else []:
        starts = np.cumsum(lengths[rows]) - lengths[rows]
        chosen = [start + place for row, start in zip(rows, starts, strict=True) for place in windows[row][1]]
        with torch.inference_mode(), hardware.kernels():
            batch = Packed.of([windows[row][0] for row in rows], device=hardware.device)
            logits = network(batch, chosen)["mlm"]
        yield from _finite(logits).softmax(dim=1)[:, : inputs.tokenizer.size].cpu()


@torch.inference_mode()
def next_probability(inputs: CorpusPreprocessor, network: BertPretrainer, first: str, second: str) -> float:
    tokenizer = inputs.tokenizer
    a, b = tokenizer.pieces([first, second])
    if not (a and b):
        raise DataError(message("text-second-empty" if a else "text-first-empty"))
    kept_a, kept_b = truncate_pair_lengths(len(a), len(b), inputs.trained_length - tokenizer.template.specials(2))
    if kept_a + kept_b < len(a) + len(b):
        notify(message("sentence-pair-cut", limit=inputs.trained_length))
    ids, first_length = tokenizer.template.join([a[-kept_a:], b[:kept_b]])
    batch = Packed.of([ids], [[0] * first_length + [1] * (len(ids) - first_length)], device=device_of(network))
    return _finite(network(batch)["nsp"]).softmax(dim=1)[0, IS_NEXT].item()
