"""Models of few labels or none, `suggest`, and training on several files."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from conftest import make_complaints, make_homes, make_reviews, said, serving
from encoders import as_sentence_encoder, save_encoder
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from scipy import stats
from sklearn.linear_model import Ridge

import addnorm
from addnorm import AddnormError
from addnorm.analysis.suggestions import diverse_rows
from addnorm.data.tabular.split import stratified_folds
from addnorm.methods.probe.fitting import ProbeFitter, Sources, Standardiser
from addnorm.methods.probe.runtime import name_directions, probe_features
from addnorm.methods.probe.spec import DEFAULT_BASES
from addnorm.model.reading import read_to_predict
from addnorm.nn.probe import FrozenEncoder

TEXTS = ["今天的饭菜很好", "汤很咸", ""]


@pytest.fixture(scope="module")
def two_bases(tmp_path_factory, tiny_bert):
    folder = save_encoder(tmp_path_factory.mktemp("bases") / "sentences", "xlm-roberta", transformers.AutoModel)
    bases = str(as_sentence_encoder(folder, {"pooling_mode": "mean"}, max_length=40)), str(tiny_bert)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(DEFAULT_BASES, "Chinese", bases)
        yield bases


def partly_labelled(labelled, rows=200):
    return make_reviews(rows).with_columns(label=pl.when(pl.int_range(rows) < labelled).then("label"))


@pytest.fixture(scope="module")
def probe(tmp_path_factory, two_bases):
    out = tmp_path_factory.mktemp("models") / "probe"
    addnorm.fit(partly_labelled(60), "label", out=out, verbose=False)
    return out


class TestFitting:
    def test_without_other_sources_it_is_ridge_regression(self):
        rng = np.random.default_rng(0)
        features, marks = rng.normal(size=(12, 30)), np.eye(3)[np.arange(12) % 3]
        found = ProbeFitter(features, marks, np.empty((0, 30)), None).fit(np.arange(12), Sources(False, False))
        expected = Ridge(2.5, fit_intercept=False).fit(features, marks - 1 / 3).coef_.T
        np.testing.assert_allclose(found, expected / (features @ expected).std())

    @given(st.integers(0, 100), st.integers(2, 9))
    def test_folded_weights_give_the_same_scores_from_raw_features(self, seed, rows):
        rng = np.random.default_rng(seed)
        features, weight = rng.normal(3, 5, (rows, 7)), rng.normal(size=(8, 2))
        scaler = Standardiser.fit(features, [3, 4])
        raw, bias = scaler.folded(weight)
        np.testing.assert_allclose(features @ raw + bias, scaler(features) @ weight, atol=1e-9)

    def test_a_rows_score_never_depends_on_its_own_label(self):
        rng, folds, sources = np.random.default_rng(0), np.arange(12) % 4, Sources(True, True)
        features, others, marks = rng.normal(size=(12, 9)), rng.normal(size=(60, 9)), np.eye(2)[np.arange(12) // 6]
        flipped, names = np.where(folds[:, None] == 0, 1 - marks, marks), rng.normal(size=(9, 2))
        before, after = (ProbeFitter(features, y, others, names).out_of_fold(folds, sources) for y in (marks, flipped))
        np.testing.assert_array_equal(before[folds == 0], after[folds == 0])
        assert not np.allclose(before[folds == 1], after[folds == 1])

    def test_self_training_finds_the_clusters_that_rough_names_point_to(self):
        rng = np.random.default_rng(0)
        truth = np.arange(400) % 2
        features = (rng.normal(size=(400, 20)) + np.outer(4 * truth - 2, np.eye(20)[0])) / 5
        names = np.outer(np.eye(20)[0] + rng.normal(size=20) / 2, [-1, 1])
        fitter = ProbeFitter(features[:0], np.empty((0, 2)), features, names)
        alone, trained = (features @ fitter.fit(np.arange(0), Sources(True, is_on)) for is_on in (False, True))
        assert (trained.argmax(1) == truth).mean() > (alone.argmax(1) == truth).mean() + 0.05

    @given(st.lists(st.integers(0, 30), min_size=1, max_size=60), st.integers(2, 10))
    def test_folds_keep_groups_whole_and_spread_each_class(self, groups, count):
        groups = np.array(groups)
        folds = stratified_folds(groups % 3, groups, count, 0)
        assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
        firsts = np.unique(groups, return_index=True)[1]
        for stratum in range(3):
            assert np.ptp(np.bincount(folds[firsts][groups[firsts] % 3 == stratum], minlength=count)) <= 1


def test_a_class_name_is_scored_by_the_masked_lm(tiny_bert):
    model = addnorm.fit({"text": make_reviews(20)["review"].to_list()}, classes=["好香", "差慢"], base=tiny_bert)
    network, spec = model.network, model.rows.predictor.inner.spec
    features = probe_features(
        network, spec.preprocessor.encode(read_to_predict(model.rows.predictor, TEXTS[:1], {}).inputs)
    )
    ((weight, _),) = name_directions(network, spec, ["好香", "差慢"])
    tokenizer, theirs = (
        kind.from_pretrained(tiny_bert) for kind in (transformers.AutoTokenizer, transformers.BertForMaskedLM)
    )
    with torch.no_grad():
        states = theirs.bert(**tokenizer("[MASK][MASK]：" + TEXTS[0], return_tensors="pt")).last_hidden_state[0, 1:3]
        lengths = theirs.cls.predictions.transform(states).norm(dim=1, keepdim=True)
        logits = (theirs.cls(states) - theirs.cls.predictions.bias) / lengths
    expected = [logits[[0, 1], tokenizer.convert_tokens_to_ids(list(name))].mean() for name in ("好香", "差慢")]
    np.testing.assert_allclose((features @ weight)[0], expected, atol=1e-5)


def test_every_labelled_row_trains_and_only_those_are_scored(probe, run):
    facts = addnorm.inspect(probe)
    assert facts["few_labels"] == {
        "labelled": 60,
        "unlabelled": 140,
        "unlabelled_total": 140,
        "names": ["好评", "差评"],
    }
    assert (facts["split"], facts["folds"]) == ({"train": 60, "valid": 60}, 10)
    assert sum(one["rows"] for one in facts["classes"].values()) == 60
    right = round(60 * facts["metrics"]["accuracy"])
    assert facts["interval"] == pytest.approx(list(stats.binomtest(right, 60).proportion_ci(method="wilson")))
    assert addnorm.load(probe).evaluate(make_reviews(300, seed=5))["metrics"]["accuracy"] > 0.7
    assert "in 10 folds" in run("inspect", probe).stdout and "No guessed label" in (probe / "report.html").read_text()


def test_labels_that_are_noise_get_no_flattering_score(two_bases):
    rows = make_reviews(160).with_columns(label=pl.Series(np.random.default_rng(1).choice(["体育", "财经"], 160)))
    assert addnorm.fit(rows, "label", verbose=False).summary["interval"][0] < 0.55


@pytest.mark.parametrize(
    ("rows", "settings", "is_probe"),
    [
        (1000, {}, True),
        (1001, {}, False),
        (200, {"time": "1m"}, True),
        (202, {"time": "1m"}, False),
        (100, {"task": "multilabel"}, True),
        (400, {"task": "multilabel"}, False),
        (40, {"epochs": 1}, False),
        (1100, {"few_labels": True}, True),
    ],
)
def test_the_method_follows_the_labels_unless_a_setting_decides(rows, settings, is_probe):
    assert ("few_labels" in addnorm.inspect(make_reviews(rows), "label", **settings)) == is_probe


def test_a_table_of_numbers_never_gets_a_probe():
    assert "few_labels" not in addnorm.inspect(make_homes(30), "city")


def test_other_columns_are_left_out_with_a_note():
    rows = partly_labelled(20).with_columns(
        stars=pl.int_range(200) % 5, review=pl.col("review") + "今天的饭菜送到了" * 4
    )
    facts = addnorm.inspect(rows, "label")
    assert facts["columns"]["stars"]["type"] == "ignored" and said(facts["warnings"], "too few labels", "stars")


def test_its_bundle_and_the_server_give_its_predictions_and_transformers_is_refused(probe, tmp_path):
    import httpx

    model = addnorm.load(probe)
    expected = model.predict(TEXTS)["probability_好评"].to_list()
    model.export(tmp_path / "onnx", format="onnx")
    with serving(tmp_path / "onnx") as (_, url):
        replies = httpx.post(f"{url}/predict", json={"rows": [{"review": text} for text in TEXTS]}).json()
    assert [one["probability_好评"] for one in replies["predictions"]] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(AddnormError, match=r"linear probe.*--format onnx"):
        model.export(tmp_path / "hf", format="hf", data=make_reviews(20), force=True)
    assert model.predict(TEXTS, effort="low").height == len(model.embed(TEXTS)) == 3


def test_the_second_head_that_format_6_stored_is_ignored(probe, tmp_path):
    old = shutil.copytree(probe, tmp_path / "old") / "weights.safetensors"
    extra = {"plain_head.weight": torch.ones(1, 24), "plain_head.bias": torch.ones(1)}
    save_file(load_file(probe / "weights.safetensors") | extra, old)
    manifest = json.loads((file := old.with_name("model.json")).read_bytes())
    file.write_text(json.dumps(manifest | {"checksums": {}}))
    model = addnorm.load(probe)
    restore, (state,) = model.__reduce__()
    unpickled = restore(state | {"weights": state["weights"] | extra})
    assert all(one.predict(TEXTS).equals(model.predict(TEXTS)) for one in (addnorm.load(old.parent), unpickled))


def test_several_labels_for_each_row(two_bases, tmp_path):
    make_complaints(100, seed=1).select("review").write_csv(tmp_path / "more.csv")
    model = addnorm.fit(make_complaints(120), unlabelled=tmp_path / "more.csv", verbose=False)
    assert (model.task, model.summary["few_labels"]["unlabelled"]) == ("multilabel", 100)
    assert model.evaluate(make_complaints(200, seed=2))["metrics"]["f1"] > 0.7


def test_a_file_with_no_labels_is_unlabelled_for_several_labels_too(tmp_path):
    make_complaints(100).select("review").write_csv(tmp_path / "pool.csv")
    make_complaints(60).write_csv(tmp_path / "done.csv")
    found = addnorm.inspect([tmp_path / "pool.csv", tmp_path / "done.csv"], "label")["few_labels"]
    assert (found["labelled"], found["unlabelled"]) == (60, 40)


def test_equal_texts_share_a_fold_across_groups(two_bases):
    rows = make_reviews(24).with_columns(label=pl.Series(np.random.default_rng(1).choice(["体育", "财经"], 24)))
    twice = pl.concat([rows, rows]).with_columns(shop=pl.int_range(48))
    assert addnorm.fit(twice, "label", split_by_group="shop", verbose=False).summary["metrics"]["accuracy"] < 0.8
    few = rows.with_columns(shop=pl.int_range(24) % 3)
    assert addnorm.fit(few, "label", split_by_group="shop", verbose=False).summary["folds"] == 3


def test_a_validation_file_is_scored_in_place_of_the_folds(two_bases):
    valid = make_reviews(50, seed=3)
    model = addnorm.fit(make_reviews(40), "label", valid=valid, verbose=False)
    assert model.summary["folds"] == 0
    assert model.summary["metrics"] == pytest.approx(model.evaluate(valid)["metrics"], abs=1e-3)


def test_an_interrupted_run_resumes(two_bases, tmp_path, monkeypatch):
    rows = partly_labelled(20, rows=90)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Standardiser, "fit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        addnorm.fit(rows, "label", out=tmp_path / "m", verbose=False)
    resumed = addnorm.fit(rows, "label", out=tmp_path / "m", resume=True, verbose=False)
    assert resumed.predict(TEXTS).equals(addnorm.fit(rows, "label", verbose=False).predict(TEXTS))


def test_one_missing_base_costs_only_a_note(two_bases, monkeypatch, notices, tmp_path):
    monkeypatch.setitem(DEFAULT_BASES, "Chinese", (str(tmp_path / "absent"), two_bases[1]))
    assert addnorm.fit(make_reviews(20), "label", verbose=False).predict(TEXTS).height == 3
    assert said(notices, "built without", "absent")


class TestNoLabels:
    def test_the_model_says_that_it_has_no_score(self, run, two_bases, tmp_path):
        (tmp_path / "texts.txt").write_text("\n".join(make_reviews(80)["review"]), encoding="utf-8")
        result = run("fit", "texts.txt", "--classes", "0=差评，1=好评", "--out", "m")
        assert "no measured score" in result.stdout and "--classes '0=差评,1=好评'" in run("inspect", "m").stdout
        assert "no measured score" in run("inspect", "m").stdout
        assert run("report", "m").exit_code == 0 and "no measured score" in (tmp_path / "m/report.html").read_text()
        assert run("suggest", "m", "texts.txt", "--top", 6, "--out", "next.csv").exit_code == 0
        pl.read_csv("next.csv").with_columns(label=pl.int_range(6) % 2).write_csv("next.csv")
        assert addnorm.inspect(["texts.txt", "next.csv"], "label")["few_labels"]["unlabelled"] == 74
        model = addnorm.load(tmp_path / "m")
        assert model.predict("texts.txt")["text"].to_list() == make_reviews(80)["review"].to_list()
        assert (model.classes, model.summary["metrics"]) == ([0, 1], {})
        make_reviews(30).select(text="review", label=(pl.col("label") == "好评").cast(int)).write_csv("test.csv")
        assert "accuracy" in json.loads(run("report", "m", "--data", "test.csv", "--json").stdout)["metrics"]

    @pytest.mark.parametrize(
        ("labelled", "settings", "message"),
        [
            (0, {"classes": "0,1"}, "needs a name"),
            (0, {"classes": "class 1,class 2"}, "needs a name"),
            (0, {"classes": "好评"}, "two or more"),
            (0, {"classes": "好评,好评"}, "two or more"),
            (0, {"classes": "好评,差评", "task": "regress"}, "suits classes"),
            (20, {"classes": "体育,财经"}, "the labels of 'label' are"),
        ],
    )
    def test_unusable_classes_are_refused(self, labelled, settings, message):
        with pytest.raises(AddnormError, match=message):
            addnorm.inspect(partly_labelled(labelled), "label", **settings)

    def test_a_table_with_no_target_column(self, two_bases, tmp_path):
        make_reviews(30).drop("label").write_csv(tmp_path / "a.csv")
        assert addnorm.fit(tmp_path / "a.csv", "好坏", classes="好评,差评", verbose=False).target == "好坏"

    def test_a_listed_class_needs_no_labelled_row(self, two_bases, notices):
        model = addnorm.fit(partly_labelled(20), "label", classes=["好评", "差评", "很冷"], verbose=False)
        assert model.classes == ["好评", "差评", "很冷"] and said(notices, "No row is labelled", "很冷")
        assert (
            model.summary["learnt_from"]["names"] and (model.predict(make_reviews(200))["prediction"] == "很冷").any()
        )

    def test_a_class_with_no_labelled_row_is_found_by_its_name(self):
        rng, classes = np.random.default_rng(0), np.arange(300) % 3
        raw = np.eye(3, 20)[classes] * 4 + rng.normal(size=(300, 20))
        features, rows = Standardiser.fit(raw, [20])(raw), np.flatnonzero(classes < 2)[:24]
        names = np.eye(21, 3) + rng.normal(size=(21, 3)) / 10
        fitter = ProbeFitter(features[rows], np.eye(3)[classes[rows]], features, names / (features @ names).std())
        for sources in (Sources(True, True), Sources(True, False)):
            assert ((features @ fitter.fit(np.arange(24), sources)).argmax(axis=1) == classes).mean() > 0.9

    def test_a_name_typed_in_place_of_its_code_is_refused(self):
        rows = make_reviews(20).with_columns(pl.col("label").replace("差评", "0"))
        with pytest.raises(AddnormError, match="Write 1 in those cells"):
            addnorm.inspect(rows, "label", classes="0=差评,1=好评")


class TestSuggest:
    def test_one_row_comes_from_each_cluster(self):
        centres = np.repeat(10 * np.eye(4), 25, axis=0)
        chosen = diverse_rows(centres + np.random.default_rng(0).normal(size=centres.shape), np.ones(100), 4)
        assert sorted(chosen // 25) == [0, 1, 2, 3]

    def test_a_round_of_labelling_through_excel(self, run, probe, two_bases, tmp_path, monkeypatch):
        import openpyxl

        pool, truth = partly_labelled(60), make_reviews(200)["label"]
        pool.write_csv(tmp_path / "pool.csv")
        monkeypatch.setattr(FrozenEncoder, "read", None)  # Every text is in the embedding cache by now.
        assert run("suggest", probe, "pool.csv", "--top", 5, "--out", "next.xlsx").exit_code == 0
        book = openpyxl.load_workbook(tmp_path / "next.xlsx")
        header, *rows = book.active.iter_rows()
        assert [cell.value for cell in header] == ["row", "review", "prediction", "label"]
        for row, review, _, label in rows:
            assert row.value > 60 and review.value == pool["review"][row.value - 1] and label.value is None
            label.value = truth[row.value - 1]
        book.save(tmp_path / "next.xlsx")
        assert "has changed since it was written" in run("suggest", probe, "pool.csv", "--out", "next.xlsx").stderr

        facts = json.loads(run("fit", "pool.csv", "next.xlsx", "--out", "m", "--set", "report=false", "--json").stdout)
        assert (facts["few_labels"]["labelled"], list(facts["columns"])) == (65, ["label", "review"])
        left = json.loads(run("suggest", "m", "pool.csv", "--top", 200, "--json").stdout)["suggestions"]
        assert {one["row"] for one in left} == set(range(61, 201)) - {row[0].value for row in rows}

    @pytest.mark.parametrize(("target", "column"), [("y", "kind"), ("prediction", "row"), ("row", "prediction")])
    def test_a_filled_file_matches_its_source_whatever_its_names_and_cells(self, run, tmp_path, target, column):
        kinds = [["=a", "-b c", "@c", "'d"][n % 4] for n in range(90)]
        labels = ["高低"[n % 4 // 2] if n < 60 else None for n in range(90)]
        pool = pl.DataFrame({"-size": [n * 7 % 90 / 8 for n in range(90)], column: kinds, target: labels})
        pool.write_csv(tmp_path / "pool.csv")
        quick = {"steps": 3, "report": False, "verbose": False, "types": {column: "category"}}
        addnorm.fit(tmp_path / "pool.csv", target, out=tmp_path / "m", **quick)
        assert run("suggest", "m", "pool.csv", "--top", 12, "--out", "next.csv").exit_code == 0
        picked = pl.read_csv(tmp_path / "next.csv")
        assert picked.columns[-1] == target and picked[column].str.starts_with("'=").any()
        picked.with_columns(pl.lit("高").alias(target)).write_csv(tmp_path / "next.csv")

        model = addnorm.fit([tmp_path / "pool.csv", tmp_path / "next.csv"], target, **quick)
        assert list(model.columns) == ["-size", column]
        left = model.suggest(tmp_path / "pool.csv", top=90).to_series()
        assert set(left) == set(range(61, 91)) - set(picked.to_series())

    def test_the_picks_are_less_sure_than_the_others(self, reviews_model):
        model, rows = addnorm.load(reviews_model), make_reviews(300, seed=4).select("review")
        confidence = model.predict(rows)["confidence"]
        assert confidence.gather(model.suggest(rows, top=5)["row"] - 1).max() <= confidence.sort()[49]

    def test_a_model_of_numbers_is_refused(self, homes_model):
        with pytest.raises(AddnormError, match="classes or labels"):
            addnorm.load(homes_model).suggest(make_homes(10))


def test_a_broken_cache_costs_only_a_note(two_bases, monkeypatch, tmp_path, notices):
    (tmp_path / "embeddings").mkdir()
    (tmp_path / "embeddings" / "vectors.sqlite").write_text("not a database" * 20)
    monkeypatch.setenv("ADDNORM_CACHE", str(tmp_path))
    assert addnorm.fit(make_reviews(20), "label", verbose=False).summary["metrics"]
    assert said(notices, "embedding cache")


def test_the_cache_tells_bases_of_one_name_apart(tiny_bert, tmp_path):
    base, rows = shutil.copytree(tiny_bert, tmp_path / "base"), make_reviews(60)
    first = addnorm.fit(rows, "label", base=base, ngrams=False, verbose=False).summary["metrics"]
    network = transformers.BertForPreTraining.from_pretrained(tiny_bert)
    torch.nn.init.normal_(network.bert.encoder.layer[1].output.dense.weight)
    network.save_pretrained(base)
    assert addnorm.fit(rows, "label", base=base, ngrams=False, verbose=False).summary["metrics"] != first


class TestSeveralFiles:
    def test_they_train_as_one_file_does(self, tmp_path):
        homes = make_homes(80)
        homes.write_csv(tmp_path / "all.csv")
        homes[:50].write_csv(tmp_path / "a.csv")
        homes[50:].select("price", "city", "age", AREA="area", note=1).write_parquet(tmp_path / "b.parquet")
        one = addnorm.fit(tmp_path / "all.csv", "price", steps=3, verbose=False)
        two = addnorm.fit([tmp_path / "a.csv", tmp_path / "b.parquet"], "price", steps=3, verbose=False)
        assert one.predict(homes).equals(two.predict(homes))

    def test_an_error_names_the_file_and_its_own_line(self, tmp_path):
        make_homes(50).write_csv(tmp_path / "a.csv")
        make_homes(3).with_columns(price=pl.Series([1.0, -5.0, 1.0])).write_csv(tmp_path / "b.csv")
        with pytest.raises(AddnormError, match=r"b\.csv, line 3, column 'price'"):
            addnorm.inspect([tmp_path / "a.csv", tmp_path / "b.csv"], "price", output_activation="relu")

    def test_files_that_do_not_belong_together_are_refused(self, tmp_path):
        make_homes(9).write_csv(tmp_path / "a.csv")
        make_reviews(9).write_csv(tmp_path / "b.csv")
        for other, message in (("b.csv", "share no input column"), ("a.csv", "given twice")):
            with pytest.raises(AddnormError, match=message):
                addnorm.inspect([tmp_path / "a.csv", tmp_path / other], "price")
