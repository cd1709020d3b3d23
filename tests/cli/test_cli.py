import csv
import io
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from conftest import make_homes, make_reviews

import addnorm
from addnorm.core.config import Settings
from addnorm.core.shell import command_line


def test_fit_shows_the_plan_then_the_scores_and_the_next_command(run, tiny_bert):
    make_reviews(80).write_csv("reviews.csv")
    result = run("fit", "reviews.csv", "--target", "label", "--base", tiny_bert, "--epochs", 2, "--verbose")
    assert re.search(
        r"review +text.*classify.*64 rows to train.*Chinese.*Device.*8 steps.*about \d+s", result.stderr, re.S
    )
    assert re.search(r"step 8/8 +loss [\d.]+ +[\d,]+ tokens/s +0s left", result.stderr)
    assert re.search(
        r"this model.*majority.*character n-grams.*addnorm predict reviews-model --text", result.stdout, re.S
    )
    assert addnorm.load("reviews-model").classes == ["好评", "差评"]


def test_json_results_follow_the_contract(run, reviews_model):
    make_reviews(30, 1).write_csv("test.csv")
    scores = json.loads(run("evaluate", reviews_model, "test.csv", "--json").stdout)
    assert (scores["task"], scores["rows"]) == ("classify", 30)
    assert set(scores["metrics"]) == {"accuracy", "macro_f1", "roc_auc", "pr_auc", "log_loss"}
    facts = json.loads(run("inspect", "test.csv", "--target", "label", "--json").stdout)
    assert (facts["task"], facts["rows"], facts["columns"]["review"]["type"], facts["warnings"]) == (
        "classify",
        30,
        "text",
        [],
    )
    assert json.loads(run("inspect", reviews_model, "--json").stdout)["target"] == "label"
    answer = json.loads(run("predict", reviews_model, "--text", "今天的饭菜很好", "--json").stdout)
    assert answer["predictions"][0]["prediction"] == "好评"
    assert "prediction: 差评" in run("predict", reviews_model, "--text", "今天的饭菜很差").stdout
    assert "accuracy" in run("inspect", reviews_model).stdout


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl", "parquet", None])
def test_predict_keeps_every_row_and_column(run, homes_model, suffix):
    homes = make_homes(12, 1).with_columns(code=pl.lit("007"))
    Path("new.csv").write_bytes(homes.write_csv().encode("gbk"))
    result = run(
        "predict", homes_model, "new.csv", "--encoding", "gbk", *(["--out", f"out.{suffix}"] if suffix else [])
    )
    if suffix == "xlsx":
        header, *rows = openpyxl.load_workbook("out.xlsx").active.values
    elif suffix in ("jsonl", "parquet"):
        frame = pl.read_ndjson("out.jsonl") if suffix == "jsonl" else pl.read_parquet("out.parquet")
        header, rows = frame.columns, frame.rows()
    else:
        text = Path(f"out.{suffix}").read_text("utf-8-sig") if suffix else result.stdout
        header, *rows = csv.reader(io.StringIO(text), delimiter="\t" if suffix == "tsv" else ",")
    assert list(header) == [*homes.columns, "prediction"]
    assert [(row[2], row[4]) for row in rows] == homes.select("city", "code").rows()
    assert [float(row[5]) for row in rows] == pytest.approx(homes["price"].to_list(), rel=0.05)


def test_a_file_of_predictions_can_be_predicted_again(run, reviews_model):
    make_reviews(5).write_csv("a.csv")
    run("predict", reviews_model, "a.csv", "--out", "b.csv")
    records = json.loads(run("predict", reviews_model, "b.csv", "--json").stdout)["predictions"]
    assert [record["prediction"] for record in records] == [record["prediction_input"] for record in records]


@pytest.mark.parametrize("out", ["p.csv", "p.xlsx", "p.jsonl", "p.parquet"])
def test_column_names_are_never_taken_for_patterns(run, out):
    Path("a.csv").write_text("^a.*$,*,^c$,^y$\n" + make_homes(50).write_csv(include_header=False), "utf-8")
    assert run("fit", "a.csv", "--target", "^y$", "--steps", 2).exit_code == 0
    assert run("predict", "a-model", "a.csv", "--out", out).exit_code == 0
    assert json.loads(run("evaluate", "a-model", out, "--json").stdout)["rows"] == 50
    assert run("predict", "a-model", "--text", 80, "--text", 5, "--text", "北京").stdout.startswith("prediction: 1,")
    assert "part of a model" in run("predict", "a-model", "a.csv", "--out", "a-model/history.jsonl").stderr


