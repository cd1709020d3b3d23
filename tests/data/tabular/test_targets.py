"""Targets and columns that are easy to misread: class codes, stray words, units, and leaks beside text."""

import numpy as np
import openpyxl
import pytest
from conftest import said

import addnorm
from addnorm import AddnormError
from addnorm.data.tabular.target import rows_in_another_unit

RNG = np.random.default_rng(0)
CLASSES = np.repeat(np.arange(40), 8)
WORDS = ["".join(map(chr, RNG.integers(0x4E00, 0x5E00, 4))) for _ in range(40)]
TEXTS = [f"请问{WORDS[n]}怎么办理{chr(0x6000 + place)}" for place, n in enumerate(CLASSES)]
POINTS = RNG.normal(size=(40, 4))[CLASSES] + RNG.normal(0, 0.1, (320, 4))
NOISE = RNG.normal(size=320)


@pytest.mark.parametrize(
    ("inputs", "name", "values", "task"),
    [
        ({"text": TEXTS}, "y", CLASSES, "classify"),
        ({"text": TEXTS}, "行业", 1000 + 37 * CLASSES, "classify"),
        (dict(zip("abcd", POINTS.T, strict=True)), "species", CLASSES + 1, "classify"),
        ({"x": NOISE}, "category_id", 7 * CLASSES, "classify"),
        ({"x": NOISE}, "label", CLASSES, "classify"),
        ({"x": CLASSES + 2 * NOISE}, "label", CLASSES, "regress"),
        ({"x": CLASSES + 2 * NOISE}, "rings", CLASSES, "regress"),
        ({"x": CLASSES, "z": NOISE}, "y", CLASSES, "regress"),
        ({"x": NOISE}, "y", CLASSES, "regress"),
        ({"route": [WORDS[n] for n in CLASSES]}, "fare", 103 + 7 * CLASSES, "regress"),
        ({"x": CLASSES + 2 * NOISE}, "lines_of_code", 3 * CLASSES, "regress"),
        ({"text": TEXTS}, "价格", 100 + 20 * CLASSES, "regress"),
    ],
)
def test_many_whole_numbers_are_classes_only_if_they_behave_as_codes(inputs, name, values, task):
    assert addnorm.inspect({**inputs, name: values}, name)["task"] == task


SECTIONS = [f"{chapter}.{section}" for chapter in (1, 2, 3) for section in range(1, 11)] * 10


def test_dotted_codes_are_classes_and_categories_and_are_written_as_they_were(run, tmp_path):
    lines = [f"{n % 30 + noise / 9:.3f},{code}" for n, (noise, code) in enumerate(zip(NOISE, SECTIONS, strict=False))]
    (tmp_path / "a.csv").write_text("\n".join(["x,section", *lines]))
    assert addnorm.inspect(tmp_path / "a.csv")["columns"]["section"]["reason"] == "30 distinct values"
    model = addnorm.fit(tmp_path / "a.csv", "section", steps=40, out=tmp_path / "m", report=False, verbose=False)
    assert model.task == "classify" and model.rows.predictor.task.classes == SECTIONS[:30]
    run("predict", "m", "a.csv", "--out", "out.xlsx")
    _, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert [row[1] for row in rows] == SECTIONS
    assert [row[2] for row in rows] == model.predict(tmp_path / "a.csv")["prediction"].to_list()


@pytest.mark.parametrize(
    ("values", "task", "is_guessed"),
    [
        ([*SECTIONS[:297], "4", "#N/A", "other"], "classify", False),
        ([code for code in SECTIONS * 2 if code[2:] != "10"][:300], "classify", True),
        ([f"{1.1 + n % 29 / 10:.1f}" for n in range(300)], "regress", False),
        ([f"{1.1 + n % 29 / 10:g}" for n in range(299)] + ["1.10"], "regress", False),
        ([f"{1.1 + n % 9 / 10:.2f}" for n in range(300)], "regress", False),
        ([1.1 + n % 9 / 10 for n in range(300)], "regress", False),
        (["1.2", "1.4", "1.6", "1.8", "2.4", "3.5"] * 50, "regress", False),
    ],
)
def test_decimals_stay_numbers_and_guessed_codes_are_told(values, task, is_guessed):
    facts = addnorm.inspect({"x": NOISE[:300], "y": values}, "y")
    assert (facts["task"], bool(said(facts["warnings"], "read as codes"))) == (task, is_guessed)


