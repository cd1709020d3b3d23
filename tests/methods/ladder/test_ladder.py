"""The ladder: a linear head on frozen layers, and fine-tuning if held-out rows ask for it."""

import shlex

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from conftest import FILLER, close_records, ctrl_c_at, make_complaints, said, save_bert
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import Ridge as ReferenceRidge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import addnorm
from addnorm.core.notices import collect
from addnorm.methods.blending import Targets
from addnorm.methods.ladder import method as ladder
from addnorm.methods.ladder.fitting import ONLY_SCORED, Ridge, Sample, calibrate, reading_order
from addnorm.methods.neural.frozen import Frozen
from addnorm.methods.probe.fitting import Standardiser
from addnorm.nn.int8 import Int8Encoder, has_int8_kernel
from addnorm.tasks.classify import Classify

BINARY = Classify(target="label", classes=["no", "yes"])
QUIET = {"verbose": False, "report": False}


def make_lengths(rows, seed=0):
    """The label is whether a text is long. Unit-length n-grams hardly see that, and BERT's positions do."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(14, 26, rows)
    texts = ["".join(rng.choice(list(FILLER[:6]), length)) for length in lengths]
    return pl.DataFrame(
        {"label": np.where(lengths + rng.normal(0, 1, rows) > 19.5, "长", "短").tolist(), "text": texts}
    )


def make_xor(rows, seed=0):
    """The label is the XOR of a text's two ends, which n-grams cannot learn."""
    rng = np.random.default_rng(seed)
    ends = rng.integers(2, size=(rows, 2))
    texts = ["香快"[a] + "".join(rng.choice(list(FILLER), 3)) + "慢冷"[b] for a, b in ends]
    return pl.DataFrame({"label": [["甲", "乙"][a ^ b] for a, b in ends], "text": texts})


TRAIN, VALID, TEST = make_lengths(1300), make_lengths(300, 1), make_lengths(400, 2)


@pytest.fixture(autouse=True, scope="module")
def _as_if_fine_tuning_were_slow():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ladder, "_QUICK_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory, wide_bert):
    out = tmp_path_factory.mktemp("models") / "head"
    addnorm.fit(TRAIN, "label", valid=VALID, base=wide_bert, out=out, verbose=False)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return addnorm.load(folder)


class TestFitting:
    @given(seed=st.integers(0, 1000), rows=st.integers(4, 40))
    def test_ridge_equals_scikit_learns_with_more_rows_or_more_features(self, seed, rows):
        rng = np.random.default_rng(seed)
        features, targets, kept = rng.normal(size=(rows, 15)), rng.normal(size=(rows, 2)), np.arange(rows) % 3 > 0
        found = Ridge(torch.tensor(features), torch.tensor(targets)).weights(kept, [0.5, 4.0])
        for weights, penalty in zip(found, [0.5, 4.0], strict=True):
            expected = ReferenceRidge(penalty, fit_intercept=False).fit(features[kept], targets[kept]).coef_.T
            np.testing.assert_allclose(weights, expected, atol=1e-8)

    def test_calibration_recovers_the_logits_of_a_rare_class(self):
        rng = np.random.default_rng(0)
        truth = 1 * (rng.random(30_000) < expit(2.5 * (scores := rng.normal(size=30_000)) - 5))
        found = calibrate(Targets(BINARY, truth, np.ones(30_000)), logit([truth.mean()]), [scores[:, None]])
        assert [*found.scales, *found.bias_O] == pytest.approx([2.5, -5], abs=0.15)

    def test_logistic_regression_equals_scikit_learns_in_each_fold(self):
        rng, task = np.random.default_rng(0), Classify(target="label", classes=list("abc"))
        features, folds = rng.normal(size=(200, 6)), np.arange(200) % 4
        truth = (features[:, :3] + rng.normal(size=(200, 3))).argmax(axis=1)
        sample = Sample(Targets(task, truth, np.ones(200)), folds, np.zeros((200, 3)), np.zeros(3))
        found, standard = sample.by_log_loss(features, [6], 10.0), Standardiser.fit(features, [6])(features)
        reference = LogisticRegression(C=1 / 0.6, fit_intercept=False)
        expected = cross_val_predict(reference, standard, truth, cv=PredefinedSplit(folds), method="decision_function")
        np.testing.assert_allclose(found.scores_NO, expected, atol=0.03)
        expected = reference.fit(standard, truth).decision_function(standard)
        np.testing.assert_allclose(features @ found.weight_FO + found.bias_O, expected, atol=0.03)

    def test_a_head_of_noise_does_not_score_better_than_chance_and_only_scored_rows_teach_nothing(self):
        rng = np.random.default_rng(0)
        features, truth = rng.normal(size=(300, 400)), rng.integers(2, size=300)
        folds = np.where(np.arange(300) < 50, ONLY_SCORED, np.arange(300) % 5)
        first, second = (
            Sample(Targets(BINARY, labels, np.ones(300)), folds, np.zeros((300, 1)), np.zeros(1)).trial(
                features, [400], 1.0
            )
            for labels in (truth, np.where(folds == ONLY_SCORED, 1 - truth, truth))
        )
        assert first.loss > np.log(2) - 0.015
        np.testing.assert_array_equal(first.weight_FO, second.weight_FO)

    @given(st.integers(0, 1000))
    def test_uncertain_rows_tend_to_be_read_first(self, seed):
        order = reading_order(np.repeat([0.01, 0.4], 500), seed)
        assert sorted(order) == list(range(1000)) and (order[:400] >= 500).all()


