"""ONNX bundles against the PyTorch models that they came from."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import torch
import transformers
from conftest import (
    FILLER,
    RELEASED,
    VOCAB,
    close_records,
    labelled_rows_of,
    make_complaints,
    make_entities,
    make_homes,
    make_listings,
    make_pairs,
    make_questions,
    make_reviews,
    said,
    save_bert,
)
from graph_caller import assert_same_answers, run_graph
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import addnorm
from addnorm import AddnormError
from addnorm.core import cores
from addnorm.methods.graphs import tracing
from addnorm.model import export_check, session
from addnorm.nn import Bert, BertConfig, Packed
from addnorm.nn.padded import Traceable

ODD_HOMES = [{"area": "1,234", "age": None, "city": "拉萨", "price": 1e6}]
ROWS = {
    "homes_model": make_homes(300, seed=1).to_dicts() + ODD_HOMES,
    "mixed_model": [*make_listings(30, seed=1).to_dicts(), ODD_HOMES[0] | {"review": None}],
    "labeller": make_complaints(30, seed=1).to_dicts(),
    "tagger": make_entities(20, seed=1, length=(1, 90)),
    "answerer": make_questions(20, seed=1, length=(3, 90), unanswerable=0.3),
}


@pytest.fixture(scope="module")
def reviews_bundle(tmp_path_factory, reviews_model):
    addnorm.load(reviews_model).export(out := tmp_path_factory.mktemp("bundles") / "评论", format="onnx")
    return out


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


@given(st.lists(st.integers(1, 12), min_size=1, max_size=4))
@torch.no_grad()
def test_the_padded_path_equals_the_packed_one(lengths):
    torch.manual_seed(0)
    bert = Bert(BertConfig(vocab_size=30, width=12, layers=2, heads=3, inner_width=10)).double().eval()
    ids, segments = torch.randint(30, (len(lengths), 13)), torch.randint(2, (len(lengths), 13))
    padded = ids, (torch.arange(13) < torch.tensor(lengths)[:, None]).long(), segments
    torch.testing.assert_close(bert(Traceable.from_feeds(*padded)), bert(Packed.from_padded(*padded)))
    torch.testing.assert_close(bert.pooled(Traceable.from_feeds(*padded)), bert.pooled(Packed.from_padded(*padded)))


@pytest.mark.parametrize("fixture", ROWS)
def test_a_bundle_takes_raw_rows_and_agrees_with_its_model(request, tmp_path, fixture):
    model, rows = addnorm.load(request.getfixturevalue(fixture)), ROWS[fixture]
    model.export(tmp_path / "b", format="onnx")
    bundle = addnorm.load(tmp_path / "b")
    for some in (rows[-1:], rows):
        assert bundle.predict(some).to_dicts() == close_records(model.predict(some).to_dicts())
    assert bundle.evaluate(rows)["metrics"] == pytest.approx(model.evaluate(rows)["metrics"], rel=1e-3)
    assert (bundle.task, bundle.columns, bundle.classes) == (model.task, model.columns, model.classes)
    if fixture not in ("tagger", "answerer"):
        plain = [row | {"area": 1234} if row.get("area") == "1,234" else row for row in rows]
        assert_same_answers(tmp_path / "b", model, plain)


@pytest.mark.parametrize(("columns", "settings"), [(["area"], {"norm": "batch"}), (["city"], {"norm": "group"})])
def test_a_plain_mlp_on_one_kind_of_column(tmp_path, columns, settings):
    rows = make_homes(60).select("price", *columns)
    model = addnorm.fit(rows, "price", steps=5, hidden=[8], verbose=False, **settings)
    model.export(tmp_path / "b", format="onnx")
    assert addnorm.load(tmp_path / "b").predict(rows).to_dicts() == close_records(model.predict(rows).to_dicts())
    assert_same_answers(tmp_path / "b", model, rows.to_dicts())


def test_the_graph_reads_categories_with_numbers_inside_skipped_answers_and_negative_codes(tmp_path):
    rng = np.random.default_rng(0)
    rooms, halls = rng.integers(1, 6, 300), rng.integers(1, 3, 300)
    rows = pl.DataFrame(
        {"户型": [f"{a}室{b}厅" for a, b in zip(rooms, halls, strict=True)], "y": rooms + rng.random(300)}
    )
    rows = rows.with_columns(q=rng.choice(["是", "否", "（跳过）"], 300), code=rng.choice(["-1", "a"], 300))
    model = addnorm.fit(rows, "y", steps=20, report=False, verbose=False)
    assert said(model.export(tmp_path / "b", format="onnx")["outside_graph"], "rare or new value of '户型'")
    some = [*rows[:30].to_dicts(), {"户型": "3室2厅", "q": "(跳过)", "code": "-1.0"}]
    assert_same_answers(tmp_path / "b", model, some)
    assert run_graph(tmp_path / "b", [some[-1], some[-1] | {"户型": "9室"}])["unknown_categories"].tolist() == [0, 1]


def test_the_graph_alone_agrees_with_transformers_on_padded_pairs(tmp_path):
    kind = transformers.BertForSequenceClassification
    folder = save_bert(tmp_path / "hf", kind, num_labels=3, max_position_embeddings=128)
    (model := addnorm.load(folder)).export(tmp_path / "b", format="onnx")
    session, theirs = onnxruntime.InferenceSession(tmp_path / "b" / "model.onnx"), kind.from_pretrained(folder)
    for lengths in ([100], [100, 3, 57, 8, 99, 21, 4]):
        places, ends = torch.arange(100), torch.tensor(lengths)[:, None]
        feeds = {"input_ids": torch.randint(len(VOCAB), (len(lengths), 100)), "attention_mask": (places < ends).long()}
        feeds["token_type_ids"] = (places > ends // 2).long()
        ours = session.run(None, {name: values.numpy() for name, values in feeds.items()})[0]
        np.testing.assert_allclose(ours, theirs(**feeds).logits.detach(), atol=1e-5)
    pairs = [("好香", FILLER), (FILLER * 9, "差")]
    assert addnorm.load(tmp_path / "b").predict(pairs).to_dicts() == close_records(model.predict(pairs).to_dicts())


def test_embeddings(run, pretrained, reviews_bundle, tmp_path):
    assert run("export", pretrained, "--format", "onnx").exit_code == 0
    model, bundle, texts = (
        addnorm.load(pretrained),
        addnorm.load(tmp_path / "pretrained-onnx"),
        ["一丁", "", "丂七" * 99],
    )
    for pooling in ("mean", "cls"):
        np.testing.assert_allclose(bundle.embed(texts, pooling=pooling), model.embed(texts, pooling=pooling), atol=1e-4)
    whole = run_graph(tmp_path / "pretrained-onnx", [{"text": text} for text in texts])
    np.testing.assert_allclose(whole["embeddings"], model.embed(texts), atol=1e-4)
    assert "Give it to embed" in run("predict", "pretrained-onnx", "--text", "一").stderr
    assert "--embeddings" in run("embed", reviews_bundle, "--text", "一").stderr


def test_the_manuals_node_program_predicts_as_addnorm_does(reviews_model, reviews_bundle, tmp_path):
    if not shutil.which("npm") and not os.environ.get("CI"):
        pytest.skip("needs Node.js and npm on PATH")
    manual = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text("utf-8")
    install, program = re.search(r"`(npm install.*?)`.*?```js\n(.*?)```", manual, re.DOTALL).groups()
    assert len(program.splitlines()) <= 10
    (tmp_path / "predict.mjs").write_text(program, "utf-8")
    shutil.copytree(reviews_bundle, tmp_path / "reviews-onnx")
    subprocess.run([*install.split(), "--prefix", ".", "--no-audit"], cwd=tmp_path, check=True)
    texts = ["今天的饭菜很香 OK😀", FILLER * 40 + "慢"]
    for text, expected in zip(texts, addnorm.load(reviews_model).predict(texts).to_dicts(), strict=True):
        label, confidence = subprocess.check_output(["node", "predict.mjs", text], cwd=tmp_path).decode().split()
        assert (label, float(confidence)) == (expected["prediction"], pytest.approx(expected["confidence"], abs=1e-5))


def test_a_translator_searches_inside_its_graph(translator, tmp_path):
    (model := addnorm.load(translator)).export(tmp_path / "b", format="onnx")
    bundle, texts = addnorm.load(tmp_path / "b"), [*make_pairs(30, seed=1)["zh"], "未知 x", "一二三" * 200]
    for decoding in ({}, {"beam": 1}, {"beam": 5, "n_best": 3, "length_penalty": 0.3}):
        expected = model.predict([*texts, ""], **decoding)
        assert bundle.predict([*texts, ""], **decoding).to_dicts() == close_records(expected.to_dicts())
    words = Tokenizer.from_file(str(tmp_path / "b" / "tokenizer.json"))
    found = run_graph(tmp_path / "b", [{"zh": text} for text in [*texts, ""]])["output_ids"][:, 0]
    assert [words.decode(ids[ids > 1]) for ids in found] == model.predict([*texts, ""])["prediction"].to_list()
    assert [node.op_type for node in onnx.load(tmp_path / "b" / "model.onnx").graph.node].count("Loop") == 1


def test_a_bundle_needs_no_torch_and_holds_no_rows_or_paths(reviews_bundle, tmp_path):
    code = """
