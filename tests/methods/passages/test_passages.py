"""Long documents: choosing their passages, and models that read those."""

import re

import numpy as np
import polars as pl
import pytest
from conftest import BAD, FILLER, GOOD, ctrl_c_at, make_reviews, said
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm.core.stored import DamagedFile
from addnorm.data.text.passages import best_window, best_windows, joined_passages, place_in_text
from addnorm.data.text.units import HashTable, Units

SHORT = {"max_length": 48, "verbose": False}


def make_contracts(rows, seed=0):
    """A clause of two characters, far from both ends, decides the label."""
    rng, found = np.random.default_rng(seed), []
    for label in rng.choice(["好", "差"], rows):
        text, place = "".join(rng.choice(list(FILLER), 200)), int(rng.integers(60, 140))
        clause = "".join(rng.choice(list(GOOD if label == "好" else BAD), 2))
        found.append({"label": label, "text": text[:place] + clause + text[place:]})
    return pl.DataFrame(found)


@pytest.fixture(scope="module")
def contracts(tmp_path_factory, tiny_bert):
    out = tmp_path_factory.mktemp("models") / "contracts"
    addnorm.fit(make_contracts(200), "label", out=out, base=tiny_bert, steps=10, **SHORT)
    return out


@given(st.lists(st.text("aBİé1 ,\n北京😀", max_size=12), max_size=5))
def test_units_are_words_or_single_characters(texts):
    units = Units.of(texts)
    expected = [(row, *one.span()) for row, text in enumerate(texts) for one in re.finditer(r"[aBİé1]+|\S", text)]
    assert list(zip(units.rows, units.starts, units.ends, strict=True)) == expected
    words = [texts[row][start:end].replace("İ", "I").lower() for row, start, end in expected]
    assert len(set(zip(words, units.hashes, strict=True))) == len(set(words)) == len(set(units.hashes))


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=30))
def test_the_best_window_is_that_of_an_exhaustive_search(scores):
    start, end = best_window(np.array(scores), 30)
    every = (sum(scores[a:b]) for b in range(len(scores) + 1) for a in range(b))
    assert start < end and sum(scores[start:end]) == max(every)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=200), st.integers(1, 4), st.integers(8, 60))
def test_windows_fit_their_room_and_their_offsets_lead_back_to_the_text(scores, count, room):
    windows, text = best_windows(np.array(scores), count, 16, room), "".join(chr(0x4E00 + n) for n in range(200))
    assert 0 < sum(end - start for start, end in windows) <= room
    for at, character in enumerate(joined_passages(text, windows)):
        place = text.find(character)
        assert place_in_text(windows, at, at + 1) == (None if place < 0 else (place, place + 1))


@pytest.mark.parametrize("packed", ["", "not base64!", "AAAA", HashTable.of(np.ones(4)).packed[:-8]])
def test_a_damaged_table_is_refused(packed):
    with pytest.raises(DamagedFile):
        HashTable(packed)


def test_a_clause_in_the_middle_decides_and_is_shown(contracts):
    test = make_contracts(40, seed=1).with_columns(text="  " + pl.col("text"))
    found = addnorm.load(contracts).predict(test, explain=True)
    assert (found["prediction"] == test["label"]).all()
    for row in found.iter_rows(named=True):
        assert re.search(f"[{GOOD}{BAD}]{{2}}", row["passage"]) and len(row["passage"]) < 70
        assert all(row["text"][one["start"] : one["end"]] == one["input"] for one in row["explanation"])
        assert set(row["explanation"][0]["input"]) & set(GOOD + BAD)


def test_short_and_empty_texts_are_read_whole(contracts):
    found = addnorm.load(contracts).predict({"text": ["今天好香", None]}, explain=True)
    assert found["passage"].to_list() == ["今天好香", ""] and found["prediction"][0] == "好"


@pytest.mark.parametrize("form", [{}, {"int8": True}, {"max_size": "140KB"}])
def test_a_bundle_chooses_the_same_passages(contracts, tmp_path, form):
    model, test = addnorm.load(contracts), make_contracts(60, seed=2)
    facts = model.export(tmp_path / "bundle", format="onnx", **form, **({"data": test} if form else {}))
    assert "passages" in facts["outside_graph"][0]
    assert addnorm.load(tmp_path / "bundle").predict(test)["prediction"].equals(test["label"])


def test_a_validation_file_is_read_by_its_passages(tiny_bert):
    model = addnorm.fit(make_contracts(80), "label", valid=make_contracts(30, seed=4), base=tiny_bert, **SHORT)
    assert "passages" in model.summary and model.summary["metrics"]["accuracy"] > 0.9


def test_labels_that_follow_no_rule_get_no_good_score(tiny_bert):
    rng = np.random.default_rng(0)
    texts = ["".join(map(chr, rng.integers(0x4E00, 0x5200, 150))) for _ in range(200)]
    model = addnorm.fit({"text": texts, "label": rng.integers(2, size=200)}, "label", base=tiny_bert, **SHORT)
    assert model.summary["metrics"]["accuracy"] < 0.66 and model.summary["split"] == {"train": 160, "valid": 40}


def test_a_topic_is_left_to_the_whole_text(tiny_bert, notices):
    rng, letters = np.random.default_rng(0), np.array([chr(0x4E00 + n) for n in range(60)])
    shares = np.linspace(0.6, 1.4, 60) / 60
    texts = ["".join(rng.choice(letters, 400, p=shares[:: 1 - 2 * (row % 2)])) for row in range(90)]
    model = addnorm.fit({"text": texts, "label": ["甲", "乙"] * 45}, "label", base=tiny_bert, steps=2, **SHORT)
    assert "passages" not in model.summary and said(notices, "no passage says more")


def test_short_texts_and_a_given_truncation_choose_no_passages(run, tmp_path):
    make_contracts(60).write_csv(tmp_path / "long.csv")
    make_reviews(40).write_csv(tmp_path / "short.csv")
    flags = ("--target", "label", "--max-length", 48)
    assert "Passages" in run("inspect", "long.csv", *flags).stdout
    assert "Passages" not in run("inspect", "short.csv", *flags).stdout
    assert "Passages" not in run("inspect", "long.csv", *flags, "--set", "truncate=head").stdout


def test_a_model_that_goes_on_from_few_new_rows_keeps_its_passages(contracts):
    model, test = (
        addnorm.fit(make_contracts(30, seed=6), "label", base=contracts, steps=2, verbose=False),
        make_contracts(20, seed=7),
    )
    passages = [one.predict(test, explain=True)["passage"] for one in (model, addnorm.load(contracts))]
    assert passages[0].equals(passages[1])


def test_a_resumed_run_ends_as_an_unbroken_one(contracts, tiny_bert, tmp_path):
    rows, test = make_contracts(200), make_contracts(10, seed=5)
    with ctrl_c_at(4):
        addnorm.fit(rows, "label", out=tmp_path / "m", base=tiny_bert, steps=10, **SHORT)
    resumed = addnorm.fit(rows, "label", out=tmp_path / "m", resume=True, verbose=False)
    expected = addnorm.load(contracts).predict(test, effort="full")["confidence"]
    np.testing.assert_allclose(resumed.predict(test, effort="full")["confidence"], expected, atol=1e-6)
