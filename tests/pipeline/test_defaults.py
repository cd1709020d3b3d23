"""Under default settings, no score flatters, no result is quietly worse, and no training is lost."""

import errno
import json

import numpy as np
import polars as pl
import pytest
from conftest import make_documents, make_homes, make_pairs, make_reviews, said, write_corpus
from sklearn.metrics import root_mean_squared_error

import addnorm
from addnorm.core.errors import DataError
from addnorm.methods.neural import timing as training
from addnorm.store.saved import Saved
from addnorm.train.budget import Speed


def readings(count, seed):
    rng = np.random.default_rng(seed)
    reading = rng.normal(size=count).round(3)
    y = np.where(reading + rng.normal(0, 0.3, count) > 0, "high", "low")
    return pl.DataFrame({"reading": reading, "other": rng.normal(size=count).round(3), "y": y})


@pytest.fixture(scope="module")
def reader():
    return addnorm.fit(readings(600, 0), "y", steps=20, verbose=False)


def test_training_rows_are_not_scored_among_new_ones(tmp_path):
    old, new = make_homes(400), make_homes(150, seed=7)
    model = addnorm.fit(old, "price", steps=20, verbose=False)
    found = model.evaluate(pl.concat([old, new]))
    assert found["rows"] == 150 and "on_training_rows" not in found
    assert found["metrics"]["rmse"] == pytest.approx(
        root_mean_squared_error(new["price"], model.predict(new)["prediction"])
    )
    model.export(tmp_path / "bundle", format="onnx")
    bundle = addnorm.load(tmp_path / "bundle")
    assert bundle.evaluate(old)["on_training_rows"] and bundle.evaluate(new)["rows"] == 150
    assert 75 < bundle.evaluate(pl.concat([old, new]))["rows"] < 150  # Its record matches many rows that it never saw.


def test_a_score_on_training_rows_is_not_what_to_expect(run, tmp_path):
    readings(300, 0).write_csv("old.csv")
    stated = json.loads(run("fit", "old.csv", "--out", "model", "--steps", 20, "--json").stdout)["metrics"]
    found = json.loads(run("evaluate", "model", "old.csv", "--json").stdout)
    assert (found["on_training_rows"], found["interval"], found["validation_metrics"]) == (True, None, stated)
    lines = run("evaluate", "model", "old.csv").stdout.splitlines()
    assert "says nothing about new data" in lines[0] and f"{stated['accuracy']:.4f}" in lines[2]
    run("report", "model", "--data", "old.csv", "--out", "page.html")
    top = (tmp_path / "page.html").read_text(encoding="utf-8").split('id="verdict"')[1].split("</section>")[0]
    assert "says nothing about new data" in top and f"{stated['accuracy']:.1%}" in top and "expect" not in top
    again = json.loads(run("fit", "old.csv", "--base", "model", "--out", "again", "--steps", 2, "--json").stdout)
    assert again["on_training_rows"] and run("predict", "again", "old.csv", "--coverage", 0.9).exit_code == 2


def test_training_rows_are_recognised_after_a_spreadsheet_has_saved_them():
    days = [(2021, 1 + n % 12, 1 + n % 28) for n in range(200)]
    rows = readings(200, 0).with_columns(day=pl.Series(["{}-{:02}-{:02}".format(*day) for day in days]))
    model = addnorm.fit(rows, "y", steps=5, verbose=False)
    saved = {"day": ["{}/{}/{}".format(*day) for day in days], "other": [f"{one:.5f}" for one in rows["other"]]}
    assert model.evaluate(rows.with_columns(pl.DataFrame(saved)))["on_training_rows"]


def test_a_column_of_error_values_is_an_error(reader, tmp_path):
    readings(40, 1).with_columns(reading=pl.lit("#REF!")).write_csv(tmp_path / "new.csv")
    with pytest.raises(DataError, match=r"column 'reading'.*#REF!"):
        reader.predict(tmp_path / "new.csv")


def test_a_translation_model_knows_its_training_pairs():
    pairs = make_pairs(400).unique(maintain_order=True)
    model = addnorm.fit(pairs[:150], pairs.columns[1], task="translate", steps=2, verbose=False)
    assert model.evaluate(pairs[:30], beam=1)["on_training_rows"]
    assert model.evaluate(pairs[120:175], beam=1)["rows"] == 25


def test_pretraining_holds_out_only_what_its_base_never_saw(tmp_path, notices):
    rng = np.random.default_rng(0)
    documents = [["".join(rng.choice(list("春夏秋冬山水风云花草"), 12)) + "。" for _ in range(4)] for _ in range(200)]
    corpus, options = write_corpus(tmp_path / "a.txt", documents), {"steps": 1, "verbose": False}
    first = addnorm.pretrain(corpus, width=16, layers=1, out=tmp_path / "base", **options)
    held = first.summary["split"]["valid"]
    assert first.evaluate(corpus)["rows"] == held and said(notices, f"only {held} other documents")
    second = addnorm.pretrain(corpus, base=tmp_path / "base", seed=1, valid_share=0.3, **options)
    assert second.summary["split"]["valid"] == held and "on_training_rows" not in second.summary
    other = write_corpus(tmp_path / "b.txt", [[line[::-1] for line in lines] for lines in documents[:30]])
    whole = addnorm.pretrain(corpus, valid=other, width=16, layers=1, out=tmp_path / "whole", **options)
    assert whole.evaluate(corpus)["on_training_rows"]
    assert addnorm.pretrain(corpus, base=tmp_path / "whole", **options).summary["on_training_rows"]
    whole.report(tmp_path / "page.html", other)
    assert "before training" not in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_copies_of_a_document_stay_on_one_side(tmp_path):
    documents = list({tuple(lines): None for lines in make_documents(100)})
    assert addnorm.inspect(write_corpus(tmp_path / "a.txt", documents * 3))["split"]["valid"] % 3 == 0


