"""The span head's parts, each against a plain reference: logits, windows, nesting, calibration and new sentences."""

import itertools
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from conftest import FILLER, VOCAB
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from addnorm.data.text.spans import Span, trimmed
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.data.text.windows import Windows
from addnorm.data.text.word_list import WordList
from addnorm.methods.entities.calibration import Calibration, HeldOut
from addnorm.methods.entities.examples import Example, marked_by_list, new_lists, new_sentences
from addnorm.methods.entities.spans import SpanFinder, span_logits
from addnorm.nn import Bert, BertConfig
from addnorm.nn.spans import BertSpanTagger, SpanHead, with_neighbours
from addnorm.tasks import Tag
from addnorm.tasks.base.span import by_row

TOKENIZER = Tokenizer.of({token: place for place, token in enumerate(VOCAB)}, lowercase=True).literal()
TAG = Tag(target="label", types=["LOC", "ORG"])
OUTPUTS = 5 + 64 + 6  # The tags, a query and a key, and three logits for each type.
SEEDS = st.integers(0, 10**6)


@given(SEEDS)
def test_span_logits_follow_their_formula_in_numpy_and_in_torch(seed):
    outputs = np.random.default_rng(seed).normal(size=(7, OUTPUTS))
    spans = [(first, last) for first in range(1, 6) for last in range(first, 6)]
    expected = [
        [
            outputs[a, 5:37] @ outputs[b, 37:69]
            + outputs[a, at]
            + outputs[b, at + 1]
            + outputs[a : b + 1, at + 2].mean()
            for at in (69, 72)
        ]
        for a, b in spans
    ]
    for convert in (np.array, torch.tensor):
        np.testing.assert_allclose(span_logits(convert(outputs), 2, *convert(spans).T), expected)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 2))
def test_a_packed_convolution_equals_torchs_on_each_sequence(lengths, dilation):
    torch.manual_seed(0)
    x, convolution = torch.randn(sum(lengths), 4), torch.nn.Conv1d(4, 5, 3, padding=dilation, dilation=dilation)
    near = with_neighbours(x, torch.cat([torch.arange(length) for length in lengths]), dilation)
    ours = near @ convolution.weight.mT.flatten(1).T + convolution.bias
    torch.testing.assert_close(ours, torch.cat([convolution(part.T).T for part in x.split(lengths)]))


def test_a_query_and_a_key_know_their_distance_but_not_their_place():
    torch.manual_seed(0)
    queries, keys, _ = SpanHead(8, 2, 0.1).eval()(torch.randn(8).expand(30, 8), torch.arange(30))
    products = (queries @ keys.T).detach().numpy()
    assert products[5, 8] == pytest.approx(products[20, 23], abs=1e-5) != pytest.approx(products[5, 12], abs=1e-5)


def test_several_heads_give_the_mean_of_their_span_logits():
    bert = Bert(BertConfig(vocab_size=9, layers=1, width=8, heads=2, inner_width=8))
    whole, single = (BertSpanTagger(bert, 5, members).eval().requires_grad_(False) for members in (3, 1))
    ids, firsts, lasts, each = torch.arange(6)[None], torch.tensor([1, 1, 3]), torch.tensor([1, 4, 4]), []
    for single.spans in (whole.spans, *whole.others):
        each.append(span_logits(single(ids)[0], 2, firsts, lasts))
    torch.testing.assert_close(span_logits(whole(ids)[0], 2, firsts, lasts), sum(each) / 3)


def candidates(text, outputs_of, max_length, words=None, longest=4, task=TAG):
    def forward(encoded, windows, tick):
        return np.vstack([outputs_of(encoded.ids(window)) for window in windows])

    encoded, finder = Windows.of(TOKENIZER, [text], None, max_length), SpanFinder(task, longest, WordList(words or {}))
    return next(finder.candidates(forward, encoded, np.arange(1), lambda _: None))


def good_to_bad(ids):
    """The outputs of a network for which an ORG runs from 好 to 差."""
    outputs = np.zeros((len(ids), OUTPUTS))
    outputs[:, 69:] = -20
    outputs[:, 74], outputs[ids == VOCAB.index("好"), 72], outputs[ids == VOCAB.index("差"), 73] = 0, 2, 3
    return outputs


@given(st.text("好差的的的的", max_size=120), st.integers(18, 40))
def test_every_span_is_scored_once_wherever_the_windows_fall(text, max_length):
    every = [[a, b, 1, 5] for b in range(len(text) + 1) for a in range(max(0, b - 4), b)]
    expected = sorted(one for one in every if text[one[0]] + text[one[1] - 1] == "好差")
    assert sorted(candidates(text, good_to_bad, max_length).tolist()) == expected


def test_a_listed_term_is_a_candidate_whatever_its_logit_but_never_part_of_a_word():
    found = candidates("今天ab abc", good_to_bad, 20, {"LOC": ["今天", "AB"]})
    assert found.tolist() == [[0, 2, 0, -60], [2, 4, 0, -60]]


