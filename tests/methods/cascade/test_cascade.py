"""A text model's n-gram model, and the cascade in which BERT gets only the uncertain rows."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from conftest import (
    FILLER,
    QUICK,
    close_records,
    ctrl_c_at,
    make_complaints,
    make_listings,
    make_reviews,
    said,
    training_of,
)
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.pipeline import make_pipeline

import addnorm
from addnorm import AddnormError
from addnorm.core.notices import collect
from addnorm.methods.blending import Targets
from addnorm.methods.cascade.fitting import choose_threshold, choose_training_rows, fit_cascade
from addnorm.methods.linear.ngrams import NgramModel
from addnorm.serving.app import Limits, make_app
from addnorm.serving.service import PredictRequest, Service
from addnorm.tasks.classify import Classify
from addnorm.tasks.multilabel import Multilabel

BINARY = Classify(target="label", classes=["no", "yes"])


def make_rows(rows, seed=0):
    """One character decides an easy row. A hard row is the XOR of its two ends, which no linear model can learn."""
    rng, records = np.random.default_rng(seed), []
    for _ in range(rows):
        label, first, is_hard = rng.integers(2), rng.integers(2), rng.random() < 0.3
        filler = "".join(rng.choice(list(FILLER), 3))
        text = "香快"[first] + filler + "慢冷"[first ^ label] if is_hard else filler + "差好"[label]
        records.append({"label": ["差评", "好评"][label], "review": text, "is_hard": is_hard})
    return pl.DataFrame(records)


TRAIN, VALID, TEST = make_rows(3000).drop("is_hard"), make_rows(800, 1).drop("is_hard"), make_rows(300, 2)
TEXTS = TEST.select("review")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_bert):
    out, settings = tmp_path_factory.mktemp("models") / "cascade", QUICK | {"layers": 2, "patience": 0}
    addnorm.fit(TRAIN, "label", valid=VALID, out=out, base=tiny_bert, steps=500, device="cpu", **settings)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return addnorm.load(folder)


def positive(model, rows=TEXTS, **settings):
    return model.predict(rows, **settings)["probability_好评"].to_numpy()


def test_bert_mends_the_hard_rows_and_gets_few_others(model):
    efforts = model.summary["efforts"]
    accuracy = {name: one["metrics"]["accuracy"] for name, one in efforts.items()}
    assert accuracy["low"] < 0.9 and min(accuracy["auto"], accuracy["full"]) > 0.99
    assert [efforts[name]["bert_share"] for name in ("low", "auto", "full")] == [0, pytest.approx(0.35, abs=0.1), 1]
    assert model.summary["bert_rows"] == 2000 and model.summary["not_beaten"] == []


@pytest.mark.parametrize("effort", ["low", "auto", "full"])
def test_the_summary_gives_the_scores_that_the_saved_model_gets(model, effort):
    assert model.evaluate(VALID, effort=effort)["metrics"] == close_records(model.summary["efforts"][effort]["metrics"])


def test_low_effort_is_scikit_learns_model_with_a_temperature(model):
    ngrams = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), sublinear_tf=True, min_df=3)
    reference = make_pipeline(ngrams, LogisticRegression(C=5)).fit(TRAIN["review"], TRAIN["label"] == "好评")
    assert np.corrcoef(logit(positive(model, effort="low")), reference.decision_function(TEST["review"]))[0, 1] > 0.999


def test_full_effort_adds_the_ngram_logit_to_that_of_the_exported_bert(model, folder, tmp_path):
    model.export(tmp_path / "hf", format="hf", data=TEST, force=True)
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")(list(TEST["review"]), padding=True)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "hf")
    with torch.no_grad():
        logits = network(**tokens.convert_to_tensors("pt")).logits.numpy()
    bert = logits[:, network.config.label2id["好评"]] - logits[:, network.config.label2id["差评"]]
    saved = json.loads((folder / "model.json").read_bytes())["inputs"]["cascade"]
    prior, ngrams = logit((TRAIN["label"] == "好评").mean()), logit(positive(model, effort="low"))
    expected = prior + saved["network_weight"] * (bert - prior) + saved["ngram_weight"] * (ngrams - prior)
    np.testing.assert_allclose(positive(model, effort="full"), expit(expected), atol=1e-4)


def test_each_row_gets_the_low_or_the_full_answer_by_its_own_uncertainty(model, folder):
    threshold = json.loads((folder / "model.json").read_bytes())["inputs"]["cascade"]["threshold"]
    low, full = positive(model, effort="low"), positive(model, effort="full")
    is_uncertain = np.minimum(low, 1 - low) >= threshold
    assert is_uncertain[TEST["is_hard"]].mean() > 0.97 and not is_uncertain.all()
    np.testing.assert_allclose(positive(model), np.where(is_uncertain, full, low), atol=1e-5)


@given(rows=st.lists(st.integers(0, len(TEST) - 1), min_size=1, max_size=6))
def test_a_rows_answer_does_not_depend_on_its_neighbours(model, rows):
    np.testing.assert_allclose(positive(model, TEXTS[rows]), positive(model)[rows], atol=1e-5)


def test_chunks_change_no_prediction_and_no_notice(model, monkeypatch):
    texts = pl.DataFrame({"review": [*TEST["review"][:20], None, "好" * 99, *TEST["review"][20:40], "差" * 99]})
    with collect(muted=True) as expected:
        whole = positive(model, texts, effort="full")
    monkeypatch.setattr("addnorm.methods.neural.text_predictor._CHUNK_ROWS", 7)
    with collect(muted=True) as notices:
        np.testing.assert_allclose(positive(model, texts, effort="full"), whole, atol=1e-5)
    assert notices == expected and said(notices, "2 rows", "ran past") and len(notices) == 2


def test_low_effort_never_runs_bert(folder):
    model = addnorm.load(folder)
    model.network.register_forward_pre_hook(lambda *_: pytest.fail("BERT ran"))
    assert len(positive(model, pl.DataFrame({"review": ["好", "", None, "😀\0"]}), effort="low")) == 4


def test_the_command_line_takes_an_effort(run, folder, model, homes_model, translator, pretrained):
    VALID.write_csv("valid.csv")
    for effort, one in model.summary["efforts"].items():
        scores = json.loads(run("evaluate", folder, "valid.csv", "--effort", effort, "--json").stdout)["metrics"]
        assert scores == close_records(one["metrics"])
    shown = json.loads(run("predict", folder, "--text", "香今天慢", "--effort", "low", "--json").stdout)
    assert shown["predictions"][0]["probability_好评"] == pytest.approx(positive(model, ["香今天慢"], effort="low")[0])
    for other, effort, cause in [
        (folder, "hard", "low, auto, full"),
        (homes_model, "low", "no n-gram model"),
        (translator, "low", "'effort' is not a setting that applies"),
        (pretrained, "low", "'effort' is not a setting that applies"),
    ]:
        result = run("predict", other, "valid.csv", "--effort", effort)
        assert result.exit_code == 2 and cause in result.stderr


def test_the_summary_and_the_report_show_each_effort(run, folder):
    for page in (run("inspect", folder).stdout, (folder / "report.html").read_text(encoding="utf-8")):
        assert all(part in page for part in ("low: n-grams alone", "rows per second", "BERT without n-grams"))


def test_a_request_can_override_the_servers_effort(model):
    service, rows = Service(model, effort="low"), TEXTS[:20].to_dicts()
    client = TestClient(make_app(service, Limits(body_bytes=20_000, rows=50, queue=8, batching=True), None))
    for given_effort, effort in [({}, "low"), ({"effort": "auto"}, "auto"), ({"effort": "full"}, "full")]:
        reply = client.post("/predict", json={"rows": rows, **given_effort}).json()["predictions"]
        assert [one["probability_好评"] for one in reply] == pytest.approx(positive(model, rows, effort=effort))
    assert client.post("/predict", json={"rows": rows, "effort": "hard"}).status_code == 422
    requests = [PredictRequest(rows, effort) for effort in ("low", "full", "low")]
    assert service.answer(requests) == close_records([service.answer([one])[0] for one in requests])


def test_a_bundle_carries_the_ngram_model_and_needs_no_torch(model, tmp_path):
    model.export(tmp_path / "bundle", format="onnx")
    TEXTS.write_csv(tmp_path / "texts.csv")
    program = (
        "import sys, json, addnorm; predict = addnorm.load('bundle').predict;"
        "rows = {e: predict('texts.csv', effort=e)['probability_好评'].to_list() for e in ('low', 'auto', 'full')};"
        "assert 'torch' not in sys.modules; print(json.dumps(rows))"
    )
    for effort, found in json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)).items():
        np.testing.assert_allclose(found, positive(model, effort=effort), atol=1e-4)
    manifest = tmp_path / "bundle" / "bundle.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"ngrams": {}}))
    with pytest.raises(AddnormError, match="n-gram model is missing"):
        addnorm.load(tmp_path / "bundle")


def test_a_pickled_model_keeps_its_cascade(model):
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS).equals(model.predict(TEXTS))


def test_a_short_run_falls_back_to_ngrams_and_says_so(tiny_bert):
    with collect() as notices:
        model = addnorm.fit(TRAIN, "label", base=tiny_bert, steps=1, verbose=False)
    assert said(notices, "predicts with n-grams alone")
    assert model.summary["metrics"] == model.summary["baselines"]["linear"]["metrics"]
    assert model.summary["bert_metrics"]["accuracy"] < 0.7 < model.evaluate(VALID)["metrics"]["accuracy"]
    assert model.predict(TEXTS).equals(model.predict(TEXTS, effort="low"))


def test_best_quality_trains_on_every_row_and_sends_bert_every_row(tiny_bert):
    settings = QUICK | {"layers": 2, "patience": 0, "quality": "best"}
    model = addnorm.fit(TRAIN, "label", valid=VALID, base=tiny_bert, steps=700, **settings)
    assert (model.summary["bert_rows"], model.summary["efforts"]["auto"]["bert_share"]) == (len(TRAIN), 1)


def test_bert_trains_on_the_hard_rows_and_a_sample_of_the_others(tiny_bert):
    rows = make_rows(9000)
    module = training_of(rows.drop("is_hard"), target="label", base=tiny_bert).module
    is_hard = rows["is_hard"].to_numpy()
    assert set(module.examples) <= set(module.problem.train.rows) and len(module.examples) < 0.45 * len(rows)
    assert 0.8 * is_hard[module.problem.train.rows].sum() < is_hard[module.examples].sum() < 0.9 * len(module.examples)


def test_a_resumed_run_gives_the_same_files(tiny_bert, tmp_path):
    settings = {"base": tiny_bert, "steps": 8, **QUICK}
    addnorm.fit(TRAIN, "label", out=tmp_path / "whole", **settings)
    with ctrl_c_at(3):
        addnorm.fit(TRAIN, "label", out=tmp_path / "resumed", **settings)
    addnorm.fit(TRAIN, out=tmp_path / "resumed", resume=True, verbose=False)
    for name in ("weights.safetensors", "ngrams.safetensors"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "resumed" / name).read_bytes()


def test_bert_learns_alone_too(model, reviews_model, labeller):
    for summary in (model.summary, addnorm.load(reviews_model).summary, addnorm.load(labeller).summary):
        assert summary["bert_metrics"][summary["headline"]] > 0.9


def test_the_ngram_model_can_be_left_out(tiny_bert, tmp_path):
    model = addnorm.fit(make_reviews(60), base=tiny_bert, steps=1, ngrams=False, out=tmp_path / "m", verbose=False)
    assert not (tmp_path / "m" / "ngrams.safetensors").exists() and "efforts" not in model.summary
    assert model.predict(TEXTS, effort="full").equals(model.predict(TEXTS))


def test_class_weights_reach_the_ngram_model(tiny_bert):
    def recall(**weights):
        model = addnorm.fit(TRAIN, "label", base=tiny_bert, steps=1, verbose=False, **weights)
        return model.evaluate(VALID)["classes"]["好评"]["recall"]

    assert recall() < 0.9 and recall(class_weight={"好评": 10}) > 0.97


@pytest.mark.parametrize("leak", ["copies", "groups", "time"])
def test_rows_that_resemble_each_other_do_not_make_the_ngrams_overconfident(tiny_bert, leak):
    """Each shop has a random label, so a new shop's label cannot be known: the right log loss is log(2)."""
    rng, shops = np.random.default_rng(0), np.repeat(np.arange(200), 5)
    names = ["".join(map(chr, rng.integers(0x4E00, 0x5200, 6))) for _ in range(200)]
    texts = [names[shop] + ("" if leak == "copies" else "".join(rng.choice(list(FILLER), 3))) for shop in shops]
    rows = pl.DataFrame({"review": texts, "label": rng.integers(2, size=200)[shops], "shop": shops})
    split = {"copies": {"valid": rows[900:]}, "groups": {"split_by_group": "shop"}, "time": {"split_by_time": "shop"}}
    settings = {"ignore": ["shop"], "types": {"review": "text"}, "steps": 1, "verbose": False, **split[leak]}
    model = addnorm.fit(rows[:900], "label", base=tiny_bert, **settings)
    assert model.evaluate(rows[900:], effort="low")["metrics"]["log_loss"] < np.log(2) + 0.08