def test_a_head_that_mends_the_ngrams_errors_ends_the_climb(model):
    summary = model.summary
    assert (summary["rung"], summary["recipe"]["steps"], model.history) == ("head", 0, [])
    assert summary["metrics"]["accuracy"] > summary["baselines"]["linear"]["metrics"]["accuracy"] + 0.05
    assert summary["head"]["layers"] == [summary["recipe"]["layers"]] and summary["bert_rows"] >= 1000


@pytest.mark.parametrize("effort", ["auto", "full"])
def test_the_summary_gives_the_scores_that_the_saved_model_gets(model, effort):
    assert model.evaluate(VALID, effort=effort)["metrics"] == close_records(model.summary["efforts"][effort]["metrics"])


def test_its_probabilities_are_calibrated(model):
    found = model.predict(TEST)
    assert found["confidence"].mean() == pytest.approx((found["prediction"] == TEST["label"]).mean(), abs=0.035)


def test_transformers_runs_it_and_the_next_model_goes_on_from_it(model, folder, tmp_path):
    model.export(tmp_path / "hf", format="hf", data=TEST, force=True)
    found = transformers.pipeline("text-classification", str(tmp_path / "hf"))(TEST["text"].to_list()[:150])
    assert (pl.Series([one["label"] for one in found]) == model.predict(TEST[:150])["prediction"]).mean() > 0.93
    later = addnorm.fit(make_lengths(200, 3), "label", base=folder, steps=1, lr=1e-6, ngrams=False, **QUIET)
    assert later.evaluate(TEST)["metrics"]["accuracy"] > 0.8


def test_the_pages_describe_the_head_in_both_languages(run, folder):
    assert "a linear head on frozen layers" in run("inspect", folder).stdout
    assert "冻结的层加线性输出头" in run("inspect", folder, "--lang", "zh").stdout
    assert "a linear head on frozen layers" in (folder / "report.html").read_text(encoding="utf-8")


def test_validation_rows_that_it_learns_from_get_no_flattering_score(wide_bert):
    noise = TRAIN.with_columns(pl.col("label").shuffle(seed=0))
    summary = addnorm.fit(noise, "label", base=wide_bert, bert_rows=200, valid_share=0.3, **QUIET).summary
    assert summary["bert_metrics"]["roc_auc"] < 0.58


def test_the_repeated_command_gives_the_same_weights(run, wide_bert, tmp_path):
    TRAIN.write_csv("rows.csv")
    assert run("fit", "rows.csv", "--base", wide_bert, "--quality", "fast", "--time", "5m", "--out", "a").exit_code == 0
    command = shlex.split(addnorm.load("a").summary["command"].replace(wide_bert.name, str(wide_bert)))
    assert "bert_rows=1000" in command and addnorm.load("a").summary["recipe"]["layers"] == 2
    assert run(*command[1:], "--out", "b").exit_code == 0
    assert (tmp_path / "a/weights.safetensors").read_bytes() == (tmp_path / "b/weights.safetensors").read_bytes()


