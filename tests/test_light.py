"""The light install, imitated by hiding the libraries that light/pyproject.toml leaves out."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
from conftest import RELEASED

PROGRAM = """
import json, sys
from importlib.machinery import PathFinder
find, absent = PathFinder.find_spec, [*sys.argv[2:], "pyarrow"]
PathFinder.find_spec = lambda name, *more: None if name in absent else find(name, *more)

import addnorm
import polars as pl
from addnorm.cli.main import app

def status(*words):
    return app([*words, "--json"], standalone_mode=False) or 0

released = sys.argv[1]
table, labels, vectors = (f"{released}/format-{name}" for name in ("6/bundle-costs", "5/bundle", "6/embeddings/bundle"))
for bundle in (labels, f"{released}/format-6/bundle", table):
    rows = json.load(open(f"{bundle}/expected.json", encoding="utf-8"))["rows"]
    pl.DataFrame(rows).write_excel("new.xlsx")
    assert status("predict", bundle, "new.xlsx", "--out", "out.parquet", "--overwrite") == 0
    assert status("inspect", bundle) == 0
data = f"{table}/new.csv"
assert status("predict", table, data, "--coverage", "0.8", "--explain", "--out", "out.xlsx") == 0
assert status("embed", vectors, "--text", "a") == 0
assert status("similar", f"{released}/format-7/match/bundle", data, "--column", "plan") == 0
assert status("similar", vectors, data, "--column", "plan") == 0

for words in (["fit", data], ["compare", data], ["evaluate", table, data], ["report", table]):
    assert status(*words) == 2
assert status("predict", f"{released}/format-6/text-cascade", "--text", "a") == 2
model = addnorm.load(table)
import pandas
assert len(model.predict(frame := pandas.read_csv(data))["prediction"]) == len(frame)
for call in ("addnorm.inspect(data, model.target)", "addnorm.Classifier", "from addnorm.nn import MLP"):
    try:
        exec(call)
    except addnorm.AddnormError as error:
        print(error)
status("serve", f"{released}/format-6/bundle", "--port", "0")
"""


def test_a_light_install_predicts_inspects_and_serves_and_otherwise_says_what_to_install(tmp_path):
    light = tomllib.loads((Path(__file__).parents[1] / "light/pyproject.toml").read_text(encoding="utf-8"))
    left_out = light["tool"]["hatch"]["metadata"]["hooks"]["custom"]["left-out"]
    modules = [{"scikit-learn": "sklearn"}.get(name, name) for name in left_out]
    assert {"torch", "sklearn", "scipy", "matplotlib", "onnx", "onnxscript"} <= set(modules)
    command = [sys.executable, "-c", PROGRAM, RELEASED, *modules]
    saved, refusals = json.loads((RELEASED / "format-6/bundle/expected.json").read_bytes()), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        try:
            while b'"url"' not in (line := next(process.stdout)):
                refusals += b"run: pip install ." in line
            url = json.loads(line)["url"]
            reply, form = httpx.post(f"{url}/predict", json={"rows": saved["rows"]}), httpx.get(url)
        finally:
            process.kill()
    assert refusals == 8 and form.is_success
    assert [row["prediction"] for row in reply.json()["predictions"]] == [
        row["prediction"] for row in saved["predictions"]
    ]
