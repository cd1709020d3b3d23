"""The one training flow: the registry of tasks, and the plan that a resumed run reads."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import (
    RELEASED,
    ctrl_c_at,
    make_complaints,
    make_documents,
    make_entities,
    make_homes,
    make_listings,
    make_pairs,
    make_questions,
    make_reviews,
    said,
)

import addnorm
from addnorm import AddnormError
from addnorm.core.notices import collect
from addnorm.tasks import TASKS

SMALL = {"width": 16, "layers": 1}
CORPUS = {"text": ["".join(lines) for lines in make_documents(40)]}
RUNS = {
    "classify": (make_homes(80).with_columns(id=pl.int_range(80)), {"target": "city", "class_weight": "balanced"}),
    "regress": (make_listings(80), {"target": "price", "size": "tiny", **SMALL}),
    "multilabel": (make_complaints(60), {"valid": make_complaints(20, 1), **SMALL}),
    "tag": (make_entities(40), SMALL),
    "answer": (make_questions(40, unanswerable=0.2), SMALL),
    "translate": (make_pairs(60), {"target": "en", "valid": make_pairs(10, 1), "max_length": 30, **SMALL}),
    "forecast": (make_homes(60).with_columns(week=pl.int_range(60)), {"target": "price", "horizon": 2, "hidden": [8]}),
    "match": (make_pairs(60), {"task": "match", "target": "en", "base": RELEASED / "format-7" / "few-entities"}),
    "pretrain": (CORPUS, {"max_length": 24, "valid": {"text": CORPUS["text"][:5]}, **SMALL}),
}


def start(task, out, **more):
    data, settings = RUNS[task]
    train = addnorm.pretrain if task == "pretrain" else addnorm.fit
    return train(data, out=out, steps=6, validate_every=3, verbose=False, **settings | more)


def stored(folder):
    """A model folder's files, without the timings."""
    manifest = json.loads((folder / "model.json").read_bytes())
    manifest["summary"] |= {"training_seconds": None, "estimated_seconds": None}
    for effort in manifest["summary"].get("efforts", {}).values():
        del effort["rows_per_second"]
    return manifest, (folder / "weights.safetensors").read_bytes()


@pytest.fixture
def toy_task():
    yield runpy.run_path(str(Path(__file__).with_name("toy_task.py")))["Count"]
    del TASKS["count"]


def test_a_task_from_one_file_trains_saves_resumes_and_predicts(toy_task, run, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 600)
    pl.DataFrame({"x": x, "visits": rng.poisson(3 + 20 * x**2)}).write_csv("visits.csv")
    words = ["fit", "visits.csv", "--target", "visits", "--task", "count", "--steps", 60]
    assert "baseline: linear" in run(*words, "--out", "whole", "--verbose").stdout
    with ctrl_c_at(25):
        addnorm.fit("visits.csv", "visits", task="count", steps=60, out="resumed", verbose=False)
    assert said(json.loads(run(*words, "--out", "resumed", "--resume", "--json").stdout)["warnings"], "from step 26")
    assert stored(tmp_path / "resumed")[1] == stored(tmp_path / "whole")[1]

    model = addnorm.load("resumed")
    assert (model.task, model.summary["not_beaten"]) == ("count", [])
    assert model.predict([-0.9, 0.0, 0.9])["prediction"].to_list() == pytest.approx([19.2, 3, 19.2], rel=0.25)
    assert "mae" in run("evaluate", "resumed", "visits.csv").stdout
    report = (tmp_path / "resumed" / "report.html").read_text(encoding="utf-8")
    assert 'id="residuals"' in report and "clearly better" in report
    pl.DataFrame({"x": -x, "visits": rng.poisson(3 + 20 * x**2)}).write_csv("others.csv")
    assert run("report", "resumed", "--data", "others.csv", "--out", "again.html").exit_code == 0
    assert "clearly better" in (tmp_path / "again.html").read_text(encoding="utf-8")  # A lower error is the better one.