def test_a_run_that_stops_while_reading_resumes_to_the_same_weights(wide_bert, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ADDNORM_CACHE", str(tmp_path / "cache"))
    calls, vectors = iter(range(4)), Frozen.vectors

    def stopping(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return vectors(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Frozen, "vectors", stopping)
        addnorm.fit(TRAIN, "label", valid=VALID, base=wide_bert, out=tmp_path / "m", **QUIET)
    addnorm.fit(TRAIN, valid=VALID, out=tmp_path / "m", resume=True, **QUIET)
    assert (tmp_path / "m/weights.safetensors").read_bytes() == (folder / "weights.safetensors").read_bytes()


def test_a_large_file_is_read_only_while_that_pays(tiny_bert, monkeypatch):
    def rows_read(price):
        monkeypatch.setattr("addnorm.methods.ladder.training._GAIN_PER_SECOND", price)
        monkeypatch.setattr("addnorm.methods.ladder.training._has_stalled", lambda *_: False)
        return addnorm.fit(make_lengths(3000), "label", base=tiny_bert, **QUIET).summary["bert_rows"]

    assert (rows_read(1e9), rows_read(-1e9)) == (1000, 2700)


def test_a_time_limit_cuts_the_rows_that_are_read(wide_bert, notices):
    summary = addnorm.fit(TRAIN, "label", valid=VALID, base=wide_bert, quality="balanced", time=1, **QUIET).summary
    assert 100 <= summary["bert_rows"] < 250 and summary["recipe"]["valid_rows"] < 250
    assert said(notices, "To save time, validation scores")


@pytest.mark.parametrize("settings", [{"few_labels": False}, {"ngrams": False}, {"epochs": 0.2}])
def test_settings_that_ask_for_fine_tuning_skip_the_head(tiny_bert, settings):
    summary = addnorm.fit(TRAIN[:200], "label", base=tiny_bert, quality="fast", **settings, **QUIET).summary
    assert "rung" not in summary and summary["recipe"]["steps"] > 0


def test_numbers_and_several_labels_get_a_head(wide_bert):
    lengths = TRAIN.with_columns(label=pl.col("text").str.len_chars() + pl.int_range(1300) / 1300)
    regressor = addnorm.fit(lengths[:400], "label", base=wide_bert, bert_rows=300, **QUIET)
    assert regressor.evaluate(lengths[1000:])["metrics"]["r2"] > 0.8
    labeller = addnorm.fit(make_complaints(500), base=wide_bert, bert_rows=400, **QUIET)
    assert labeller.summary["rung"] == "head" and labeller.summary["bert_metrics"]["f1"] > 0.8


@pytest.mark.parametrize("helps", [True, False])
def test_a_second_encoder_is_kept_only_if_it_helps(wide_bert, tmp_path, monkeypatch, helps):
    blind = transformers.BertForPreTraining.from_pretrained(save_bert(tmp_path / "blind"))
    torch.nn.init.zeros_(blind.bert.embeddings.position_embeddings.weight)
    torch.nn.init.zeros_(blind.bert.embeddings.word_embeddings.weight)
    blind.save_pretrained(tmp_path / "blind")
    first, second = map(str, (tmp_path / "blind", wide_bert) if helps else (wide_bert, tmp_path / "blind"))
    monkeypatch.setitem(ladder._SECOND_BASES, "Chinese", second)
    monkeypatch.setattr("addnorm.methods.finetune.method.default_base", lambda *_, **__: first)
    addnorm.fit(TRAIN, "label", valid=VALID, bert_rows=300, out=tmp_path / "m", **QUIET)
    model = addnorm.load(tmp_path / "m")
    assert len(model.summary["head"]["layers"]) == 1 + helps and model.summary["metrics"]["accuracy"] > 0.8
    assert model.evaluate(VALID)["metrics"] == pytest.approx(model.summary["metrics"], abs=2e-3)


class TestClimbing:
    XOR = make_xor(1200)

    @pytest.mark.skipif(not has_int8_kernel(), reason="needs an x86 CPU with AVX2")
    def test_a_stalled_head_hands_its_states_to_fine_tuning_which_resumes(self, wide_bert, tmp_path, monkeypatch):
        monkeypatch.setenv("ADDNORM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("addnorm.methods.finetune.choosing._QUICK_SECONDS", 0)
        monkeypatch.setattr("addnorm.methods.finetune.presets.Presets.index", lambda self, *_: 1)
        monkeypatch.setattr(
            "addnorm.methods.ladder.training._Reader.pooled", lambda self, depth: [0 * self.vectors[depth]]
        )
        from_the_bottom, through = [], Int8Encoder.through

        def counting(self, x, layout, start, stop):
            from_the_bottom.extend(layout.lengths * (start == 0))
            return through(self, x, layout, start, stop)

        monkeypatch.setattr(Int8Encoder, "through", counting)
        summary = addnorm.fit(self.XOR, "label", base=wide_bert, out=tmp_path / "a", **QUIET).summary
        assert summary["rung"] == "fine-tuning" and summary["recipe"]["freeze"] == 2
        assert summary["metrics"]["accuracy"] > 0.95 and len(from_the_bottom) <= len(self.XOR)
        with ctrl_c_at(5):
            addnorm.fit(self.XOR, "label", base=wide_bert, out=tmp_path / "b", **QUIET)
        addnorm.fit(self.XOR, out=tmp_path / "b", resume=True, **QUIET)
        assert (tmp_path / "a/weights.safetensors").read_bytes() == (tmp_path / "b/weights.safetensors").read_bytes()

    def test_the_head_is_kept_if_fine_tuning_is_no_better(self, tiny_bert, monkeypatch, tmp_path):
        monkeypatch.setattr(ladder, "_QUICK_SECONDS", np.inf)
        monkeypatch.setattr("addnorm.train.recipe.Recipe.lr_factor", lambda *_: 0.0)
        TRAIN.write_csv(tmp_path / "rows.csv")
        with collect() as notices:
            model = addnorm.fit(tmp_path / "rows.csv", "label", valid=VALID, base=tiny_bert, **QUIET)
        assert said(notices, "keeps the head") and (model.summary["rung"], model.history) == ("head", [])
        assert "bert_rows=" in model.summary["command"] and "--lr" not in model.summary["command"]
        assert model.evaluate(VALID)["metrics"] == close_records(model.summary["metrics"])
