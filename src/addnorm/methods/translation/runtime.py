"""Beam search over many sources, in batches of similar length."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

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
    config, hardware = network.config, Hardware(network.output_bias.device)
    limits = [preprocessor.limit(len(ids)) for ids in sources]
    found: dict[int, list[Hypothesis]] = {}
    for rows in _batches(limits, beams, _MAX_CACHE_FLOATS // (2 * config.decoder_layers * config.width)):
        source, most = Packed.of([sources[row] for row in rows], device=hardware.device), [limits[row] for row in rows]
        with hardware.kernels():
            best = beam_search(network, source, most, start=START, end=END, beams=beams, length_penalty=length_penalty)
        found.update(zip(rows, best, strict=True))
        tick(len(found))
    return [found[row] for row in range(len(sources))]