def test_a_task_that_is_not_registered_is_refused_by_name(homes_model, tmp_path):
    with pytest.raises(
        AddnormError, match=r"expected one of classify, regress, tag, answer, multilabel, translate, forecast, match\."
    ):
        addnorm.fit(make_homes(50), "price", task="count")
    manifest = shutil.copytree(homes_model, tmp_path / "m") / "model.json"
    manifest.write_bytes(manifest.read_bytes().replace(b'"name": "regress"', b'"name": "count"'))
    with pytest.raises(AddnormError, match="has the task 'count'"):
        addnorm.load(tmp_path / "m")


def test_every_task_has_a_run_here():
    assert set(TASKS) == set(RUNS)


@pytest.mark.parametrize("task", RUNS)
@pytest.mark.usefixtures("brief_ensembles")
def test_a_resumed_run_reads_its_plan_and_decides_nothing(tmp_path, monkeypatch, task):
    with collect(muted=True) as expected:
        assert start(task, tmp_path / "whole").task == task
    with ctrl_c_at(4):
        start(task, tmp_path / "resumed")
    preparing = ("neural.method.NetworkMethod.prepare", "cascade.method.fit_ngram_model", "mixed.method.EnsembleMethod")
    for deciding in (
        "pipeline.attempt.choose",
        "pipeline.legacy.rebuild_plan",
        *(f"methods.{one}" for one in preparing),
    ):
        monkeypatch.setattr(f"addnorm.{deciding}", None)
    with collect(muted=True) as notices:
        start(task, tmp_path / "resumed", resume=True)
    assert stored(tmp_path / "resumed") == stored(tmp_path / "whole")
    assert sorted(notices) == sorted([*expected, "Resuming from step 5 of 6."])


@pytest.mark.usefixtures("brief_ensembles")
def test_a_plan_alone_is_enough_to_resume(tmp_path):
    start("regress", tmp_path / "whole")
    with ctrl_c_at(1):
        start("regress", tmp_path / "m")
    (tmp_path / "m.checkpoint" / "state.safetensors").unlink()
    start("regress", tmp_path / "m", resume=True)
    assert stored(tmp_path / "m") == stored(tmp_path / "whole")


def test_fewer_rows_another_vocabulary_or_another_command_is_refused(tmp_path, tiny_bert):
    base, data, out = shutil.copytree(tiny_bert, tmp_path / "base"), make_reviews(60), tmp_path / "m"
    with ctrl_c_at(2):
        addnorm.fit(data, base=base, steps=4, out=out, verbose=False)
    with pytest.raises(AddnormError, match="differs"):
        addnorm.fit(data[:30], out=out, resume=True)
    with pytest.raises(AddnormError, match="differs"):
        addnorm.pretrain(data, out=out, resume=True)
    (base / "vocab.txt").write_bytes((base / "vocab.txt").read_bytes().replace("好".encode(), "妙".encode()))
    with pytest.raises(AddnormError, match="differs"):
        addnorm.fit(data, out=out, resume=True)


@pytest.mark.parametrize("name", ["run.json", "plan.safetensors", "state.safetensors"])
def test_a_damaged_checkpoint_is_named(tmp_path, name):
    with ctrl_c_at(2):
        start("classify", tmp_path / "m")
    (tmp_path / "m.checkpoint" / name).write_bytes(b"{}")
    with pytest.raises(AddnormError, match=f"{name} is damaged"):
        start("classify", tmp_path / "m", resume=True)


def test_an_edited_plan_is_refused(tmp_path):
    with ctrl_c_at(2):
        start("classify", tmp_path / "m")
    saved = json.loads((file := tmp_path / "m.checkpoint" / "run.json").read_bytes())
    del saved["plan"]["split"]["train"]
    file.write_text(json.dumps(saved))
    with pytest.raises(AddnormError, match=r"run\.json is damaged"):
        start("classify", tmp_path / "m", resume=True)


def test_a_refused_resume_keeps_a_plan_that_has_no_state_yet(tmp_path):
    with ctrl_c_at(2):
        start("classify", tmp_path / "m")
    (tmp_path / "m.checkpoint" / "state.safetensors").unlink()
    with pytest.raises(AddnormError, match="differs"):
        addnorm.fit(RUNS["classify"][0][:40], out=tmp_path / "m", resume=True)
    assert (tmp_path / "m.checkpoint" / "run.json").is_file()