def test_a_busy_machine_trains_the_same_weights(tmp_path, tiny_bert, monkeypatch):
    def weights(name, seconds):
        monkeypatch.setattr(training, "measure_speed", lambda *_: Speed(seconds, seconds / 100))
        addnorm.fit(make_reviews(120), "label", base=tiny_bert, few_labels=False, report=False, out=tmp_path / name)
        return (tmp_path / name / "weights.safetensors").read_bytes()

    assert weights("idle", 0.001) == weights("busy", 500.0)


@pytest.mark.parametrize("count", [1, 40])
def test_a_column_that_cannot_be_read_is_an_error(reader, count):
    with pytest.raises(DataError, match=r"column 'reading'.*cannot be read.*g/l"):
        reader.predict(readings(count, 1).with_columns(pl.col("reading").cast(str) + " g/l"))


def test_a_column_that_has_lost_its_unit_is_an_error():
    rng = np.random.default_rng(0)
    km, share, price = rng.uniform(1, 20, 200).round(1), rng.uniform(5, 60, 200).round(1), rng.uniform(5e4, 9e4, 200)
    rows = pl.DataFrame({"km": [f"{one}万公里" for one in km], "rate": [f"{one}%" for one in share], "price": price})
    model = addnorm.fit(rows.with_columns(y=km + rng.normal(size=200)), "y", steps=5, verbose=False)
    for name, cells in {"km": km, "rate": share, "price": price / 1e4}.items():
        with pytest.raises(DataError, match=f"column '{name}'"):
            model.predict(rows.with_columns(pl.Series(name, cells))[:5])
    in_full = rows.with_columns(km=pl.Series([f"{one * 1e4:,.0f}公里" for one in km]), rate=share / 100)
    np.testing.assert_allclose(model.predict(in_full)["prediction"], model.predict(rows)["prediction"], atol=1e-4)


def test_dotted_dates_are_day_first():
    months = [(year, month) for year in (2021, 2022, 2023) for month in range(1, 13)]
    rows = pl.DataFrame({"Monat": [f"01.{m:02}.{y}" for y, m in months], "y": np.sin(np.arange(36.0))})
    iso = rows.with_columns(Monat=pl.Series([f"{y}-{m:02}-01" for y, m in months]))
    for train in (rows, iso):
        model = addnorm.fit(
            train, "y", steps=5, valid=iso.with_columns(pl.col("Monat").str.replace("-01$", "-15")), verbose=False
        )
        assert model.rows.hints["Monat"].range == ["2021-01-01", "2023-12-01"]
        assert model.predict(rows)["prediction"].equals(model.predict(iso)["prediction"])


def test_drift_names_a_half_empty_column_and_values_below_the_minimum(reader):
    blank = readings(80, 1).with_columns(pl.when(pl.int_range(80) % 2 == 0).then("reading"))
    assert "reading" in reader.drift(blank)["drifted"]
    assert reader.drift(readings(300, 1))["drifted"] == []
    assert "reading" in reader.drift(readings(80, 1).with_columns(pl.col("reading").cast(str) + " g/l"))["drifted"]
    rows = readings(400, 0).with_columns(refund=pl.Series([0.0] * 360 + list(range(1, 41))).shuffle(0))
    model = addnorm.fit(rows, "y", steps=5, verbose=False)
    found = model.drift(rows.with_columns(pl.col("refund").replace(0, -500)))
    assert "below the training minimum of 0" in found["columns"]["refund"]["change"] and "refund" in found["drifted"]


def test_going_on_keeps_the_positive_class_and_the_costs(tmp_path):
    def rows(seed, limit):
        return readings(300, seed).with_columns(
            y=pl.when(pl.col("reading") + pl.col("other") > limit).then(pl.lit("Yes")).otherwise(pl.lit("No"))
        )

    for name, given in {"rare": {}, "costly": {"cost": "Yes=4"}}.items():
        addnorm.fit(rows(0, 1), "y", steps=5, out=tmp_path / name, verbose=False, **given)
        model = addnorm.fit(rows(1, -1), "y", base=tmp_path / name, steps=5, verbose=False)
        assert model.summary["positive"] == "Yes" and ("cost" in model.summary["metrics"]) == bool(given)


def test_a_save_that_fails_keeps_the_training(run, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    readings(200, 0).write_csv("old.csv")
    run("fit", "old.csv", "--out", "whole", "--steps", 30)
    with monkeypatch.context() as patch:
        patch.setattr(Saved, "write_weights", full_disk)
        failed = run("fit", "old.csv", "--out", "model", "--steps", 30)
    assert failed.exit_code == 2 and "--resume" in failed.stderr
    assert "Resuming from step 30 of 30" in run("fit", "old.csv", "--out", "model", "--resume", "--json").stdout
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in ("whole", "model")}) == 1
