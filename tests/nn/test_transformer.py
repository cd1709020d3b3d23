import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from addnorm import AddnormError
from addnorm.nn import Bert, BertClassifier, BertConfig, Encoder, EncoderConfig, Layout, Packed, SinusoidalPositions
from addnorm.nn.attention import attend_padded
from addnorm.nn.linear import Linear
from addnorm.nn.transformer import Queries

SHAPE = {"width": 12, "layers": 2, "heads": 3, "inner_width": 20}
lengths = st.lists(st.integers(1, 30), min_size=1, max_size=8)


def textbook_attention(q, k, v, heads):
    parts = zip(q.chunk(heads, 1), k.chunk(heads, 1), v.chunk(heads, 1), strict=True)
    return torch.cat([(q @ k.T / math.sqrt(q.shape[1])).softmax(1) @ v for q, k, v in parts], dim=1)


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 30)), min_size=1, max_size=8), st.sampled_from([0.0, 1e-12])
)
def test_attention_and_its_gradients_equal_one_sequence_at_a_time(sizes, p):
    """A dropout rate too small to drop anything selects the hand-written kernel."""
    torch.manual_seed(0)
    queries, keys = (list(side) for side in zip(*sizes, strict=True))
    q, k, v = (torch.randn(sum(n), 12, dtype=torch.float64, requires_grad=True) for n in (queries, keys, keys))
    ours = Layout.of(keys, queries).attend(q, k, v, 3, partial(attend_padded, p=p))
    rows = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
    expected = torch.cat([textbook_attention(*row, 3) for row in rows])
    torch.testing.assert_close(ours, expected)
    direction = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(y, (q, k, v), direction) for y in (ours, expected)))


def test_attention_dropout_keeps_the_mean():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 5, 12)
    repeated = (x.repeat(4000, 1) for x in (q, k, v))
    draws = Layout.of([5] * 4000).attend(*repeated, 3, partial(attend_padded, p=0.3)).view(4000, 5, 12)
    assert draws.std(0).min() > 0.02
    torch.testing.assert_close(draws.mean(0), textbook_attention(q, k, v, 3), atol=0.06, rtol=0)


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_encoder_equals_torchs(activation):
    torch.manual_seed(0)
    ours = Encoder(EncoderConfig(**SHAPE, activation=activation, eps=1e-5)).eval()
    theirs = nn.Sequential(*(nn.TransformerEncoderLayer(12, 3, 20, activation=activation) for _ in range(2))).eval()
    for mine, other in zip(ours.layers, theirs, strict=True):
        for parameter in other.parameters():
            nn.init.normal_(parameter, std=0.4)
        mine.attention.qkv.weight, mine.attention.qkv.bias = (
            other.self_attn.in_proj_weight,
            other.self_attn.in_proj_bias,
        )
        mine.attention.out, mine.feed_forward.up = other.self_attn.out_proj, other.linear1
        mine.feed_forward.down = other.linear2
        mine.after_attention.norm, mine.after_feed_forward.norm = other.norm1, other.norm2
    x, sizes = torch.randn(20, 12), [7, 1, 12]
    expected = [theirs(part) for part in x.split(sizes)]
    torch.testing.assert_close(ours(x, sizes), torch.cat(expected))
    layout = Layout.of(sizes)
    torch.testing.assert_close(
        ours.run(x, layout, Queries(*layout.firsts())), torch.stack([part[0] for part in expected])
    )


@pytest.mark.parametrize("width", [6, 7])
def test_sinusoids_follow_the_formula(width):
    expected = [
        [(math.cos if i % 2 else math.sin)(position / 10000 ** (2 * (i // 2) / width)) for i in range(width)]
        for position in (0, 3, 49)
    ]
    torch.testing.assert_close(SinusoidalPositions(50, width)(torch.tensor([0, 3, 49])), torch.tensor(expected))


@given(lengths, st.sampled_from(["learned", "sinusoidal"]), st.sampled_from([1, 64]))
def test_a_text_gets_the_same_logits_alone_and_in_any_batch(sizes, positions, multiple):
    torch.manual_seed(0)
    network = BertClassifier(Bert(BertConfig(**SHAPE, vocab_size=50, positions=positions)), 3).double().eval()
    rows = [torch.randint(50, (size,)).tolist() for size in sizes]
    batch = Packed.of(rows, multiple=multiple)
    assert len(batch.ids) % multiple == 0
    torch.testing.assert_close(
        network(batch), torch.cat([network(Packed.of([row])) for row in rows]), atol=1e-12, rtol=0
    )
    assert [len(part) for part in batch.split(network.bert(batch))] == sizes


def test_impossible_shapes_are_named():
    with pytest.raises(AddnormError, match="heads=5"):
        Bert(BertConfig(vocab_size=9, width=12, heads=5))
    with pytest.raises(AddnormError, match="5 tokens, but this BERT has 4"):
        Bert(BertConfig(**SHAPE, vocab_size=9, max_positions=4))(Packed.of([[1] * 5]))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("rows", [63, 64, 150])
def test_a_linear_layer_through_onednn_equals_torchs_with_its_gradients(monkeypatch, rows):
    monkeypatch.setattr("addnorm.nn.linear.prefers_onednn", lambda: True)
    torch.manual_seed(0)
    layer, x, results = Linear(300, 400), torch.randn(rows, 300, requires_grad=True), []
    for y in (layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias)):
        results.append([y, *torch.autograd.grad(y.square().sum(), [x, layer.weight, layer.bias])])
    assert isinstance(results[0][0].grad_fn, type(results[1][0].grad_fn)) == (rows < 64)
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
