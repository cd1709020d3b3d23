"""Recording a network's attention weights for one input."""

# H heads, Q queries, K keys, E head width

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
from addnorm.nn import Layout, MultiHeadAttention, Packed

MAX_TOKENS = 128  # The page holds a byte for every pair of tokens in every head.


@torch.inference_mode()
def recorded_attention(network: nn.Module, run: Callable[[], object]) -> dict[str, Tensor]:
    """Run the network on one sequence, and return each attention module's (H, Q, K) weights by its name."""
    names = {module: name for name, module in network.named_modules() if isinstance(module, MultiHeadAttention)}
    found = {}

    def record(module: MultiHeadAttention, arguments: Any) -> None:
        x, layout, queries = arguments[0], arguments[1], (*arguments, None)[2]
        q, k = module.qkv(x if queries is None else queries).chunk(3, dim=1)[0], module.qkv(x).chunk(3, dim=1)[1]
        q_1HQE, k_1HKE = (one.unflatten(1, (module.heads, -1)).transpose(0, 1)[None] for one in (q, k))
        mask = torch.ones(len(q), len(k), dtype=torch.bool, device=x.device)
        identity = torch.eye(len(k), device=x.device).expand(
            1, module.heads, -1, -1
        )  # As values, it gives the weights.
        is_causal = isinstance(layout, Layout) and layout.causal
        found[names[module]] = module.kernel(q_1HQE, k_1HKE, identity, mask.tril() if is_causal else mask)[0].cpu()

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(record))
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
    # A byte of a character has no spelling of its own.
    labels = [
        texts[side][at] if "\ufffd" in label and side >= 0 else label
        for label, (side, at) in zip(labels, origins.tolist(), strict=True)
    ]
    batch = Packed.of([encoded.ids(0)], [encoded.segments(0)], device=device_of(bert))
    weights = stacked_layers(recorded_attention(bert, lambda: bert(batch)), "encoder.", ".attention")
    return [AttentionView("encoder", labels, labels, weights)]
