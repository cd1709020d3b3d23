"""`--min-precision`, texts that belong to no class, and classes in two levels."""

import numpy as np
import onnxruntime
import polars as pl
import pytest
from conftest import make_reviews, said
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import addnorm
from addnorm.analysis.precision_curve import PrecisionCurve
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.serving.app import Limits, make_app
from addnorm.serving.service import Service
from addnorm.tasks import Classify
from addnorm.tasks.base.levels import parents_of
from addnorm.tasks.choice import choose_task

CLASSES = ["售后/退款", "售后/换货", "物流/延误", "物流/丢件"]


def make_tickets(rows, seed=0):
    """The parent is plain to see, and the child is often in doubt."""
    rng = np.random.default_rng(seed)
    parent, child = rng.integers(2, size=(2, rows))
    columns = {"a": parent + rng.normal(0, 0.25, rows), "b": child + rng.normal(0, 0.6, rows)}
    return pl.DataFrame(columns | {"label": np.array(CLASSES)[2 * parent + child]})


@pytest.fixture(scope="module")
def tickets(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "tickets"
    addnorm.fit(
        make_tickets(3000),
        "label",
        out=out,
        preset="ClassicMLP",
        hidden=[16],
        valid_share=0.4,
        steps=200,
        lr=0.02,
        verbose=0,
    )
    return out


class TestCurve:
    @given(st.integers(0, 1000), st.integers(1, 400))
    def test_the_bounds_are_scipys_exact_ones(self, seed, count):
        rng = np.random.default_rng(seed)
        confidences = rng.random(count).round(2)
        is_right = rng.random(count) < confidences
        curve = PrecisionCurve.of(confidences, is_right, None)
        for threshold, share, bound in list(zip(curve.thresholds, curve.shares, curve.bounds, strict=True))[::20]:
            own = is_right[confidences >= threshold]
            exact = stats.binomtest(int(own.sum()), len(own), alternative="greater").proportion_ci(0.95).low
            assert (share, bound) == pytest.approx((len(own) / count, exact), abs=1e-5)

    @pytest.mark.parametrize(("excess", "copies"), [(0, 1), (0.04, 1), (0, 4)])
    def test_the_promise_fails_in_at_most_a_tenth_of_samples_and_is_of_use(self, excess, copies):
        """Confidence is uniform from 0.5 to 1, so the true precision above a threshold is known."""
        rng, thresholds = np.random.default_rng(0), []
        for _ in range(300):
            confidences, groups = rng.uniform(0.5, 1, 600), np.arange(600).repeat(copies)
            is_right = rng.random(600) < confidences - excess
            curve = PrecisionCurve.of(confidences[groups], is_right[groups], groups)
            thresholds.append(curve.threshold(0.85) or 1.0)
        best = 0.7 + 2 * excess
        assert np.mean(np.array(thresholds) < best) <= 0.1
        assert 1 - np.mean(thresholds) > 0.45 * (1 - best)

    @pytest.mark.parametrize(("true", "asked"), [(0.89, 0.9), (0.948, 0.95)])
    def test_a_precision_just_above_what_noisy_labels_allow_is_seldom_promised(self, true, asked):
        rng = np.random.default_rng(0)
        curves = [PrecisionCurve.of(rng.uniform(0.9, 1, 1000), rng.random(1000) < true, None) for _ in range(300)]
        assert np.mean([curve.threshold(asked) is not None for curve in curves]) <= 0.1

    def test_more_easy_rows_of_less_weight_tighten_the_promise_and_keep_it(self):
        rng, plain, weighted = np.random.default_rng(0), [], []
        for _ in range(200):
            confidences = np.append(rng.uniform(0.5, 1, 300), rng.uniform(0.8, 1, 1080))  # Ten times the easy rows.
            is_right, weights = rng.random(1380) < confidences, np.where(confidences > 0.8, 0.1, 1)
            plain.append(PrecisionCurve.of(confidences[:300], is_right[:300], None).threshold(0.88) or 1)
            weighted.append(PrecisionCurve.of(confidences, is_right, None, weights).threshold(0.88) or 1)
        assert np.mean(np.array(weighted) < 0.76) <= 0.1 and np.mean(weighted) < np.mean(plain) - 0.02

    def test_few_rows_promise_little_however_right(self):
        curve = PrecisionCurve.of(np.linspace(0.9, 1, 10), np.ones(10, bool), None)
        assert curve.threshold(0.8) is None and curve.highest_precision(0.8) == 0.741  # The tenth root of 0.05.


class TestAccepting:
    def test_accepted_rows_are_right_as_often_as_promised_and_evaluate_agrees(self, tickets):
        model, test = addnorm.load(tickets), make_tickets(4000, seed=1)
        found, scores = model.predict(test, min_precision="85%"), model.evaluate(test, min_precision=0.85)
        is_right = (found["prediction"] == found["label"]).filter(found["accepted"])
        assert is_right.mean() >= 0.85 and 0.2 < found["accepted"].mean() < 0.9
        assert scores["accepted"]["precision"] == is_right.mean()
        assert scores["accepted"]["share"] == found["accepted"].mean()
        assert (found["accepted_parent"] >= found["accepted"]).all() and found["accepted_parent"].mean() > 0.95
        shares = [one["accepted"]["share"] for one in scores["by_precision"]]
        assert shares == sorted(shares, reverse=True) and len(set(shares)) > 1

    def test_the_terminal_and_the_report_show_what_is_accepted(self, run, tickets, tmp_path):
        make_tickets(300, seed=2).write_csv(tmp_path / "test.csv")
        printed = run("evaluate", tickets, "test.csv", "--min-precision", 0.85).stdout
        assert all(part in printed for part in ("How much can be automated", "At --min-precision 0.85", "By parent"))
        assert 'id="precisions"' in (tickets / "report.html").read_text(encoding="utf-8")
        assert (
            "How much can be"
            not in run("evaluate", tickets, "test.csv", "--positive", CLASSES[0], "--threshold", 0.1).stdout
        )

    def test_a_precision_that_cannot_be_promised_names_one_that_can(self, tickets, notices):
        model, rows = addnorm.load(tickets), make_tickets(50)
        with pytest.raises(addnorm.AddnormError, match="cannot promise") as caught:
            model.predict(rows, min_precision=0.9999)
        most = float(str(caught.value).split("--min-precision ")[1].split()[0])
        assert model.predict(rows, min_precision=most)["accepted"].any()
        only_parents = model.predict(rows, min_precision=0.98)
        assert only_parents["accepted_parent"].any() and not only_parents["accepted"].any()
        assert said(notices, "Only parents are accepted")

    def test_what_has_no_calibration_is_refused(self, homes_model, reviews_model):
        reviews = addnorm.load(reviews_model)
        for model, settings, cause in [
            (addnorm.load(homes_model), {}, "not the task regress"),
            (reviews, {"effort": "low"}, "--effort changes"),
            (reviews, {"threshold": 0.2}, "--threshold changes"),
        ]:
            with pytest.raises(addnorm.AddnormError, match=cause):
                model.predict({"review": ["好"]}, min_precision=0.8, **settings)

    def test_a_text_of_no_class_is_not_accepted_however_confident_by_a_model_or_its_bundle(
        self, reviews_model, tmp_path
    ):
        addnorm.load(reviews_model).export(tmp_path / "bundle", format="onnx")
        texts = [
            "股市大涨好好好基金经理看多",
            "qwerty 好 asdf zxcv",
            "好好好好好",
            *make_reviews(100, seed=9)["review"],
        ]
        for model in map(addnorm.load, (reviews_model, tmp_path / "bundle")):
            found = model.predict({"review": texts}, min_precision=0.9)
            assert found["confidence"][0] >= found.filter("accepted")["confidence"].min()
            assert not found["accepted"][:3].any() and found["accepted"][3:].mean() > 0.75

    def test_the_server_takes_the_precision_from_a_request_or_from_its_start(self, tickets):
        model, rows = addnorm.load(tickets), make_tickets(30, seed=3).drop("label")
        limits = Limits(body_bytes=10**6, rows=100, queue=5, batching=True)
        client = TestClient(make_app(Service(model, min_precision="0.85"), limits, None, None))
        for given_, precision in [({}, 0.85), ({"min_precision": 0.6}, 0.6)]:
            reply = client.post("/predict", json={"rows": rows.to_dicts(), **given_}).json()["predictions"]
            assert [one["accepted"] for one in reply] == model.predict(rows, min_precision=precision)[
                "accepted"
            ].to_list()
        assert client.post("/predict", json={"rows": rows.to_dicts(), "min_precision": 0.9999}).status_code == 422
        with pytest.raises(addnorm.AddnormError, match="cannot promise"):
            Service(model, min_precision=0.9999)


class TestLevels:
    @pytest.mark.parametrize(
        ("classes", "parents"),
        [
            (["售后/退款", "售后／换货", "物流/延误", "其他"], ["售后", "售后", "物流", "其他"]),
            (["AB##x/y", "ab ## z", "I/O##w"], ["AB", "AB", "I/O"]),
            (["Io/a##x", "io/a##y", "Net##z"], ["Io/a", "Io/a", "Net"]),
            (["Home > Bed", "Home > Bath", "Toys > Cars > Red"], ["Home", "Home", "Toys"]),
            (["<=50K", ">50K"], None),
            (["N/A", "N/B", "yes", "no", "maybe"], None),
            (["I/O", "UI/UX"], None),
            (["1/2", "1/4", "3/4"], None),
        ],
    )
    def test_parents_are_found_where_classes_share_them(self, classes, parents):
        assert parents_of(classes) == parents

    @pytest.mark.parametrize("separator", ["/", "##"])
    def test_children_that_recur_under_several_parents_are_not_several_labels(self, separator):
        labels = [f"{a}{separator}{b}" for a in ("售后", "物流", "账号") for b in ("咨询", "投诉", "其他")] + ["其他"]
        table = read_table({"text": list(map(str, range(50))), "label": labels * 5}, Settings())
        assert choose_task(table, Settings(target="label"))[0] is Classify

    def test_genres_that_come_first_or_later_are_several_labels(self):
        labels = [
            "剧情/爱情",
            "剧情/犯罪",
            "喜剧/爱情",
            "动作/科幻",
            "动作/犯罪/悬疑",
            "剧情/喜剧",
            "喜剧",
            "剧情",
            "动作/悬疑",
            "剧情/悬疑",
        ]
        table = read_table({"text": list(map(str, range(50))), "label": labels * 5}, Settings())
        assert choose_task(table, Settings(target="label"))[0].name == "multilabel"

    def test_a_sure_parent_wins_over_a_likelier_child_of_another(self):
        task = Classify(target="y", classes=["a/1", "a/2", "b/1", "c"], parents=["a", "a", "b", "c"])
        found = pl.DataFrame(task.decode(np.array([[0.3, 0.32, 0.38, 0], [0.2, 0.25, 0.3, 0.25]])))
        assert found.select("prediction", "prediction_parent").rows() == [("a/2", "a"), ("b/1", "b")]
        assert found["confidence_parent"].to_list() == pytest.approx([0.62, 0.3])

    def test_each_level_is_scored_as_by_scikit_learn_however_the_labels_are_spaced(self, tickets):
        model, test = addnorm.load(tickets), make_tickets(500, seed=4)
        spaced = pl.concat([test[:250], test[250:].with_columns(pl.col("label").str.replace("/", " / "))])
        found, scores = model.predict(test), model.evaluate(spaced)
        true, ours = test["label"].str.head(2), found["prediction_parent"]
        assert ours.equals(found["prediction"].str.head(2))
        assert scores["metrics"]["accuracy"] == pytest.approx(
            metrics.accuracy_score(test["label"], found["prediction"])
        )
        assert scores["metrics"]["parent_accuracy"] == pytest.approx(metrics.accuracy_score(true, ours))
        assert scores["metrics"]["parent_macro_f1"] == pytest.approx(metrics.f1_score(true, ours, average="macro"))
        assert scores["parents"]["物流"]["recall"] == pytest.approx(metrics.recall_score(true, ours, pos_label="物流"))

    def test_the_whole_graph_decides_as_the_model_does(self, tickets, tmp_path):
        model, test = addnorm.load(tickets), make_tickets(9000, seed=5).with_columns(pl.col("a") / 4 + 0.375)
        model.export(tmp_path / "bundle", format="onnx")
        graph = onnxruntime.InferenceSession(tmp_path / "bundle" / "model.onnx")
        (ours,), found = graph.run(["prediction"], {name: test[name].to_numpy() for name in "ab"}), model.predict(test)
        likeliest = np.array(model.classes)[found.select("^probability_.*$").to_numpy().argmax(axis=1)]
        assert ours.tolist() == found["prediction"].to_list() != likeliest.tolist()
