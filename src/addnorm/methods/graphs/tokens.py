"""From the token ids that `tokenizer.json` gives to those that a network reads: truncation, and any prompt."""

# B rows, L longest length, N texts in a row

from collections.abc import Sequence

import numpy as np

from addnorm.methods.graphs.builder import Graph, Value
from addnorm.methods.neural.tokens import TextPreprocessor


def _rooms(graph: Graph, lengths_BN: Value, room_B1: Value, texts: int) -> Value:
    """Return how many tokens each text keeps. What a short text does not use of its share goes to the others."""
    ascending_BN, order_BN = graph.top(lengths_BN, texts, largest=False)
    kept = []
    for done in range(texts):
        kept.append(graph.Min(ascending_BN.slice(1, done, done + 1), room_B1 / (texts - done)))
        room_B1 = room_B1 - kept[-1]
    return graph.ScatterElements(lengths_BN, order_BN, graph.Concat(*kept, axis=1), axis=1)


def _kept_tokens(graph: Graph, inputs: TextPreprocessor, texts: int, ids_BL: Value, mask_BL: Value) -> Value:
    """Return a mask of the tokens that `Tokenizer.encode` keeps."""
    between, places_L, is_real_BL = len(inputs.tokenizer.template.between), graph.arange(ids_BL.size(1)), mask_BL > 0
    is_sep_BL = ids_BL.equals(inputs.tokenizer.sep_id) & is_real_BL
    seps_BL = graph.CumSum(is_sep_BL.cast(np.int64), 1)
    is_end_BL = places_L.equals(0) | places_L.equals(mask_BL.sum(1) - 1)
    is_special_BL = is_end_BL | (is_sep_BL & (seps_BL <= (texts - 1) * between))
    sides_BL = graph.Min(seps_BL / max(1, between), texts - 1)
    is_text_BL1 = (is_real_BL & ~is_special_BL).new_axis()
    marks_BLN = (sides_BL.new_axis().equals(np.arange(texts)) & is_text_BL1).cast(np.int64)
    lengths_BN = graph.ReduceSum(marks_BLN, [1], keepdims=0)
    rooms_BN = _rooms(graph, lengths_BN, graph.Sub(inputs.max_length, is_special_BL.cast(np.int64).sum(1)), texts)
    length_BL, room_BL = (graph.GatherElements(one, sides_BL, axis=1) for one in (lengths_BN, rooms_BN))
    place_BL = graph.ReduceSum(graph.CumSum(marks_BLN, 1, exclusive=1) * marks_BLN, [2], keepdims=0)
    tail_BL = room_BL / 2 if inputs.truncate == "head_tail" else 0
    return is_real_BL & (is_special_BL | (place_BL < room_BL - tail_BL) | (place_BL >= length_BL - tail_BL))


def network_tokens(graph: Graph, inputs: TextPreprocessor, texts: int, given: Sequence[Value]) -> list[Value]:
    """Return the ids, the mask and the segments for the network, from those of rows of at most `texts` texts."""
    ids_BL, mask_BL, segments_BL = given
    kept_BL = _kept_tokens(graph, inputs, texts, ids_BL, mask_BL).cast(np.int64)
    mask_BL, places_BL = graph.top(kept_BL, graph.ReduceMax(kept_BL.sum(1), keepdims=0))
    ids_BL, segments_BL = (graph.GatherElements(one, places_BL, axis=1) * mask_BL for one in (ids_BL, segments_BL))
    if not (count := len(inputs.prompt)):
        return [ids_BL, mask_BL, segments_BL]
    fillers = zip((ids_BL, mask_BL, segments_BL), (inputs.prompt, 1, 0), strict=True)
    return [
        graph.Concat(x_BL.slice(1, 0, 1), graph.full(filler, x_BL.size(0), count), x_BL.slice(1, 1), axis=1)
        for x_BL, filler in fillers
    ]