def test_fit_refuses_an_effort():
    with pytest.raises(AddnormError, match="Give --effort to predict"):
        addnorm.fit(TRAIN, "label", effort="low")


def test_two_texts_are_compared_only_where_that_predicts_better(tiny_bert):
    reviews, others = make_reviews(400), make_reviews(400, 1)["review"]
    is_copy = pl.int_range(400) % 2 == 0
    copies = reviews.with_columns(label=is_copy, other=pl.when(is_copy).then("review").otherwise(others))
    for rows, as_pair in [(copies, True), (reviews.with_columns(other=others), False)]:
        assert training_of(rows, target="label", base=tiny_bert).ngrams.features.as_pair == as_pair


def test_text_beside_other_columns_sends_every_row_to_the_network(mixed_model, monkeypatch):
    model, rows = addnorm.load(mixed_model), make_listings(30, 5)
    assert model.summary["efforts"]["auto"]["bert_share"] == 1
    whole = model.predict(rows)["prediction"].to_numpy()
    monkeypatch.setattr("addnorm.methods.neural.text_predictor._CHUNK_ROWS", 7)
    np.testing.assert_allclose(model.predict(rows)["prediction"], whole, rtol=1e-5)


def test_several_labels_and_numbers_fall_back_too(tiny_bert):
    labeller = addnorm.fit(make_complaints(400), base=tiny_bert, steps=1, verbose=False)
    assert labeller.evaluate(make_complaints(100, 1))["metrics"]["f1"] > 0.95
    scores = make_reviews(600).with_columns(label=100 + 50 * (pl.col("label") == "好评") + pl.int_range(600) / 600)
    regressor = addnorm.fit(scores[:500], "label", base=tiny_bert, steps=1, verbose=False)
    assert regressor.evaluate(scores[500:])["metrics"]["r2"] > 0.7


