"""Running a translation network: beam search, and the attention of one translation."""

import numpy as np

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.methods.neural.attention import MAX_TOKENS, recorded_attention, stacked_layers
from addnorm.methods.neural.runtime import device_of
from addnorm.methods.predictor import AttentionView
from addnorm.methods.translation.subwords import END, START, Ids
from addnorm.methods.translation.vocabularies import PairPreprocessor
from addnorm.nn import Seq2Seq
from addnorm.nn.packed import Packed
from addnorm.nn.search import Hypothesis, beam_search
from addnorm.train.hardware import Hardware


def search_by_network(
    network: Seq2Seq, preprocessor: PairPreprocessor, sources: list[Ids], beams: int, length_penalty: float
) -> list[list[Hypothesis]]:
    hardware, limits = Hardware(device_of(network)), [preprocessor.limit(len(ids)) for ids in sources]
    batch = Packed.of(sources, device=hardware.device)
    with hardware.kernels():
        return beam_search(network, batch, limits, start=START, end=END, beams=beams, length_penalty=length_penalty)


def translation_views(network: Seq2Seq, preprocessor: PairPreprocessor, text: str, beams: int) -> list[AttentionView]:
    """Translate the text, and return the alignment of the output with it, and both stacks' self-attention."""
    (source,), limit = preprocessor.source_tokenizer.encode([text]), min(MAX_TOKENS, preprocessor.max_length)
    if len(source) > limit:
        notify(message("attention-cut", limit=limit))
        source = np.append(source[: limit - 1], END)
    best = search_by_network(network, preprocessor, [source], beams, 1.0)[0][0]
    target, device = best.ids[:MAX_TOKENS], device_of(network)
    given = Packed.of([[START, *target[:-1]]], device=device)
    found = recorded_attention(network, lambda: network(Packed.of([source], device=device), given))
    read = preprocessor.source_tokenizer.spellings(source.tolist())
    written = preprocessor.target_tokenizer.spellings(list(target))
    return [
        AttentionView("alignment", written, read, stacked_layers(found, "decoder.", ".cross_attention")),
        AttentionView("encoder", read, read, stacked_layers(found, "encoder.", ".attention")),
        AttentionView("decoder", written, ["<s>", *written[:-1]], stacked_layers(found, "decoder.", ".attention")),
    ]
