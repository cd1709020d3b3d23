"""Beam search over a batch of sentences. One beam is greedy decoding."""

# B unfinished sentences, K beams, C candidates (2K), V target vocabulary, L tokens so far

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from addnorm.nn.cache import Cache
from addnorm.nn.packed import Packed
from addnorm.nn.seq2seq import Seq2Seq


class Hypothesis(NamedTuple):
    score: float  # The log probability, divided by length ** length_penalty.
    ids: list[int]  # Ends with the end token, unless the length limit came first.


def _candidates(logits_BKV: Tensor, scores_BK: Tensor, barred: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (B, C) scores, parent beams and tokens of the best continuations. At most K of the 2K can end."""
    log_p_BKV = logits_BKV.log_softmax(dim=-1)
    log_p_BKV[..., barred] = -torch.inf
    beams, vocabulary = log_p_BKV.shape[1:]
    scores_BC, places_BC = log_p_BKV.add_(scores_BK[..., None]).flatten(1).topk(2 * beams)
    return scores_BC, places_BC // vocabulary, places_BC % vocabulary


def _compacted(is_open_B: np.ndarray) -> np.ndarray:
    """Return the unfinished rows in the order that moves the fewest: the last rows replace the finished ones."""
    rows = np.arange(is_open_B.sum())
    rows[~is_open_B[rows]] = len(rows) + np.flatnonzero(is_open_B[len(rows) :])
    return rows


@torch.inference_mode()
def beam_search(
    network: Seq2Seq,
    source: Packed,
    limits: Sequence[int],
    *,
    start: int,
    end: int,
    beams: int = 1,
    length_penalty: float = 1.0,
) -> list[list[Hypothesis]]:
    """Return the `beams` best hypotheses for each source b, best first, each at most `limits[b]` tokens long.

    A sentence leaves the batch once it has `beams` finished hypotheses that no live beam outscores. A sentence's result
    does not depend on the other sentences in the batch.
    """
    device, count = source.ids.device, len(limits)
    cache = Cache(network, source, beams, max(limits))
    found: list[list[Hypothesis]] = [[] for _ in limits]
    sentences_B, limits_B, worst_B = np.arange(count), np.array(limits), np.full(count, -np.inf)
    written_BKL = np.zeros((count, beams, 0), dtype=np.int64)
    tokens_BK = torch.full((count, beams), start, device=device)
    scores_BK = torch.full((count, beams), -torch.inf, dtype=cache.earlier.dtype, device=device)
    scores_BK[:, 0] = 0  # All beams start out identical, so only the first is expanded.

    for length in range(1, max(limits) + 1):
        barred = [start] if length > 1 else [start, end]  # Barring `end` at first prevents empty outputs.
        scores_BC, parents_BC, tokens_BC = _candidates(cache.read(tokens_BK), scores_BK, barred)
        scores_BK, live_BK = scores_BC.masked_fill(tokens_BC == end, -torch.inf).topk(beams)
        tokens_BK, parents_BK = tokens_BC.gather(1, live_BK), parents_BC.gather(1, live_BK)
        cache.fork(parents_BK)

        means, parents, tokens, live = (
            x.cpu().numpy() for x in (scores_BC / length**length_penalty, parents_BC, tokens_BC, live_BK)
        )
        written = np.dstack([np.take_along_axis(written_BKL, parents[..., None], axis=1), tokens])
        stops_BC = ((tokens == end) | (limits_B == length)[:, None]) & (means > worst_B[:, None])
        for row, rank in np.argwhere(stops_BC[:, :beams]).tolist():
            best = found[sentences_B[row]]
            best.append(Hypothesis(float(means[row, rank]), written[row, rank].tolist()))
            best[:] = sorted(best, reverse=True)[:beams]
            worst_B[row] = best[-1].score if len(best) == beams else -np.inf
        written_BKL = np.take_along_axis(written, live[..., None], axis=1)

        is_open_B = (limits_B > length) & (np.take_along_axis(means, live, axis=1)[:, 0] > worst_B)
        if not is_open_B.any():
            break
        if not is_open_B.all():
            rows = _compacted(is_open_B)
            sentences_B, limits_B, worst_B = sentences_B[rows], limits_B[rows], worst_B[rows]
            written_BKL = written_BKL[rows]
            kept = torch.from_numpy(rows).to(device)
            tokens_BK, scores_BK = tokens_BK[kept], scores_BK[kept]
            cache.keep(kept)
    return found