@given(seed=st.integers(0, 1000), rows=st.integers(1, 9000), skew=st.floats(0.2, 20))
def test_the_chosen_rows_hold_most_of_the_expected_errors(seed, rows, skew):
    uncertainty = 0.5 * np.random.default_rng(seed).random(rows) ** skew
    chosen = choose_training_rows(uncertainty, seed)
    assert len(set(chosen)) == len(chosen) >= min(rows, 2000)
    assert uncertainty[chosen].sum() >= 0.85 * uncertainty.sum()
    assert set(np.flatnonzero(uncertainty > 0.3)) <= set(chosen)


def simulated(rows, seed, network_signal=1.5):
    """Two independent Gaussian views of a label. Their exact logits are known, and the logits add up."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=rows)
    views = ((signal, signal * (2 * truth - 1) + rng.normal(size=rows)) for signal in (network_signal, 1.2))
    return truth, *((2 * signal * view)[:, None] for signal, view in views)


def fitted_cascade(truth, network, ngrams):
    valid = Targets(BINARY, truth, np.ones(len(truth)))
    return fit_cascade(valid, NgramModel(None, None, np.zeros(1)), (network, ngrams), 5000, may_skip=True)


def test_the_weights_undo_overconfidence_and_both_sides_of_the_threshold_are_calibrated():
    truth, network, ngrams = simulated(20_000, 0)
    cascade = fitted_cascade(truth, 4 * network, ngrams)
    assert cascade.weights == pytest.approx((0.25, 1), rel=0.08)
    truth, network, ngrams = simulated(200_000, 1)
    asked = cascade.asks_network(BINARY.uncertainty(ngrams), "auto")
    full = BINARY.activate(cascade.combine(4 * network, ngrams))
    auto = np.where(asked[:, None], full, BINARY.activate(ngrams))
    is_right = auto.argmax(axis=1) == truth
    assert 0.3 < asked.mean() < 0.9 and (full.argmax(axis=1) == truth).mean() - is_right.mean() < 0.003
    for side in (asked, ~asked):
        assert auto[side].max(axis=1).mean() == pytest.approx(is_right[side].mean(), abs=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_a_network_that_outputs_noise_costs_no_accuracy(seed):
    truth, _, ngrams = simulated(500, seed)
    assert fitted_cascade(truth, np.random.default_rng(seed).normal(0, 3, (500, 1))[::-1], ngrams).threshold is None


@given(seed=st.integers(0, 1000), classes=st.integers(3, 6))
def test_several_classes_are_calibrated_by_scikit_learns_brier_score(seed, classes):
    rng, task = np.random.default_rng(seed), Classify(target="label", classes=list("abcdef"[:classes]))
    outputs, truth = rng.normal(size=(20, classes)), rng.integers(classes, size=20)
    expected = brier_score_loss(truth, softmax(outputs, axis=1), labels=range(classes))
    assert Targets(task, truth, np.ones(20)).losses(outputs).mean() == pytest.approx(expected)


def test_a_few_validation_rows_cannot_justify_skipping_bert():
    _, network, ngrams = simulated(30, 0)
    assert choose_threshold(BINARY, ngrams, network + ngrams) == 0


def test_a_rare_label_with_a_low_threshold_still_reaches_bert(monkeypatch):
    monkeypatch.setattr("addnorm.methods.cascade.fitting._AUC_REGRET", 1.0)  # Only the decisions count here.
    ngrams, combined = np.tile(logit([0.99, 0.15]), (1000, 1)), np.tile(logit([[0.99, 0.45], [0.99, 0.01]]), (500, 1))
    task = Multilabel(target="label", classes=["common", "rare"], thresholds=[0.5, 0.5])
    assert choose_threshold(task, ngrams, combined) is None
    assert choose_threshold(replace(task, thresholds=[0.5, 0.2]), ngrams, combined) <= task.uncertainty(ngrams)[0]


def test_the_threshold_keeps_the_order_of_rows_whose_class_is_clear():
    rng, task = np.random.default_rng(0), Classify(target="y", classes=["no", "yes"])
    known = rng.normal(3, 1.5, (20_000, 1))  # The n-grams see only a part of the logit, which seldom changes the class.
    logits = known + rng.normal(0, 1.2, known.shape)
    truth, ngrams = rng.random(len(known)) < expit(logits[:, 0]), 0.82 * known
    threshold = choose_threshold(task, ngrams[:1000], logits[:1000])
    is_asked = task.uncertainty(ngrams) >= threshold
    cascade = np.where(is_asked, logits[:, 0], ngrams[:, 0])
    assert roc_auc_score(truth, logits) - roc_auc_score(truth, cascade) < 0.005 and is_asked.mean() < 0.95
    assert roc_auc_score(truth, logits) - roc_auc_score(truth, ngrams) > 0.02
