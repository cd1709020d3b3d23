"""What `fit` prints by default, and with `--verbose`."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import ctrl_c_at, make_homes

import addnorm
from addnorm.core import notices as notes
from addnorm.core.messages import LOCALES, Message
from addnorm.report.verdict import verdict_sentence

FIT = "fit", "homes.csv", "--target", "price", "--out", "m", "--steps", "40"


@pytest.fixture
def homes(run):
    """A wide table that draws three notes. The lightest, on the encoding, arises first."""
    rng, rows = np.random.default_rng(0), make_homes(200)
    noise = {f"x{place}": rng.normal(size=200).round(2) for place in range(20)}
    price = pl.when(pl.int_range(200) > 0).then("price")
    table = rows.with_columns(**noise, id=pl.Series([f"H{row:05}" for row in range(200)]), price=price)
    Path("homes.csv").write_text(table.write_csv(), encoding="gbk")


def test_fit_prints_a_short_plan_a_verdict_and_then_each_note_once_by_weight(run, homes, monkeypatch):
    monkeypatch.setattr(notes.logger, "propagate", False)  # As outside pytest, whose handler would take the notes.
    lines = run(*FIT).output.splitlines()
    assert len(lines) <= 25 and lines[0] == "Plan" and "left out: 'id'" in lines[2]
    (verdict,) = [place for place, line in enumerate(lines) if line.startswith("The model's rmse")]
    assert lines[verdict + 2].startswith("The report is in m")
    found = [(place, line) for place, line in enumerate(lines) if line.startswith("Note:")]
    assert min(found)[0] > verdict and len({line for _, line in found}) == len(found)
    places = [next(place for place, line in found if words in line) for words in ("no 'price'", "Not used", "gb18030")]
    assert places == sorted(places)


def test_verbose_prints_everything_and_json_is_the_same_either_way(run, homes):
    shown = run(*FIT, "--verbose").output
    assert all(words in shown for words in ("Columns", "x19", "Schedule", "baseline: mean", "To repeat this run"))
    brief, whole = (json.loads(run(*FIT, "--overwrite", "--json", *flag).stdout) for flag in ([], ["--verbose"]))
    assert (brief["warnings"], brief["metrics"]) == (whole["warnings"], whole["metrics"]) and brief["warnings"]


def test_a_stopped_run_still_gives_its_notes(homes, caplog):
    with ctrl_c_at(2):
        addnorm.fit("homes.csv", "price", out="m", steps=40)
    assert "Not used: 'id'" in caplog.text


@pytest.mark.parametrize(
    ("settings", "verdict", "in_report"),
    [
        ({"steps": 150, "hidden": [48], "dropout": 0}, "clearly better", "It is clearly better"),
        ({"steps": 1, "lr": 1e-6, "trees": False}, "no better than", "it does no better"),
    ],
)
def test_the_verdict_is_the_reports_with_or_without_a_folder(settings, verdict, in_report, tmp_path, capsys):
    for out in (tmp_path / "m", None):
        model = addnorm.fit(make_homes(500), "price", out=out, **settings)
        last = capsys.readouterr().err.splitlines()[-1]
        assert verdict in last and f"{model.summary['metrics']['rmse']:,.0f}" in last
    assert in_report in (tmp_path / "m" / "report.html").read_text("utf-8")


def test_every_weight_names_a_note():
    ids = re.findall('^msgid "(.+)"', (LOCALES / "en/LC_MESSAGES/addnorm.po").read_text("utf-8"), re.MULTILINE)
    starts = [*notes._URGENT, *(start for tier in notes._BY_WEIGHT for start in tier)]
    assert [start for start in starts if not any(id.startswith(start) for id in ids)] == []


@pytest.mark.parametrize(
    ("summary", "notes", "words"),
    [
        ({"leaks": [{"left_out": []}]}, [], "though a column may give the target away"),
        ({}, [Message("", "valid-few-rare-rows")], "mostly chance"),
        ({"not_beaten": ["coin"]}, [], "clearly better than the best simple method .*, though .* a coin"),
        ({"not_beaten": ["unigram"]}, [], "^This model fills masks no better than token frequencies"),
    ],
)
def test_the_verdict_says_what_undermines_a_good_score(summary, notes, words):
    baselines = {"unigram": {"metrics": {"mlm_accuracy": 0.1}}}
    summary = {"task": "pretrain", "not_beaten": [], "split": {"valid": 9}, "baselines": baselines, **summary}
    found = {"rows": 9, "headline": "mlm_accuracy", "metrics": {"mlm_accuracy": 0.6}, "interval": [0.5, 0.7]}
    assert re.search(words, verdict_sentence(summary, found | {"warnings": notes}))
