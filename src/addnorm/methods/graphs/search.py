"""A translation model's beam search as a loop in the graph, which carries the key-value cache from step to step.

It finds what `nn.search.beam_search` finds. A sentence leaves the batch when it is finished.
"""

# A all sentences, B unfinished sentences, K beams, C candidates (2K), V target vocabulary
# S longest source, L most steps

from typing import NamedTuple

import numpy as np
from onnx import GraphProto

from addnorm.methods.graphs.builder import Graph, Value
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.methods.translation.subwords import END, START
from addnorm.methods.translation.vocabularies import LENGTH_SLACK

_NEVER = np.float32(-np.inf)


class _Beams(NamedTuple):
    """What the loop carries beside the cache."""

    best_scores_AK: Value  # Of the finished hypotheses, the best first.
    best_ids_AKL: Value
    sentences_B: Value
    scores_BK: Value
    tokens_BK: Value
    written_BKL: Value


def cache_names(kind: str, spec: Seq2SeqSpec) -> list[str]:
    """Return the traced graph's names for each decoder layer's keys and values."""
    return [f"{kind}_{part}_{layer}" for layer in range(spec.config.decoder_layers) for part in ("keys", "values")]


def _sources(graph: Graph, spec: Seq2SeqSpec, ids_AS: Value, mask_AS: Value) -> tuple[Value, Value, Value]:
    """Return the truncated sources with their end token, their mask, and the most tokens to write for each."""
    inputs, longest = spec.preprocessor, int(spec.preprocessor.max_length)
    lengths_A1 = graph.Min(graph.Pad(mask_AS, [0, 0, 0, 1]).sum(1) + 1, longest)
    places_S = graph.arange(width := graph.ReduceMax(lengths_A1, keepdims=0))
    ids_AS = graph.Where(places_S < lengths_A1 - 1, graph.Pad(ids_AS, [0, 0, 0, 1]).slice(1, 0, width), END)
    limits_A1 = graph.Ceil(lengths_A1.cast(float) * float(inputs.length_ratio)).cast(np.int64) + LENGTH_SLACK
    return ids_AS, (places_S < lengths_A1).cast(np.int64), graph.Min(limits_A1, longest)


def _picked(graph: Graph, x: Value, places_BK: Value) -> Value:
    """Return, for each sentence, what `x` holds at these places along its second axis."""
    return graph.GatherND(x, places_BK.new_axis(), batch_dims=1)


def _advance(
    graph: Graph, old: _Beams, log_p_BKV: Value, number: Value, limits_B1: Value, penalty: Value
) -> tuple[_Beams, Value, Value]:
    """Extend the beams by one token. Also return each new beam's parent, and which sentences are unfinished."""
    beams, vocabulary, length = log_p_BKV.size(1), log_p_BKV.size(2), number + 1
    scores_BC, places_BC = graph.top((log_p_BKV + old.scores_BK.new_axis()).reshape(0, -1), beams * 2)
    parents_BC, tokens_BC = places_BC / vocabulary, places_BC % vocabulary
    is_new_L = graph.arange(old.written_BKL.size(2)).equals(number)
    written_BCL = graph.Where(is_new_L, tokens_BC.new_axis(), _picked(graph, old.written_BKL, parents_BC))
    divisor = graph.Pow(length.cast(np.float32), penalty)

    stopped_BC = graph.Where(tokens_BC.equals(END) | limits_B1.equals(length), scores_BC / divisor, _NEVER)
    finished_BC = graph.Concat(old.best_scores_AK[old.sentences_B], stopped_BC.slice(1, 0, beams), axis=1)
    best_BK, ranks_BK = graph.top(finished_BC, beams)
    best_BKL = _picked(graph, graph.Concat(old.best_ids_AKL[old.sentences_B], written_BCL, axis=1), ranks_BK)

    scores_BK, live_BK = graph.top(graph.Where(tokens_BC.equals(END), _NEVER, scores_BC), beams)
    is_open_B1 = (limits_B1 > length) & (scores_BK.slice(1, 0, 1) / divisor > best_BK.slice(1, -1))
    is_open_B = is_open_B1.reshape(-1)
    live = old.sentences_B, scores_BK, _picked(graph, tokens_BC, live_BK), _picked(graph, written_BCL, live_BK)
    new = _Beams(
        graph.ScatterND(old.best_scores_AK, old.sentences_B.new_axis(), best_BK),
        graph.ScatterND(old.best_ids_AKL, old.sentences_B.new_axis(), best_BKL),
        *(one.where(is_open_B) for one in live),
    )
    return new, _picked(graph, parents_BC, live_BK), is_open_B


def add_search(graph: Graph, traced: GraphProto, spec: Seq2SeqSpec, beams: Value, penalty: Value) -> None:
    """Add the inputs, the search and the outputs. Hypotheses are padded with the start token, which none writes."""
    config, given = (
        spec.config,
        (graph.input(name, np.int64, ["rows", "tokens"]) for name in ("input_ids", "attention_mask")),
    )
    ids_AS, mask_AS, limits_A1 = _sources(graph, spec, *given)
    source_names, past_names = cache_names("source", spec), cache_names("past", spec)
    source = graph.call(traced, {"ids": ids_AS, "mask": mask_AS}, cache_names("encoded", spec))
    count, most, tokens_V = (
        ids_AS.size(0),
        graph.ReduceMax(limits_A1, keepdims=0),
        graph.arange(config.target_vocab_size),
    )

    def step(number: Value, *state: Value) -> list[Value]:
        old, past = _Beams(*state[: len(_Beams._fields)]), state[len(_Beams._fields) :]
        feeds = {name: one[old.sentences_B] for name, one in zip(source_names, source, strict=True)}
        feeds |= {"tokens": old.tokens_BK, "position": number.new_axis(), "source_mask": mask_AS[old.sentences_B]}
        feeds |= zip(past_names, past, strict=True)
        logits_BKV, *present = graph.call(traced, feeds, ["logits", *cache_names("present", spec)])
        is_barred_V = tokens_V.equals(START) | (tokens_V.equals(END) & number.equals(0))  # No output is empty.
        log_p_BKV = graph.LogSoftmax(logits_BKV) + graph.Where(is_barred_V, _NEVER, np.float32(0))
        new, parents_BK, is_open_B = _advance(graph, old, log_p_BKV, number, limits_A1[old.sentences_B], penalty)
        rows = (graph.arange(parents_BK.size(0)).new_axis() * beams + parents_BK).where(is_open_B).reshape(-1)
        return [graph.has_any(is_open_B), *new, *(one[rows] for one in present)]

    first_K = graph.Where(graph.arange(beams).equals(0), np.float32(0), _NEVER)  # The beams start out identical.
    nothing_AKL = graph.full(START, count, beams, most)
    live = graph.arange(count), graph.full(first_K, count, beams), graph.full(START, count, beams), nothing_AKL
    empty = graph.full(np.float32(0), count * beams, config.heads, 0, config.width // config.heads)
    start = _Beams(graph.full(_NEVER, count, beams), nothing_AKL, *live)
    scores_AK, ids_AKL, *_ = graph.loop(most, [*start, *[empty] * len(past_names)], step)
    ids_AKL = graph.Where((mask_AS.sum(1) > 1).new_axis(), ids_AKL, START)  # An empty source has only its end token.
    graph.output("output_ids", ids_AKL, np.int64, ["rows", "beams", "output_tokens"])
    graph.output("scores", scores_AK, np.float32, ["rows", "beams"])
