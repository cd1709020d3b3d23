"""Teacher forcing and greedy generation, on padded ids."""

# B sequences, S source tokens, T target tokens, V target vocabulary

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from addnorm.core.config import require_count
from addnorm.nn.cache import Cache
from addnorm.nn.packed import Tokens, packed
from addnorm.nn.seq2seq import Seq2Seq


def shift_right(targets_BT: Tensor, start_id: int) -> Tensor:
    """Return the decoder's input in training: the start token, and then each target without its last position."""
    return torch.cat([torch.full_like(targets_BT[..., :1], start_id), targets_BT[..., :-1]], dim=-1)


@torch.no_grad()
def generate_steps(
    network: Seq2Seq,
    source: Tokens,
    padding_mask: Tensor | None = None,
    *,
    start_id: int,
    end_id: int,
    max_length: int = 50,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Write the likeliest token at each step. Yield the (B, T) ids so far, and that step's (B, V) probabilities.

    A sequence that has ended repeats `end_id`, until all have ended. Call `network.eval()` first to turn dropout off.
    """
    require_count("max_length", max_length)
    batch, steps = packed(source, padding_mask), min(max_length, network.config.max_positions)
    cache = Cache(network, batch, 1, steps)
    written_BT = batch.ids.new_full((len(batch.lengths), 1), start_id)
    has_ended_B1 = torch.zeros_like(written_BT, dtype=torch.bool)
    for _ in range(steps):
        probabilities_BV = cache.read(written_BT[:, -1:])[:, 0].softmax(dim=-1)
        next_B1 = probabilities_BV.argmax(dim=-1, keepdim=True).masked_fill(has_ended_B1, end_id)
        written_BT, has_ended_B1 = torch.cat([written_BT, next_B1], dim=1), next_B1 == end_id
        yield written_BT[:, 1:], probabilities_BV
        if has_ended_B1.all():
            return


def generate(
    network: Seq2Seq,
    source: Tokens,
    padding_mask: Tensor | None = None,
    *,
    start_id: int,
    end_id: int,
    max_length: int = 50,
) -> Tensor:
    """Return (B, T): the ids that `generate_steps` ends with."""
    steps = generate_steps(network, source, padding_mask, start_id=start_id, end_id=end_id, max_length=max_length)
    return deque(steps, maxlen=1)[0][0]
