"""Running a translation network: beam search over many sources, and the attention of one translation."""

from collections.abc import Callable, Iterator, Sequence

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

_MOST_BEAMS = 1024  # Beams per batch: enough for the matmuls to reach full throughput.
_MAX_CACHE_FLOATS = 50_000_000  # The most floats in one batch's KV cache.


def _batches(limits: list[int], beams: int, slots: int) -> Iterator[list[int]]:
    """Yield batches of source indices, longest first, each sized so that its KV cache fits `slots` positions."""
    order, start = np.argsort(np.negative(limits), kind="stable").tolist(), 0
    while start < len(order):
        count = max(1, min(_MOST_BEAMS, slots // limits[order[start]]) // beams)
        yield order[start : start + count]
        start += count


def search_all(
    network: Seq2Seq,
    preprocessor: PairPreprocessor,
    sources: Sequence[Ids],
    tick: Callable[[int], None],
    *,
    beams: int = 1,
    length_penalty: float = 1.0,
) -> list[list[Hypothesis]]:
    """Return each source's hypotheses, best first, with the sources in their original order."""
    config, hardware = network.config, Hardware(device_of(network))
    limits = [preprocessor.limit(len(ids)) for ids in sources]
    found: dict[int, list[Hypothesis]] = {}
    for rows in _batches(limits, beams, _MAX_CACHE_FLOATS // (2 * config.decoder_layers * config.width)):
        source, most = Packed.of([sources[row] for row in rows], device=hardware.device), [limits[row] for row in rows]
        with hardware.kernels():
            best = beam_search(network, source, most, start=START, end=END, beams=beams, length_penalty=length_penalty)
        found.update(zip(rows, best, strict=True))
        tick(len(found))
    return [found[row] for row in range(len(sources))]


def translation_views(network: Seq2Seq, preprocessor: PairPreprocessor, text: str, beams: int) -> list[AttentionView]:
    """Translate the text, and return the alignment of the output with it, and both stacks' self-attention."""
    (source,), limit = preprocessor.source_tokenizer.encode([text]), min(MAX_TOKENS, preprocessor.max_length)
    if len(source) > limit:
        notify(message("attention-cut", limit=limit))
        source = np.append(source[: limit - 1], END)
    target = list(
        search_all(network, preprocessor, [source], lambda _: None, beams=beams, length_penalty=1.0)[0][0].ids
    )
    target, device = target[:MAX_TOKENS], device_of(network)
    given = Packed.of([[START, *target[:-1]]], device=device)
    found = recorded_attention(network, lambda: network(Packed.of([source], device=device), given))
    read, written = (
        [words.decode([token]).strip() or {END: "</s>"}.get(token, "␣") for token in ids]
        for words, ids in ((preprocessor.source_tokenizer, source.tolist()), (preprocessor.target_tokenizer, target))
    )
    return [
        AttentionView("alignment", written, read, stacked_layers(found, "decoder.", ".cross_attention")),
        AttentionView("encoder", read, read, stacked_layers(found, "encoder.", ".attention")),
        AttentionView("decoder", written, ["<s>", *written[:-1]], stacked_layers(found, "decoder.", ".attention")),
    ]
