"""The encoder-decoder and its search, against torch.nn.Transformer and against search by brute force."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from addnorm.nn import Packed, Seq2Seq, Seq2SeqConfig
from addnorm.nn.cache import Cache
from addnorm.nn.search import beam_search

START, END = 0, 1
SOURCES = [[3, 5, 2, 8, 1], [4, 1], [7, 7, 6, 5, 4, 3, 2, 9, 10, 1], [2, 3, 9, 1]]
GIVEN = [[0, 4, 2], [0, 3, 3, 6, 2, 5, 4], [0], [0, 6, 5, 4]]


def network(vocabulary=7, seed=0, **changes):
    """Its sizes all differ, which exposes swapped axes; its norms and biases are not the usual constants."""
    shape = {"source_vocab_size": 11, "width": 24, "heads": 4, "inner_width": 40, "layers": 2, "decoder_layers": 3}
    torch.manual_seed(seed)
    built = Seq2Seq(Seq2SeqConfig(target_vocab_size=vocabulary, **{**shape, **changes})).double().eval()
    for parameter in built.requires_grad_(False).parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    return built


def torch_twin(ours):
    config = ours.config
    sizes = (config.width, config.heads, config.layers, config.decoder_layers, config.inner_width)
    twin = nn.Transformer(*sizes, activation=config.activation, norm_first=config.pre_norm, batch_first=True)
    twin.double().eval()

    def copy(theirs, mine):
        if isinstance(theirs, nn.MultiheadAttention):
            theirs.in_proj_weight, theirs.in_proj_bias = mine.qkv.weight, mine.qkv.bias
            theirs, mine = theirs.out_proj, mine.out
        theirs.load_state_dict(mine.state_dict())

    for side in ("encoder", "decoder"):
        copy(getattr(twin, side).norm, getattr(ours, f"{side}_norm"))
        for theirs, mine in zip(getattr(twin, side).layers, getattr(ours, side).layers, strict=True):
            copy(theirs.self_attn, mine.attention)
            copy(theirs.linear1, mine.feed_forward.up)
            copy(theirs.linear2, mine.feed_forward.down)
            sums = [mine.after_attention, mine.after_feed_forward]
            if side == "decoder":
                copy(theirs.multihead_attn, mine.cross_attention)
                sums.insert(1, mine.after_cross_attention)
            for place, add_norm in enumerate(sums, 1):
                copy(getattr(theirs, f"norm{place}"), add_norm.norm)
    return twin


def embedded(table, ids):
    width = table.shape[1]
    angles = [[place / 10000 ** (2 * (i // 2) / width) for i in range(width)] for place in range(len(ids))]
    waves = [[math.cos(a) if i % 2 else math.sin(a) for i, a in enumerate(row)] for row in angles]
    return (table[ids] * math.sqrt(width) + torch.tensor(waves))[None]


def log_probability(model, source, output):
    """With no cache: the whole output in one teacher-forced pass."""
    log_p = model(Packed.of([source]), Packed.of([[START, *output[:-1]]])).log_softmax(dim=-1)
    return log_p[range(len(output)), list(output)].sum().item()


def search(model, sources, limits, beams, penalty=1.0):
    return beam_search(model, Packed.of(sources), limits, start=START, end=END, beams=beams, length_penalty=penalty)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    "changes",
    [{}, {"pre_norm": True}, {"activation": "gelu", "source_vocab_size": None}],
    ids=["post", "pre", "shared"],
)
def test_a_packed_batch_agrees_with_torchs_transformer_on_each_pair(changes):
    ours = network(vocabulary=11, **changes)
    twin, targets = torch_twin(ours), ours.target_tokens.weight
    sources = targets if "source_vocab_size" in changes else ours.source_tokens.weight
    batch = Packed.of(GIVEN, multiple=8)
    logits = batch.split(ours(Packed.of(SOURCES, multiple=8), batch))
    for source, given_ids, found in zip(SOURCES, GIVEN, logits, strict=True):
        causal = twin.generate_square_subsequent_mask(len(given_ids), dtype=torch.float64)
        states = twin(embedded(sources, source), embedded(targets, given_ids), tgt_mask=causal)[0]
        torch.testing.assert_close(found, states @ targets.T + ours.output_bias, atol=1e-6, rtol=0)


def test_the_default_shape_is_the_original_base_model():
    with torch.device("meta"):
        ours, theirs = (
            Seq2Seq(Seq2SeqConfig(source_vocab_size=None, target_vocab_size=100)),
            nn.Transformer(batch_first=True),
        )
    ours_count, their_count = (sum(p.numel() for p in module.parameters()) for module in (ours, theirs))
    assert ours_count == their_count + 100 * 512 + 100  # One table serves both inputs and the output.


@pytest.mark.parametrize("attention_dropout", [0.0, 0.3])
@pytest.mark.parametrize("place", [1, 3, 6])
def test_a_later_target_token_never_changes_earlier_logits(place, attention_dropout):
    model, changed = network(attention_dropout=attention_dropout).train(), [list(ids) for ids in GIVEN]
    changed[1][place] = 1

    def logits(given_ids):
        torch.manual_seed(0)
        return model(Packed.of(SOURCES), Packed.of(given_ids))

    moved = (logits(GIVEN) != logits(changed)).any(dim=1).nonzero()[:, 0].tolist()
    assert moved == list(range(3 + place, 3 + 7))


@pytest.mark.parametrize("changes", [{}, {"pre_norm": True, "positions": "learned"}])
def test_cached_steps_equal_a_full_pass_as_beams_fork_and_sentences_leave(changes):
    model, rng = network(**changes), np.random.default_rng(0)
    cache, alive = Cache(model, Packed.of(SOURCES), beams=3, steps=6), list(range(4))
    prefixes, storage = np.zeros((4, 3, 1), dtype=np.int64), cache.earlier.data_ptr()
    for kept in ([0, 1, 2, 3], [0, 3, 2], [0, 1, 2], [2, 1], [0], [0]):
        logits = cache.read(torch.from_numpy(prefixes[..., -1]))
        for (row, sentence), beam in itertools.product(enumerate(alive), range(3)):
            expected = model(Packed.of([SOURCES[sentence]]), Packed.of([prefixes[row, beam]]))[-1]
            torch.testing.assert_close(logits[row, beam], expected)
        parents, tokens = rng.integers(3, size=(len(alive), 3)), rng.integers(7, size=(len(alive), 3))
        cache.fork(torch.from_numpy(parents))
        cache.keep(torch.tensor(kept))
        prefixes = np.dstack([np.take_along_axis(prefixes, parents[..., None], axis=1), tokens])[kept]
        alive = [alive[row] for row in kept]
    assert cache.earlier.data_ptr() == storage


@pytest.mark.parametrize("seed", range(4))
def test_one_beam_is_greedy_decoding_with_no_cache(seed):
    model = network(seed=seed)
    model.output_bias[END] += seed / 2
    for source, (best,) in zip(SOURCES, search(model, SOURCES, [9] * 4, beams=1), strict=True):
        output = []
        while len(output) < 9 and END not in output:
            logits, first = model(Packed.of([source]), Packed.of([[START, *output]]))[-1], 1 if output else 2
            output.append(first + logits[first:].argmax().item())
        assert best.ids == output
        assert best.score == pytest.approx(log_probability(model, source, output) / len(output))


@pytest.mark.parametrize("penalty", [0.0, 0.6, 1.0])
def test_a_wide_beam_finds_what_trying_every_output_finds(penalty):
    model, words = network(vocabulary=5), [2, 3, 4]
    outputs = [[*ids, END] for length in (1, 2) for ids in itertools.product(words, repeat=length)]
    outputs += [list(ids) for ids in itertools.product(words, repeat=3)]
    for source, found in zip(SOURCES, search(model, SOURCES, [3] * 4, len(outputs), penalty), strict=True):
        scored = sorted(
            ((log_probability(model, source, ids) / len(ids) ** penalty, ids) for ids in outputs), reverse=True
        )
        assert [(one.score, one.ids) for one in found] == [(pytest.approx(score), ids) for score, ids in scored]


@given(
    sentences=st.lists(
        st.tuples(st.lists(st.integers(1, 10), min_size=1, max_size=9), st.integers(2, 9)), min_size=2, max_size=6
    ),
    beams=st.integers(1, 4),
)
def test_a_sentence_gets_the_same_beams_alone_as_in_a_batch(sentences, beams):
    model = network(layers=1, decoder_layers=1)
    model.output_bias[END] += 1
    for (source, limit), found in zip(sentences, search(model, *zip(*sentences, strict=True), beams), strict=True):
        (alone,) = search(model, [source], [limit], beams)
        assert [(one.ids, pytest.approx(one.score)) for one in alone] == [(one.ids, one.score) for one in found]
        assert len(found) == beams
        assert all(END not in one.ids[:-1] and (one.ids[-1] == END or len(one.ids) == limit) for one in found)


def test_with_no_end_token_each_search_stops_at_its_limit_with_all_its_beams():
    model, limits = network(), [3, 8, 5, 2]
    model.output_bias[END] = -1e4
    assert [[len(one.ids) for one in found] for found in search(model, SOURCES, limits, 4)] == [[n] * 4 for n in limits]


def test_finished_sentences_leave_the_batch():
    model, sizes = network(), []
    model.output_bias[END] = -1e4
    model.decoder_norm.register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
    search(model, SOURCES, [1, 4, 2, 2], 2)
    assert sizes == [4, 3, 1, 1]


def test_a_sure_long_output_outlives_the_short_ones_that_end_beside_it(monkeypatch):
    """Under label smoothing, ending early is often the runner-up at every step."""

    def read(cache, tokens):
        cache.step += 1
        chances = [0, 0.95, 0.03, 0.02] if cache.step == 12 else [0, 0.06, 0.9, 0.04]
        return F.pad(torch.tensor(chances), (0, 3)).log().expand(*tokens.shape, 7)

    monkeypatch.setattr(Cache, "read", read)
    assert search(network(), SOURCES[:1], [20], 3)[0][0].ids == [2] * 11 + [END]