@pytest.mark.parametrize("last", [10, 12])
def test_codes_that_a_spreadsheet_has_merged_stop_training_until_the_user_chooses(last):
    codes = [float(f"{chapter}.{section}") for chapter in (1, 2, 3) for section in range(1, last + 1)] * 10
    rows = {"x": NOISE[:300], "code": codes[:300]}
    for target, choice in (("code", "--task classify"), ("x", "--type 'code=category'")):
        with pytest.raises(AddnormError, match=f"'code'.*saved 1.10 as 1.1.*{choice}"):
            addnorm.inspect(rows, target)
    assert addnorm.inspect(rows, "code", task="classify")["task"] == "classify"
    assert addnorm.inspect(rows, "x", types={"code": "category"})["columns"]["code"]["type"] == "category"


def test_a_few_words_in_a_numeric_target_count_as_empty(notices):
    rows = {"x": list(range(30)), "price": [str(n * 1.5) if n % 10 else "ask us" for n in range(30)]}
    model = addnorm.fit(rows, "price", steps=1, verbose=False)
    assert (model.task, model.evaluate(rows)["rows"]) == ("regress", 27)
    assert said(notices, "3 cells ('ask us')", "count as empty")
    with pytest.raises(AddnormError, match="not a number"):
        addnorm.inspect({"x": [1, 2, 3, 4], "y": ["1", "a", "b", "c"]}, "y", task="regress")


def test_a_multiplier_that_only_training_or_only_prediction_has_is_refused(tmp_path, notices):
    rows = {"rate": [f"{n}%" for n in range(30)], "cost": [f"{n + 1}万" for n in range(30)], "area": NOISE[:30]}
    addnorm.fit({**rows, "y": NOISE[30:60]}, "y", steps=1, out=tmp_path / "m", report=False, verbose=False)
    model = addnorm.load(tmp_path / "m")
    model.predict({"rate": ["10%", "0"], "cost": ["2万", "1亿"], "area": [1, 2]})
    assert not said(notices, "training cells")
    for name, cell, words in [
        ("rate", 10, "have %.*read as 10"),
        ("cost", "2", "have 万"),
        ("area", "3万", "plain.*30000"),
    ]:
        with pytest.raises(addnorm.AddnormError, match=f"'{name}'.*{words}"):
            model.predict({"rate": ["10%"], "cost": ["2万"], "area": [1], name: [cell]})


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1Fam"] * 90 + ["Duplex", "Twnhs"] * 5, "category"),
        (["1Story", "2Story"] * 45 + ["1.5Fin", "SLvl"] * 5, "category"),
        (["0", "1", "2"] * 30 + ["3+"] * 10, "category"),
        (["1年", "2年"] * 50, "number"),
        (["1", "2", "3"] * 33 + ["2o"], "number"),
    ],
)
def test_codes_that_only_start_with_a_digit_are_a_category(cells, kind):
    assert addnorm.inspect({"x": cells})["columns"]["x"]["type"] == kind


def test_a_target_value_in_another_unit_gets_a_warning_but_a_long_tail_does_not():
    prices = np.random.default_rng(0).lognormal(15, 0.5, 200)
    prices[7] = 129.5
    assert said(addnorm.inspect({"x": NOISE[:200], "y": prices}, "y")["warnings"], "129.5", "row 8", "another unit")
    for seed in range(50):
        rng = np.random.default_rng(seed)
        for values in (rng.lognormal(5, 2, 300), rng.normal(size=300), rng.poisson(3, 300).astype(float)):
            assert len(rows_in_another_unit(values)) <= (abs(values) < 1e-3).sum()


@pytest.mark.parametrize("others", [{}, {"size": NOISE[:120]}])
@pytest.mark.parametrize("variety", [120, 4])
def test_a_leak_does_not_cost_the_user_their_text(others, variety):
    texts = [f"{['送得很快', '等了太久'][n % 2]}的第{chr(0x6000 + n % variety)}单" for n in range(120)]
    rows = {"text": texts, "label": [0, 1] * 60, **others}
    alone = addnorm.inspect(rows)["columns"]["text"]["type"]
    facts = addnorm.inspect({**rows, "name": ["good", "bad"] * 60})
    assert facts["columns"]["text"]["type"] == alone == ("ignored" if others and variety == 4 else "text")
    assert said(facts["warnings"], "'name' copies the target")
