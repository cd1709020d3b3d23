"""Padded (batch, length, width) tensors and padded ids: against torch.nn, transformers and the packed path."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from test_seq2seq import END, GIVEN, SOURCES, START, embedded, network, torch_twin
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import addnorm
from addnorm import AddnormError
from addnorm.nn import (
    BertClassifier,
    BertConfig,
    BertPretrainer,
    BertTagger,
    Layout,
    MultiHeadAttention,
    Packed,
    attention_weights,
    causal_mask,
    generate,
    generate_steps,
    shift_right,
)
from addnorm.nn.backbones import build_backbone

lengths = st.lists(st.integers(1, 7), min_size=1, max_size=4)
pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:The PyTorch API of nested")


def real(sizes):
    return torch.arange(max(sizes)) < torch.tensor(sizes)[:, None]


def padded(rows):
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True), real([len(row) for row in rows])


def twins(bias=True):
    torch.manual_seed(0)
    ours = MultiHeadAttention(12, 3, bias=bias).double()
    theirs = nn.MultiheadAttention(12, 3, bias=bias, batch_first=True)
    theirs.in_proj_weight, theirs.in_proj_bias, theirs.out_proj = ours.qkv.weight, ours.qkv.bias, ours.out
    return ours, theirs


@given(lengths, st.integers(1, 7), st.sampled_from([None, 2, 3, 4]), st.booleans(), st.booleans())
def test_attention_its_weights_and_its_gradients_equal_torchs(sizes, queries, axes, shares_values, bias):
    (ours, theirs), count, keys = twins(bias), len(sizes), max(sizes)
    q, k, v = (torch.randn(count, n, 12, dtype=torch.float64, requires_grad=True) for n in (queries, keys, keys))
    v, mask, full = k if shares_values else v, None, torch.ones(count, 3, queries, keys, dtype=torch.bool)
    if axes:
        mask = torch.rand({2: (), 3: (count,), 4: (count, 3)}[axes] + (queries, keys)) < 0.6
        mask[..., 0] = True
        full &= mask[:, None] if axes == 3 else mask
    found = ours(q, k, v, mask, padding_mask=real(sizes), return_weights=True)
    expected = theirs(q, k, v, ~real(sizes), attn_mask=~full.flatten(0, 1), average_attn_weights=False)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), (q, k, v)) for y, _ in (found, expected)))


@given(lengths, st.booleans())
def test_padded_and_packed_self_attention_agree(sizes, causal):
    ours, x = twins()[0], torch.randn(len(sizes), max(sizes), 12, dtype=torch.float64)
    found = ours(x, x, x, causal_mask(max(sizes)) if causal else None, padding_mask=real(sizes).long())
    assert found.shape == x.shape
    torch.testing.assert_close(found[real(sizes)], ours(x[real(sizes)], Layout.of(sizes, causal=causal)))


def test_attention_weights_of_plain_matrices_are_those_of_torchs_function():
    q, k, v = torch.randn(3, 5, 4)
    expected = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    torch.testing.assert_close(attention_weights(q, k, causal_mask(5)) @ v, expected)


def test_a_query_that_may_see_nothing_gets_no_nan_even_with_dropout():
    attention, x = MultiHeadAttention(12, 3, 0.5), torch.randn(1, 3, 12, requires_grad=True)
    left_padded = torch.tensor([[0, 1, 1]])
    y, weights = attention(x, mask=causal_mask(3), padding_mask=left_padded, return_weights=True)
    y.sum().backward()
    assert x.grad.isfinite().all()
    torch.testing.assert_close(weights.sum(dim=-1), left_padded.float().expand(1, 3, 3))


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_stacks_equal_torchs_and_the_packed_path(pre_norm):
    twin, sources, targets = torch_twin(ours := network(pre_norm=pre_norm)), [5, 2, 4], [3, 6, 1]
    x, y = (torch.randn(3, max(sizes), 24, dtype=torch.float64) for sizes in (sources, targets))
    seen, written = real(sources), real(targets)
    memory, weights = ours.encoder(x, seen, return_weights=True)
    torch.testing.assert_close(ours.encoder_norm(memory)[seen], twin.encoder(x, src_key_padding_mask=~seen)[seen])
    torch.testing.assert_close(memory[seen], ours.encoder(x[seen], sources))
    assert [one.shape for one in weights] == [(3, 4, 5, 5)] * 2
    torch.testing.assert_close(
        ours.encoder_norm(ours.encoder(x, mask=causal_mask(5))), twin.encoder(x, torch.ones(5, 5).triu(1).bool())
    )

    states, weights = ours.decoder(y, memory, written, seen, return_weights=True)
    expected = twin.decoder(y, memory, torch.ones(6, 6).triu(1).bool(), None, ~written, ~seen)
    torch.testing.assert_close(ours.decoder_norm(states), expected)
    torch.testing.assert_close(states[written], ours.decoder(y[written], memory[seen], targets, sources))
    assert [(own.shape, cross.shape) for own, cross in weights] == [((3, 4, 6, 6), (3, 4, 6, 5))] * 3


def test_seq2seq_on_padded_ids_equals_torchs_transformer():
    twin = torch_twin(ours := network())
    (source, seen), (shown, written) = padded(SOURCES), padded(GIVEN)
    tables = (ours.source_tokens.weight, source), (ours.target_tokens.weight, shown)
    x, y = (torch.cat([embedded(table, row.tolist()) for row in ids]) for table, ids in tables)
    future = torch.ones(7, 7).triu(1).bool()
    states = twin(x, y, tgt_mask=future, src_key_padding_mask=~seen, memory_key_padding_mask=~seen)
    expected = states @ ours.target_tokens.weight.T + ours.output_bias
    torch.testing.assert_close(ours(source, shown, seen, written), expected * written[..., None], atol=1e-5, rtol=0)
    logits, (encoders, decoders) = ours(source, shown, seen, written, return_weights=True)
    torch.testing.assert_close(logits, ours(source, shown, seen, written))
    assert (encoders[1].shape, decoders[2][1].shape) == ((4, 4, 10, 10), (4, 4, 7, 10))
    torch.testing.assert_close(ours(source, shown, seen)[written], expected[written], atol=1e-5, rtol=0)


@given(st.integers(0, 30))
def test_generation_equals_running_the_whole_prefix_again_for_each_token(seed):
    ours, (source, seen) = network(seed=seed), padded(SOURCES)
    steps = list(generate_steps(ours, source, seen, start_id=START, end_id=END, max_length=5))
    written = generate(ours, source, seen, start_id=START, end_id=END, max_length=5)
    probabilities = ours(source, shift_right(written, START), seen).softmax(dim=-1)
    torch.testing.assert_close(torch.stack([one for _, one in steps], dim=1), probabilities)
    has_ended = (shift_right(written, START) == END).cumsum(dim=1) > 0
    assert torch.equal(written, probabilities.argmax(dim=-1).masked_fill(has_ended, END))
    assert len(steps) == 5 or (written[:, -1] == END).all()


def test_shift_right():
    assert shift_right(torch.tensor([[5, 6, 1], [7, 1, 1]]), 0).tolist() == [[0, 5, 6], [0, 7, 1]]


def test_bert_on_a_tokenizers_tensors_equals_transformers(tiny_bert):
    bert, tokenizer = addnorm.load_bert(tiny_bert)
    texts, pairs = ["今天的饭很好", "慢"], ["快", "我们吃面"]
    ours, theirs = tokenizer(texts, pairs), transformers.AutoTokenizer.from_pretrained(tiny_bert)
    inputs = theirs(texts, pairs, padding=True, return_tensors="pt")
    tensors = ours.ids, ours.padding_mask, ours.segments
    names = "input_ids", "attention_mask", "token_type_ids"
    assert [one.long().tolist() for one in tensors] == [inputs[name].tolist() for name in names]
    assert ours.tokens[0] == inputs.tokens(0)
    reference = transformers.BertModel.from_pretrained(tiny_bert, attn_implementation="eager")
    expected, real_rows = reference(**inputs, output_attentions=True), ours.padding_mask[:, None, :, None]
    states, weights = bert(ours, return_weights=True)
    torch.testing.assert_close(states, bert(ours.to("cpu")))
    torch.testing.assert_close(torch.stack(weights) * real_rows, torch.stack(expected.attentions) * real_rows)
    torch.testing.assert_close(bert(*tensors), expected.last_hidden_state * ours.padding_mask[..., None])
    torch.testing.assert_close(bert.pooled(*tensors), expected.pooler_output)


@given(lengths, st.sampled_from(["bert", "modernbert"]))
def test_every_head_gives_padded_ids_what_it_gives_packed_ones(sizes, family):
    shape = {"width": 12, "layers": 2, "heads": 3, "inner_width": 20, "vocab_size": 9, "family": family}
    bert, rows = build_backbone(BertConfig(**shape)), [torch.randint(9, (size,)).tolist() for size in sizes]
    (ids, seen), batch = padded(rows), Packed.of(rows)
    classifier, tagger, pretrainer = nn.ModuleList(
        [BertClassifier(bert, 2), BertTagger(bert, 5), BertPretrainer(bert)]
    ).eval()
    torch.testing.assert_close(classifier(ids, seen), classifier(batch))
    torch.testing.assert_close(classifier(ids[:1, : sizes[0]]), classifier(batch)[:1])
    torch.testing.assert_close(tagger(ids, seen)[seen], tagger(batch))
    torch.testing.assert_close(bert(ids, seen, return_weights=True)[0][seen], bert(batch))
    logits = pretrainer(ids, padding_mask=seen)
    torch.testing.assert_close(logits | {"mlm": logits["mlm"][seen]}, pretrainer(batch, range(sum(sizes))))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda layer, x: layer(x[0]), r"give x\[None\]"),
        (lambda layer, x: layer(x, padding_mask=~real([3, 2])), "opposite of key_padding_mask"),
        (lambda layer, x: layer(x, padding_mask=real([3])), r"needs \(2, 3\)"),
        (lambda layer, x: layer(x, mask=real([3, 2])), "as padding_mask"),
        (lambda layer, x: layer(x, mask=nn.Transformer.generate_square_subsequent_mask(3)), "mask == 0"),
        (lambda layer, x: layer(x, mask=torch.zeros(3, 3)), "opposite of torch.nn"),
        (lambda layer, x: layer(x, mask=~causal_mask(3)), "opposite of torch.nn"),
        (lambda _, x: attention_weights(x, x, nn.Transformer.generate_square_subsequent_mask(3)), "mask == 0"),
        (lambda layer, x: layer(x[0], Layout.of([3]), return_weights=True), "no attention weights"),
        (lambda layer, x: layer(x[0], Layout.of([3]), x[1]), "query, key, value, layout"),
        (lambda _, x: network().encoder(torch.zeros(3, 24), torch.ones(3).long()), r"give x\[None\]"),
        (lambda _, x: addnorm.learn_tokenizer(["我爱"])([("我", "爱")]), "For pairs"),
        (lambda _, x: network()(torch.tensor([1, 2]), torch.tensor([[1]])), r"ids\[None\]"),
        (lambda _, x: network()(torch.tensor([[1], [2]]), torch.tensor([[1]])), "2 and 1 sequences"),
        (lambda _, x: network(max_positions=2).encode(torch.tensor([[1, 2, 3]])), "3 tokens"),
    ],
)
def test_a_mistake_with_shapes_or_masks_is_named(call, words):
    with pytest.raises(AddnormError, match=words):
        call(MultiHeadAttention(12, 3), torch.randn(2, 3, 12))
