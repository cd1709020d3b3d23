"""Beam search over many sources, a batch at a time, by PyTorch or by a bundle's graph. No torch is imported."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.progress import Tick
from addnorm.methods.runtime import Forward
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.methods.translation.subwords import START, Ids

_MOST_BEAMS = 1024  # Beams per batch: enough for the matmuls to reach full throughput.
_MAX_CACHE_FLOATS = 50_000_000  # The most floats in one batch's KV cache.

Hypotheses = Sequence[tuple[float, list[int]]]  # The score and the ids of each translation of a source, the best first.
Search = Callable[[list[Ids], int, float], Sequence[Hypotheses]]  # Takes sources, the beams and the length penalty.


def _batches(limits: list[int], beams: int, slots: int) -> Iterator[list[int]]:
    """Yield batches of source indices, longest first, each sized so that its KV cache fits `slots` positions."""
    order, start = np.argsort(np.negative(limits), kind="stable").tolist(), 0
    while start < len(order):
        count = max(1, min(_MOST_BEAMS, slots // limits[order[start]]) // beams)
        yield order[start : start + count]
        start += count


def search_all(
    search: Search,
    spec: Seq2SeqSpec,
    sources: Sequence[Ids],
    tick: Tick,
    *,
    beams: int = 1,
    length_penalty: float = 1.0,
) -> list[Hypotheses]:
    """Return each source's hypotheses, with the sources in their original order."""
    limits, found = [spec.preprocessor.limit(len(ids)) for ids in sources], dict[int, Hypotheses]()
    for rows in _batches(limits, beams, _MAX_CACHE_FLOATS // (2 * spec.config.decoder_layers * spec.config.width)):
        found.update(zip(rows, search([sources[row] for row in rows], beams, length_penalty), strict=True))
        tick(len(found))
    return [found[row] for row in range(len(sources))]


def search_feeds(sources: list[Ids], beams: int, length_penalty: float) -> dict[str, Array]:
    """Return the inputs of a bundle's graph, which adds each source's end token itself."""
    lengths = np.array([len(ids) - 1 for ids in sources])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate([one[:-1] for one in sources])
    feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
    return feeds | {"beams": np.array(beams, np.int64), "length_penalty": np.array(length_penalty, np.float32)}


def search_by_graph(forward: Forward, sources: list[Ids], beams: int, length_penalty: float) -> list[Hypotheses]:
    ids, scores = forward.run(search_feeds(sources, beams, length_penalty))
    return [
        [(score, one[one != START].tolist()) for score, one in zip(*own, strict=True) if score > -np.inf]
        for own in zip(scores.tolist(), ids, strict=True)
    ]