def test_a_flag_wins_over_set_which_wins_over_a_config_file(run):
    make_homes(50).write_csv("homes.csv")
    Path("c.toml").write_text(
        'target = "price"\nsteps = 9\nlr = 0.5\nbatch-size = 7\nhidden = [5]\n[types]\nage = "category"'
    )
    flags = ["--config", "c.toml", "--set", "steps=3", "--set", "lr=0.1", "--lr", "0.01", "--json"]
    summary = json.loads(run("fit", "homes.csv", *flags).stdout)
    assert [summary["recipe"][name] for name in ("steps", "lr", "batch_size")] == [3, 0.01, 7]
    assert summary["columns"]["age"]["type"] == "category" and "hidden 5," in summary["network"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit home.csv --target price", "Did you mean 'homes.csv'"),
        ("fit homes.csv --target cost", "no column 'cost'"),
        ("fit homes.csv --target price --lr 1e30", "diverged"),
        ("fit homes.csv --target price --set hidden", "NAME=VALUE"),
        ("fit homes.csv --target price --config none.toml", "none.toml"),
        ("fit homes.csv --target price --out homes.csv --overwrite", "never replaced"),
        ("fit ~$homes.xlsx --target price", "no file"),
        ("evaluate nothing homes.csv", "no model folder"),
        ("predict MODEL", "either a DATA file or --text"),
        ("predict MODEL 送餐太慢了", "use --text"),
        ("predict MODEL --text 1", "needs 3 value"),
        ("predict MODEL homes.csv --out homes.csv", "is the input file"),
        ("predict MODEL homes.csv --out out.doc", ".xlsx"),
        ("demo --out .", "not empty"),
    ],
)
def test_a_mistake_gives_status_2_one_message_and_no_files(run, homes_model, tmp_path, words, message):
    make_homes(50).write_csv("homes.csv")
    result = run(*(homes_model if word == "MODEL" else word for word in words.split()), "--json")
    assert result.exit_code == 2
    assert result.stderr.count("Error:") == 1 and message in result.stderr
    assert message in json.loads(result.stdout)["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["homes.csv"]


def test_each_network_of_the_demo_earns_its_place(run):
    lines = (shown := run("demo", "--out", "demo")).stdout.splitlines()
    assert len(lines) <= 25 and "Note:" not in shown.stderr
    verdicts = [line for line in lines if "The model's" in line]
    assert [bool(re.search("(better than|ahead of) the best simple method [^,]*$", one)) for one in verdicts] == [
        True
    ] * 3
    assert any(line.startswith("  drink ") for line in lines) and "  She will drink tea in Beijing tomorrow." in lines
    assert "她明天在北京喝茶" not in Path("demo/pairs.csv").read_text("utf-8")
    assert openpyxl.load_workbook("demo/predictions.xlsx").active.max_row == 501
    os.chdir("demo")
    for command in re.findall("Try next: addnorm (.*)", shown.stdout):
        assert run(*shlex.split(command)).exit_code == 0
    assert addnorm.inspect("reviews_zh.csv", "label")["language"] == "Chinese"


def python(code, *words, **env):
    command = [sys.executable, "-c", code, *map(str, words)]
    return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True, check=True).stdout


def test_heavy_libraries_are_imported_only_when_needed(tmp_path, tiny_bert, reviews_model, homes_model):
    code = """
import sys
from addnorm.cli.main import app
app(["--help"], standalone_mode=False)
assert not {"torch", "polars", "sklearn"} & set(sys.modules)
data, reviews, homes = sys.argv[1], *sys.argv[3:]
assert not app(["predict", reviews, "--text", "好", "--effort", "low"], standalone_mode=False)
assert not {"scipy", "sklearn", "matplotlib", "addnorm.methods.translation"} & set(sys.modules)
for words in (
    ["predict", homes, data],
    ["predict", reviews, homes + "/history.jsonl", "--explain"],
    ["evaluate", reviews, data, "--target", "mistyped"],
    ["fit", data, "--target", "mistyped", "--out", data + "-model"],
    ["fit", data, "--ignore", "mistyped", "--out", data + "-model"],
):
    assert app([*words, "--json"], standalone_mode=False) == 2
app(["inspect", sys.argv[1], "--target", "label"], standalone_mode=False)
app(["inspect", sys.argv[1], "--column", "review", "--base", sys.argv[2]], standalone_mode=False)
assert "torch" not in sys.modules
import addnorm
addnorm.load_bert(sys.argv[2])
assert "transformers" not in sys.modules
"""
    make_reviews(50).write_csv(tmp_path / "a.csv")
    shown = python(code, tmp_path / "a.csv", tiny_bert, reviews_model, homes_model)
    assert "bert-base-chinese" in shown and len(re.findall('"error": .*column', shown)) == 5


def test_an_ascii_system_reads_and_writes_utf8_and_prints_anything(tmp_path, tiny_bert):
    make_reviews(50).rename({"review": "😡\x1b[2J"}).write_csv(tmp_path / "a.csv")
    words = ["fit", tmp_path / "a.csv", "--target", "label", "--base", tiny_bert, "--steps", 1, "--out", tmp_path / "m"]
    words.append("--verbose")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "\\u597d" in python("from addnorm.cli.main import main; main()", *words, **env)
    assert addnorm.load(tmp_path / "m").classes == ["好评", "差评"]


def test_a_column_name_cannot_steer_the_terminal(run):
    make_homes(50).rename({"age": "a\x1b[2Jb"}).write_csv("a.csv")
    assert "a\\x1b[2Jb" in run("inspect", "a.csv").stdout


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_a_suggested_command_keeps_its_words_through_a_shell():
    words = ["it's $HOME; `id`", "评分", "a b", "*", ""]
    script = 'addnorm() { printf "%s\\n" "$@"; }; ' + command_line(*words)
    assert subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout.decode().splitlines() == words


def test_the_reference_covers_the_public_surface():
    reference = (Path(__file__).parents[2] / "docs/reference.md").read_text("utf-8")
    names = [*(item.name for item in fields(Settings)), *addnorm.__all__]
    assert [name for name in names if not re.search(rf"`(--|addnorm\.)?{name.replace('_', '[-_]')}\b", reference)] == []
