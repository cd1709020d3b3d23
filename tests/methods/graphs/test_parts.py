"""Each part of a bundle's whole graph, against an independent reference or the code that it repeats."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import tokenizers
from conftest import VOCAB
from graph_caller import padded
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_expit
from sklearn.feature_extraction.text import TfidfVectorizer

from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.data.tabular.features import Features
from addnorm.data.tabular.knots import ExactValues
from addnorm.data.text.ngram_features import NgramFeatures
from addnorm.data.text.ngrams import Tfidf
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.graphs import quantise
from addnorm.methods.graphs.builder import Graph
from addnorm.methods.graphs.decisions import DECISIONS
from addnorm.methods.graphs.ngrams import ngram_outputs
from addnorm.methods.graphs.tables import table_feeds
from addnorm.methods.graphs.tokens import network_tokens
from addnorm.methods.graphs.whole import input_names
from addnorm.methods.linear.fitting import LinearModel
from addnorm.methods.linear.ngrams import NgramModel
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.tasks.classify import Classify

ALPHABET = "abAB 好差\t\u3000İΣΟ😀"
TEXTS = st.text(ALPHABET, max_size=12)
CORPUS = ["".join(np.random.default_rng(seed).choice(list(ALPHABET), 12)) for seed in range(300)]


def session_of(graph, **outputs):
    for name, (value, dtype) in outputs.items():
        graph.output(name, value, dtype, None)
    return onnxruntime.InferenceSession(graph.model().SerializeToString())


@pytest.fixture(scope="module", params=[(False, 1, False), (True, 2, False), (False, 2, True)])
def ngrams(request):
    by_word, count, as_pair = request.param
    features = NgramFeatures(list("xy")[:count], as_pair, Tfidf.fit(CORPUS, by_word))
    weight = np.random.default_rng(0).normal(size=(features.width, 3)).astype("f")
    model, graph = NgramModel(features, LinearModel(weight, np.arange(3.0), True), np.array([1, 0, -1.0]), 0.7), Graph()
    points = [graph.input(name, np.int64, [None, None]) for name in features.columns]
    return model, session_of(graph, outputs=(ngram_outputs(graph, model, points), float))


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4))
def test_ngram_outputs_from_code_points(ngrams, rows):
    model, session = ngrams
    columns = dict(zip(model.features.columns, zip(*rows, strict=True), strict=False))
    (found,) = session.run(None, {name: padded([list(map(ord, one)) for one in own]) for name, own in columns.items()})
    table = replace(read_table({"z": [1] * len(rows)}, Settings()), frame=pl.DataFrame(columns))
    np.testing.assert_allclose(found, model.outputs(table), atol=1e-5)


def test_the_graphs_tfidf_is_scikit_learns():
    tfidf, texts = Tfidf.fit(CORPUS, by_word=False), ["ab  AB好", "ΟΣ İa"]
    linear = LinearModel(np.ones((len(tfidf.idf), 1), "f"), np.zeros(1), True)
    graph, model = Graph(), NgramModel(NgramFeatures(["x"], False, tfidf), linear, np.zeros(1))
    session = session_of(graph, y=(ngram_outputs(graph, model, [graph.input("x", np.int64, [None, None])]), float))
    theirs = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), sublinear_tf=True).fit(CORPUS).transform(texts)
    (found,) = session.run(None, {"x": padded([list(map(ord, text)) for text in texts])})
    np.testing.assert_allclose(found, log_expit(theirs.sum(axis=1)), rtol=1e-5)


@pytest.mark.parametrize(
    ("count", "truncate", "prompt"), [(1, "head_tail", (3, 3, 1)), (2, "head", ()), (3, "head_tail", ())]
)
def test_truncation_in_the_graph_is_the_tokenizers(count, truncate, prompt):
    tokenizer = Tokenizer.of({token: place for place, token in enumerate(VOCAB)}, lowercase=True)
    inputs, graph = TextPreprocessor({}, tokenizer, 13, truncate, 2, prompt), Graph()
    names = {"ids": "ids", "mask": "attention_mask", "segments": "type_ids"}
    outputs = network_tokens(graph, inputs, count, [graph.input(name, np.int64, [None, None]) for name in names])
    session = session_of(graph, **{f"new_{name}": (one, np.int64) for name, one in zip(names, outputs, strict=True)})
    library, rng = tokenizers.Tokenizer.from_str(tokenizer.to_text()), np.random.default_rng(0)
    rows = [["".join(rng.choice(VOCAB[6:30], rng.integers(15))) for _ in range(count)] for _ in range(200)]
    each = [library.encode(first, "[SEP]".join(others) if others else None) for first, *others in rows]
    found = session.run(None, {name: padded([getattr(one, part) for one in each]) for name, part in names.items()})
    encoded = tokenizer.encode(*zip(*rows, strict=True), max_length=13, truncate=truncate).with_prefix(prompt)
    np.testing.assert_array_equal(found, list(inputs.feeds(encoded, np.arange(200)).values()))


def test_a_tables_raw_cells_give_its_features():
    rng, grades = np.random.default_rng(0), ["A", "a", "国Ⅴ", "本科（全日制）", "HS-grad", "École", "7", ""]
    days, prices = (
        rng.integers(10_000 * 24, 20_000 * 24, 200) / 24,
        rng.choice([0, 499, 4.99, -1e9, np.nan, 1e300], 200),
    )
    cells = {"price": prices, "same": np.ones(200), "day": (days * 86_400_000).round().astype("datetime64[ms]")}
    table = read_table(pl.DataFrame(cells | {"grade": grades * 25}), Settings())
    types = {"price": "number", "same": "number", "day": "date", "grade": "category"}
    features = Features.fit(table, types)
    exact = ExactValues(0, np.unique(features.encode(table)[0][:, 0])[1:].tolist())
    inputs, graph = TabularPreprocessor(types, features, [exact]), Graph()
    feeds, (unknown,) = table_feeds(graph, inputs, input_names(types), {"grade": ["国Ⅴ"]})
    session = session_of(graph, **{name: (one, float) for name, one in (feeds | {"unknown": unknown}).items()})
    raw = cells | {"day": days, "grade": np.array(grades * 25, object)}
    for found, expected in zip(session.run(None, raw), [*inputs.encode(table), 0], strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-6)
    raw["grade"][:4] = ["hs-GRAD", "7.0", "ÉCOLE", "B"]
    assert session.run(["unknown"], raw)[0][:4, 0].tolist() == [0, 0, 0, 1]


def test_a_column_that_is_named_like_an_output_gets_another_name():
    columns = {"prediction": "number", "prediction_": "category", "input_ids": "text"}
    assert list(input_names(columns).values()) == ["prediction_", "prediction__"]


@pytest.mark.parametrize("rule", [{}, {"costs": [1, 5, 0.5]}, {"costs": [1, 1, 3], "positive": 1, "threshold": 0.2}])
@pytest.mark.parametrize(("classes", "kind"), [(["1", "2", "10"], "integer"), (["甲", "乙", "丙"], "string")])
def test_costs_and_thresholds_decide_in_the_graph(rule, classes, kind):
    task, graph = Classify(target="y", classes=classes, label_type=kind, **rule), Graph()
    DECISIONS[task.name].add_outputs(graph, task, graph.input("x", float, [None, 3]))
    outputs = np.random.default_rng(0).normal(size=(200, 3))
    chosen, confidence, _ = session_of(graph).run(None, {"x": outputs})
    expected = task.decode(task.activate(outputs))
    assert chosen.tolist() == expected[0].to_list() and confidence == pytest.approx(expected[1].to_numpy())


def quantised_output(node, stored, x, bits):
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    ends = [[onnx.helper.make_tensor_value_info(*one, None)] for one in (("x", kind), ("y", onnx.TensorProto.FLOAT))]
    tensors = [onnx.numpy_helper.from_array(value, name) for name, value in stored.items()]
    smaller, graph = quantise.quantised(onnx.helper.make_graph([node], "one", *ends, tensors), {}, bits), Graph()
    session = session_of(graph, y=(graph.call(smaller, {"x": graph.input("x", x.dtype, None)}, ["y"])[0], np.float32))
    return session.run(None, {"x": x})[0], sum(len(one.raw_data) for one in smaller.initializer)


@pytest.mark.parametrize(
    ("outputs_first", "bits", "error"), [(False, 8, 0.03), (True, 8, 0.03), (True, 4, 0.15), (False, 3, 0.35)]
)
def test_a_quantised_product_is_close_for_a_small_token_beside_a_huge_one(outputs_first, bits, error):
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(size=(256, 50)).astype("f"), rng.normal(size=50).astype("f")
    x = (rng.normal(size=(3, 256)) * [[1], [1e4], [0]]).astype("f")
    stored = {"a.encoder.layers.w": weight.T if outputs_first else weight, "bias": bias}
    y, size = quantised_output(
        onnx.helper.make_node("Gemm", ["x", *stored], ["y"], transB=int(outputs_first)), stored, x, bits
    )
    assert (np.abs(y - (x @ weight + bias)).max(axis=1) <= error * np.abs(x @ weight).max(axis=1)).all()
    assert size < 1.15 * weight.size * bits / 8 + 700  # The table that unpacks a byte has a fixed size.


@pytest.mark.parametrize(("bits", "levels"), [(4, 16), (3, 6)])
def test_few_bits_keep_a_huge_weight_and_have_few_levels_in_each_group(bits, levels):
    values = np.random.default_rng(0).normal(0, 6, (40, 64)).round().astype(np.int8)
    values[:, 5] = 63
    kept = quantise.in_fewer_bits(values, bits)
    assert max(len(set(group)) for group in kept.reshape(-1, 32)) <= levels
    assert kept[:, 5].min() > 50 and np.abs(kept).max() <= 63
    assert (quantise.in_fewer_bits(kept, bits) == kept).mean() > 0.95


def test_equal_embeddings_are_stored_once_in_int8():
    table = np.random.default_rng(0).normal(size=(10, 400)).astype("f")[np.arange(100) % 10]
    ids = np.array([[3, 99], [13, 40]])
    y, size = quantised_output(onnx.helper.make_node("Gather", ["table", "x"], ["y"]), {"table": table}, ids, 8)
    np.testing.assert_allclose(y, table[ids], atol=0.02)
    assert size < 4500
