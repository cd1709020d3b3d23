"""Which files `--out` may replace."""

import os
import shutil
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from conftest import make_homes, make_reviews

import addnorm
from addnorm import AddnormError

COMMANDS = {
    "predict MODEL a.csv": "out.csv out.xlsx out.jsonl out.parquet",
    "embed MODEL a.csv": "out.npy out.tsv",
    "similar MODEL a.csv": "out.csv",
    "suggest MODEL pool.csv --top 3": "out.xlsx",
    "audit homes.csv --target price": "out.csv",
    "attention MODEL --text 很好": "out.html",
    "report MODEL": "out.html",
    "compare homes.csv --target price --vary dropout=0,0.1 --steps 2 --seeds 2": "out.svg",
}
CASES = [(line, out) for line, outs in COMMANDS.items() for out in outs.split()]


@pytest.fixture
def write(run, reviews_model):
    make_reviews(8).write_csv("a.csv")
    make_reviews(30, 5).drop("label").write_csv("pool.csv")
    make_homes(30).write_csv("homes.csv")

    def write(line, out, *more):
        return run(*(reviews_model if word == "MODEL" else word for word in line.split()), "--out", out, *more)

    return write


def is_refused(write, line, out):
    before, result = Path(out).read_bytes(), write(line, out)
    return result.exit_code == 2 and "--overwrite" in result.stderr and Path(out).read_bytes() == before


@pytest.mark.parametrize(("line", "out"), CASES)
def test_only_the_commands_own_untouched_output_is_replaced(write, line, out):
    Path(out).write_text("a,b\n1,2\n")
    assert is_refused(write, line, out)
    assert write(line, out, "--overwrite").exit_code == write(line, out).exit_code == 0
    with Path(out).open("ab") as file:
        file.write(b"checked\n")
    assert is_refused(write, line, out)


@pytest.mark.parametrize(("line", "out"), [case for case in CASES if not case[0].startswith("compare")])
def test_an_output_that_has_no_record_is_known_by_its_form(write, monkeypatch, tmp_path, line, out):
    write(line, out)
    os.utime(out, (0, 0))
    monkeypatch.setenv("ADDNORM_CACHE", str(tmp_path / "another"))
    assert is_refused(write, line, out) == (line.startswith("suggest") or out == "out.npy")


@pytest.mark.parametrize("out", ["out.csv", "out.xlsx", "out.npy"])
def test_two_cache_folders_take_turns_and_an_edit_still_shows(write, monkeypatch, tmp_path, out):
    for night, cache in enumerate("abab"):
        monkeypatch.setenv("ADDNORM_CACHE", str(tmp_path / cache))
        make_reviews(8 + night).write_csv("a.csv")
        assert write("embed MODEL a.csv", out).exit_code == 0
    Path(out).write_bytes(Path(out).read_bytes()[:-2] + b"x\n")
    assert is_refused(write, "embed MODEL a.csv", out)


def test_an_output_that_lost_its_time_is_known_by_its_record(write):
    write("embed MODEL a.csv", "out.npy")
    os.utime("out.npy", (0, 0))
    assert write("embed MODEL a.csv", "out.npy").exit_code == 0


@pytest.mark.parametrize("inputs", [["id"], ["review"], ["review", "label"]])
def test_a_foreign_table_with_a_column_of_the_same_name_is_kept(write, inputs):
    frame = make_reviews(8).with_row_index("id").select(inputs)
    frame.with_columns(prediction=0.3).write_csv("a.tsv", separator="\t", include_bom=True)
    frame.with_columns(prediction=0.3).write_ndjson("a.jsonl")
    frame.with_columns(prediction=0.3).write_parquet("a.parquet")
    assert all(is_refused(write, "predict MODEL a.csv", name) for name in ("a.tsv", "a.jsonl", "a.parquet"))
    pl.DataFrame({"doc": ["a"], "embedding": [[1.0, 2.0]]}).write_parquet("b.parquet")
    assert is_refused(write, "embed MODEL a.csv", "b.parquet")


def test_work_on_a_copy_of_an_output_is_kept(write):
    line = "predict MODEL a.csv"
    write(line, "out.csv")
    write(line, "out.xlsx")
    for name, frame in {
        "last.csv": pl.read_csv("out.csv").with_columns(ok=1),
        "first.csv": pl.read_csv("out.csv").select(pl.lit(1).alias("ok"), pl.all()),
    }.items():
        frame.write_csv(name, include_bom=True)
    Path("excel.csv").write_bytes(Path("out.csv").read_bytes().replace(b"\n", b"\r\n"))
    (book := openpyxl.load_workbook("out.xlsx")).active["A2"] = "corrected"
    book.save("copy.xlsx")
    assert all(is_refused(write, line, name) for name in ("last.csv", "first.csv", "excel.csv", "copy.xlsx"))


def test_another_commands_output_is_kept(write):
    write("similar MODEL a.csv", "out.csv")
    write("report MODEL", "out.html")
    assert is_refused(write, "predict MODEL a.csv", "out.csv")
    assert is_refused(write, "attention MODEL --text 很好", "out.html")


def test_an_input_is_never_written_over(write):
    write("predict MODEL a.csv", "out.csv")
    Path("link.csv").hardlink_to("out.csv")
    for line in ("predict MODEL out.csv", "embed MODEL link.csv", "similar MODEL a.csv --to out.csv"):
        assert "never written over" in write(line, "out.csv", "--overwrite").stderr


def test_the_refusal_comes_before_the_work(write):
    Path("out.csv").write_text("mine")
    assert is_refused(write, "predict no-such-model a.csv", "out.csv")
    assert "cannot be written" in write("predict no-such-model a.csv", "a.csv/out.csv").stderr


def test_a_models_own_report_is_replaced_after_training_again(run, homes_model, reviews_model):
    for model in (homes_model, reviews_model):
        shutil.rmtree("m", ignore_errors=True)
        shutil.copytree(model, "m")
        assert run("report", "m").exit_code == 0


def test_python_takes_overwrite(tmp_path, reviews_model):
    model, page, picture = addnorm.load(reviews_model), tmp_path / "a.html", tmp_path / "a.png"
    comparing = {"vary": {"dropout": [0, 0.1]}, "steps": 2, "seeds": 2, "verbose": False}
    for path, call in (
        (page, lambda **more: model.report(page, **more)),
        (page, lambda **more: model.attention("很好", out=page, **more)),
        (picture, lambda **more: addnorm.compare(make_homes(30), "price", out=picture, **comparing, **more)),
    ):
        path.write_text("mine")
        with pytest.raises(AddnormError, match="overwrite"):
            call()
        call(overwrite=True)
        assert path.read_bytes() != b"mine"


def test_the_demo_touches_no_file_of_the_users(run):
    Path("demo").mkdir()
    Path("demo/train.csv").write_text("mine")
    assert run("demo", "--out", "demo").exit_code == 2
    assert [path.read_text() for path in Path("demo").iterdir()] == ["mine"]
