"""Many sources through the beam search: in batches of similar length, and back in the order given."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from addnorm.inputs.pairs import PairPreprocessor
from addnorm.nn import Seq2Seq
from addnorm.nn.search import Hypothesis, beam_search
from addnorm.packed import Packed
from addnorm.text.subwords import END, START, Ids
from addnorm.train.hardware import Hardware

_MOST_BEAMS = 1024  # In one batch: enough for the matmuls' full rate.
_MOST_CACHED = 50_000_000  # Keys and values, counted in numbers.


def _batches(limits: list[int], beams: int, slots: int) -> Iterator[list[int]]:
    """Longest first, so the first of each batch sets the size of its cache."""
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
    config, hardware = network.config, Hardware(network.output_bias.device)
    limits = [preprocessor.limit(len(ids)) for ids in sources]
    found: dict[int, list[Hypothesis]] = {}
    for rows in _batches(limits, beams, _MOST_CACHED // (2 * config.decoder_layers * config.width)):
        source, most = Packed.of([sources[row] for row in rows], device=hardware.device), [limits[row] for row in rows]
        with hardware.kernels():
            best = beam_search(network, source, most, start=START, end=END, beams=beams, length_penalty=length_penalty)
        found.update(zip(rows, best, strict=True))
        tick(len(found))
    return [found[row] for row in range(len(sources))]