def test_a_long_text_never_has_all_its_outputs_in_memory():
    text = (FILLER + "好的差") * 2000
    encoded, finder = Windows.of(TOKENIZER, [text], None, 64), SpanFinder(TAG, 4, WordList())
    tracemalloc.start()
    (found,) = finder.candidates(
        lambda one, windows, _: good_to_bad(np.concatenate([one.ids(at) for at in windows])),
        encoded,
        [0],
        lambda _: None,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 2000 and peak < 8 * OUTPUTS * len(text) / 2


SPANS = st.lists(
    st.builds(
        lambda start, length, kind, p: Span(start, start + length, "", kind, p),
        *(st.integers(0, 8), st.integers(1, 4), st.sampled_from(TAG.types), st.floats(0, 1)),
    ),
    max_size=12,
    unique_by=lambda span: span[:4],
)


@given(SPANS, st.booleans())
def test_predictions_overlap_only_as_training_did_and_drop_nothing_needlessly(spans, nests):
    def fit(a, b):
        holds = any(
            x.kind + y.kind == "ORGLOC" and set(range(*y[:2])) < set(range(*x[:2])) for x, y in ((a, b), (b, a))
        )
        return a.end <= b.start or b.end <= a.start or (nests and holds)

    task = replace(TAG, threshold=0.3, overlaps=[["ORG", "holds", "LOC"]] * nests)
    kept = task.decided(spans)
    assert all(fit(*pair) for pair in itertools.combinations(kept, 2)) and all(one.confidence >= 0.3 for one in kept)
    for dropped in (one for one in spans if one not in kept and one.confidence >= 0.3):
        assert any(one.confidence >= dropped.confidence and not fit(one, dropped) for one in kept)
    assert set(task.doubting().decided(spans)) == set(spans)


def test_calibration_is_a_logistic_regression_on_the_logit_and_the_list():
    rng, count = np.random.default_rng(0), 4000
    logits, is_listed = rng.normal(0, 3, count), rng.random(count) < 0.5
    is_right = rng.random(count) < 1 / (1 + np.exp(1 - 0.5 * logits - 2 * is_listed))
    texts = np.where(is_listed, "京", "天").tolist()
    truth = by_row([Span(0, 1, text, "LOC")] * int(right) for text, right in zip(texts, is_right, strict=True))
    rows = HeldOut(texts, [np.array([[0, 1, 0, logit]]) for logit in logits], truth)
    calibration, task = Calibration(WordList({"LOC": ["京"]})).fitted(TAG, rows)
    theirs = LogisticRegression(C=1e6).fit(np.c_[logits, is_listed], is_right).predict_proba([[1, 1], [1, 0], [-6, 1]])
    found = [
        calibration.spans(task.doubting(), text, np.array([[0, 1, 0, x]]))
        for text, x in zip("京天京", [1, 1, -6], strict=True)
    ]
    assert [spans[0].confidence for spans in found] == pytest.approx(theirs[:, 1], abs=0.01)
    assert not calibration.spans(task, "京", np.array([[0, 1, 0, -6]]))  # The context overrules the list.


EXAMPLES = [
    Example(text, [trimmed(text, *span) for span in spans], fold)
    for text, spans, fold in [
        ("去北京大学😡看", [(1, 5, "ORG"), (1, 3, "LOC")], 0),
        ("联想在杭州", [(0, 2, "ORG"), (3, 5, "LOC")], 0),
        ("从西安到拉萨" + "。很远" * 70, [(1, 3, "LOC"), (4, 6, "LOC")], 1),
    ]
]


@given(SEEDS)
def test_new_sentences_keep_their_marks_their_nesting_and_their_fold(seed):
    made = new_sentences(EXAMPLES, WordList({"LOC": ["三亚"], "PER": ["张三"]}), 200, seed)
    assert len({one.text for one in made}) == len(made) > 4 and sum(len(one.text) for one in made) <= 200
    for text, spans, fold, _ in made:
        known = {span[2:4] for one in EXAMPLES if one.fold == fold for span in one.spans}
        assert {(text[one.start : one.end], one.kind) for one in spans} <= known | {("三亚", "LOC"), ("张三", "PER")}
        assert text.count("北京大学") == sum(one.text == "北京" for one in spans) and "很远" not in text


def test_a_list_marks_no_part_of_a_chinese_word():
    assert [one[:3] for one in marked_by_list("其中，中、美两国", WordList({"LOC": ["中", "美"]})).spans][:1] == [
        (3, 4, "中")
    ]


@given(st.integers(0, 1000))
def test_new_lists_have_entities_of_one_type_and_fold_side_by_side(seed):
    names = {(0, "PER"): ["张三", "李四", "Ann", "Bob"], (1, "PER"): ["王五", "赵六"], (0, "LOC"): ["北京", "上海"]}
    examples = [
        Example(f"是{name}啊", [Span(1, 1 + len(name), name, kind)], fold)
        for (fold, kind), own in names.items()
        for name in own * 20
    ]
    lists = new_lists(examples * 3, seed)
    assert lists
    for text, spans, fold, _ in lists:
        assert len(spans) > 1 and all(text[one.start : one.end] == one.text for one in spans)
        assert {one.text for one in spans} <= set(names[fold, spans[0].kind])
        assert all(a.end == b.start and not (a.text + b.text).isascii() for a, b in pairwise(spans))
