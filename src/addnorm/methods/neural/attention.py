"""Recording a network's attention weights for one input."""

# H heads, Q queries, K keys

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.methods.neural.embedding import EncoderPredictor
from addnorm.methods.neural.passes import require_finite
from addnorm.methods.neural.runtime import device_of
from addnorm.methods.predictor import AttentionView
from addnorm.nn import MultiHeadAttention, Packed
from addnorm.nn.masks import causal_mask

MAX_TOKENS = 128  # The page holds a byte for every pair of tokens in every head.


@torch.inference_mode()
def recorded_attention(network: nn.Module, run: Callable[[], object]) -> dict[str, Tensor]:
    """Run the network on one sequence, and return each attention module's (H, Q, K) weights by its name."""
    names = {module: name for name, module in network.named_modules() if isinstance(module, MultiHeadAttention)}
    found = {}

    def record(module: MultiHeadAttention, arguments: tuple[Tensor, ...], named: dict[str, Any]) -> None:
        query, key = (arguments[0] if x is None else x for x in arguments[:2])
        mask = causal_mask(len(key), key.device) if named["mask"].causal else None
        found[names[module]] = module.forward(query[None], key[None], mask=mask, return_weights=True)[1][0].cpu()

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        run()
    return found


def stacked_layers(found: dict[str, Tensor], start: str, end: str) -> Any:
    layers = [weights for name, weights in found.items() if name.startswith(start) and name.endswith(end)]
    return require_finite(torch.stack(layers).numpy())


def encoder_views(encoder: EncoderPredictor, texts: Sequence[str], prompt: Sequence[int] = ()) -> list[AttentionView]:
    inputs, bert = encoder.spec.preprocessor, encoder.network
    tokenizer, limit = inputs.tokenizer, min(MAX_TOKENS, inputs.max_length)
    encoded = tokenizer.encode(*([text] for text in texts), max_length=limit, truncate="head").with_prefix(prompt)
    if encoded.full_lengths[0] > limit:
        notify(message("attention-cut", limit=limit))
    origins = np.insert(tokenizer.origins(texts, limit, "head"), [1] * len(prompt), -1, axis=0)
    labels = [tokenizer.spelling(token) for token in encoded.ids(0).tolist()]
    ends = [dict(one.offsets.tolist()) for one in tokenizer.located(texts)]
    # An unknown token, or a byte of a character, has no spelling of its own.
    labels = [
        texts[side][at : ends[side][at]] if side >= 0 and (token == tokenizer.unk_id or "\ufffd" in label) else label
        for token, label, (side, at) in zip(encoded.ids(0).tolist(), labels, origins.tolist(), strict=True)
    ]
    batch = Packed.of([encoded.ids(0)], [encoded.segments(0)], device=device_of(bert))
    weights = stacked_layers(recorded_attention(bert, lambda: bert(batch)), "encoder.", ".attention")
    return [AttentionView("encoder", labels, labels, weights)]