import sys
from importlib.machinery import PathFinder
find, absent = PathFinder.find_spec, ("torch", "onnx", "onnxscript")
PathFinder.find_spec = lambda name, *more: None if name in absent else find(name, *more)
import addnorm.serving.app
from addnorm.cli.main import app
assert app(["predict", "mistyped", "--text", "a"], standalone_mode=False) == 2
for words in (["evaluate", *sys.argv[1:]], ["report", sys.argv[1], "--data", sys.argv[2]], ["predict", *sys.argv[1:]]):
    assert not app(words, standalone_mode=False)
"""
    make_reviews(20).write_csv(data := tmp_path / "a.csv")
    done = subprocess.run([sys.executable, "-c", code, reviews_bundle, data], capture_output=True, cwd=tmp_path)
    assert "probability_好评" in done.stdout.decode(), done.stderr.decode()
    needs = (reviews_bundle / "requirements.txt").read_text()
    assert "onnxruntime" in needs and "polars" in needs and "torch" not in needs
    stored = b"".join(path.read_bytes() for path in reviews_bundle.iterdir())
    assert not any(text.encode() in stored for text in [*make_reviews(400)["review"], "padded.py"])


def test_int8_is_measured_and_a_drop_is_refused_unless_forced(
    run, reviews_model, reviews_bundle, tmp_path, monkeypatch
):
    rows = make_reviews(300, seed=1)
    rows.write_csv(tmp_path / "a.csv")
    words = ["export", reviews_model, "--format", "onnx", "--int8", "--data", "a.csv", "--out", "b"]
    monkeypatch.setattr(export_check, "TOLERANCE", -1)
    refused = run(*words)
    assert refused.exit_code == 2 and "--force" in refused.stderr and "rows_per_second" in refused.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]

    facts = json.loads(run(*words, "--force", "--json").stdout)
    small, full = (addnorm.load(path).predict(rows) for path in (tmp_path / "b", reviews_bundle))
    assert facts["int8"]["int8"]["accuracy"] == pytest.approx((small["prediction"] == rows["label"]).mean(), abs=0.004)
    assert facts["int8"]["agreement"] == pytest.approx((small["prediction"] == full["prediction"]).mean(), abs=0.004)
    assert facts["int8"]["int8"]["megabytes"] == pytest.approx(size_of(tmp_path / "b") / 1e6, abs=0.001)
    assert 0 < (small["confidence"] - full["confidence"]).abs().max() < 0.1 and said(facts["warnings"], "--force")
    assert (tmp_path / "b" / "model.onnx").read_bytes().count(b"MatMulInteger") >= 12
    assert "int8 against float" in run("inspect", "b").stdout
    bundle = addnorm.load(tmp_path / "b")
    alone = [bundle.predict([text])["confidence"][0] for text in rows["review"][:40]]
    assert np.median(np.abs(small["confidence"][:40].to_numpy() - alone)) < 1e-6


def test_short_rows_are_not_padded_to_a_long_one_and_keep_their_order():
    lengths = np.array([10, 11, 12, 12, 120, 128])
    assert [part.tolist() for part in session._split_by_length(np.arange(6), lengths)] == [[0, 1, 2, 3], [4, 5]]
    for lengths in np.random.default_rng(0).integers(1, 512, (20, 30)):
        assert np.concatenate(session._split_by_length(np.arange(30), lengths)).tolist() == list(range(30))


def test_agreement_on_entities_goes_by_span_and_not_by_confidence(tagger):
    predictor = (model := addnorm.load(tagger)).rows.predictor
    found = predictor.predictions(labelled_rows_of(model, [row for row in ROWS["tagger"] if row["label"]][:4]))
    other = found.copy()
    other[0], other[1] = [], [span._replace(confidence=0.1) for span in found[1]]
    assert export_check._agreement([predictor.task] * 2, [found, other]) == 0.75


def test_a_graph_that_differs_is_not_written(tmp_path, monkeypatch):
    forward = tracing._OnFeeds.forward
    monkeypatch.setattr(tracing._OnFeeds, "forward", lambda *given: forward(*given) + 0.001)
    with pytest.raises(AddnormError, match="differs from the model"):
        addnorm.load(RELEASED / "format-1" / "table-regress").export(tmp_path / "b", format="onnx")
    assert not any(tmp_path.iterdir())


def test_a_host_that_computes_otherwise_and_a_damaged_graph_are_refused(reviews_bundle, tmp_path, notices):
    addnorm.load(reviews_bundle).save(copy := tmp_path / "b")
    manifest = json.loads((copy / "bundle.json").read_bytes())
    addnorm.load(copy)
    assert not notices
    manifest["sample"]["outputs"][0][0] += 0.5
    (copy / "bundle.json").write_text(json.dumps(manifest))
    with pytest.raises(AddnormError, match="stored sample"):
        addnorm.load(copy)
    (copy / "model.onnx").write_bytes((copy / "model.onnx").read_bytes()[:999])
    with pytest.raises(AddnormError, match=r"model\.onnx is damaged.*checksum"):
        addnorm.load(copy)
    (copy / "bundle.json").write_text(json.dumps(manifest | {"checksums": {}}))
    with pytest.raises(AddnormError, match="damaged or incomplete"):
        addnorm.load(copy)


def test_what_cannot_be_exported_says_why(run, reviews_model, reviews_bundle, homes_model, tmp_path):
    shutil.copytree(reviews_bundle, tmp_path / "b")
    pl.DataFrame({"other": ["a"]}).write_csv(tmp_path / "a.csv")
    make_homes(20).write_csv(tmp_path / "homes.csv")
    for words, message in [
        ([reviews_model, "--int8"], "--data FILE"),
        ([reviews_model, "--max-size", "30MB"], "--data FILE"),
        ([reviews_model, "--max-size", "30", "--data", "a.csv"], "such as 30MB"),
        ([homes_model, "--max-size", "2KB", "--data", "homes.csv"], "No form of this model fits into 0.002 MB"),
        ([reviews_model, "--data", "a.csv"], "Add --int8"),
        ([reviews_model, "--out", "b"], "--overwrite"),
        ([reviews_model, "--out", reviews_model, "--overwrite"], "never replaced"),
        (["b"], "already an export"),
    ]:
        result = run("export", *words, "--format", "onnx")
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    make_reviews(30).write_csv(tmp_path / "a.csv")
    assert "is an ONNX bundle" in run("fit", "a.csv", "--base", "b").stderr


def test_a_missing_extra_is_named(run, reviews_bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert 'pip install ".[onnx]"' in run("predict", reviews_bundle, "--text", "好").stderr


def test_the_threads_follow_a_containers_limit(homes_model, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib takes the lowest of this and of the cgroup's quota.
    cores.usable_cores.cache_clear()
    torch.set_num_threads(4)
    addnorm.load(homes_model).predict(make_homes(1))
    assert torch.get_num_threads() == 1
