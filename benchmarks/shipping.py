"""Bundles: their answers in Node against `predict`'s, and what a smaller one loses. `node` needs Node.js and npm.

python benchmarks/shipping.py node MODEL TEST.csv    # A model of classes with one text or none, or a translator.
python benchmarks/shipping.py int8 MODEL TEST.csv
python benchmarks/shipping.py small MODEL TEST.csv --max-size 30MB
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import addnorm


def read_rows(path: str) -> pl.DataFrame:
    tabs = {"separator": "\t", "quote_char": None} if path.endswith(".tsv") else {}
    return pl.read_csv(path, infer_schema_length=None, **tabs)


def answers(model: addnorm.Model, rows: pl.DataFrame) -> tuple[list[str], np.ndarray, float]:
    """Return the predictions, each one's confidence or score, and the rows per second."""
    model.predict(rows.head(50))
    start, found = time.perf_counter(), model.predict(rows)
    numbers = found["score" if model.task == "translate" else "confidence"].to_numpy()
    return found["prediction"].cast(pl.String).to_list(), numbers, len(rows) / (time.perf_counter() - start)


def node(model: addnorm.Model, args: argparse.Namespace, scratch: Path) -> dict:
    model.export(scratch / "bundle", format="onnx")
    (rows := read_rows(args.data)).write_json(scratch / "rows.json")
    shutil.copy(Path(__file__).with_suffix(".mjs"), scratch)
    install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", ".", "onnxruntime-node", "tokenizers"]
    subprocess.run(install, cwd=scratch, check=True)
    printed = subprocess.check_output(["node", "shipping.mjs", "bundle", "rows.json"], cwd=scratch)
    labels, numbers = zip(*map(json.loads, printed.splitlines()), strict=True)
    facts: dict = {"rows": len(rows)}
    for name, one in {"bundle": addnorm.load(scratch / "bundle"), "model folder": model}.items():
        expected, their_numbers, speed = answers(one, rows)
        facts[name] = {
            "equal_to_node": sum(first == second for first, second in zip(labels, expected, strict=True)),
            "largest_difference": np.abs(their_numbers - numbers).max(),
            "rows_per_second": speed,
        }
    return facts


def int8(model: addnorm.Model, args: argparse.Namespace, scratch: Path) -> dict:
    """Also check that a text's probabilities do not depend on the other texts in its batch."""
    facts = model.export(scratch / "bundle", format="onnx", int8=True, data=args.data, force=True)
    bundle, rows = addnorm.load(scratch / "bundle"), read_rows(args.data).head(300)
    alone = pl.concat([bundle.predict(row) for row in rows.iter_slices(1)])
    return facts | {"alone_against_batched": (bundle.predict(rows)["confidence"] - alone["confidence"]).abs().max()}


def small(model: addnorm.Model, args: argparse.Namespace, scratch: Path) -> dict:
    """Shrink on the test file, as a user would. Then also score all its rows, whose labels the bundle never learnt."""
    start = time.perf_counter()
    facts = model.export(scratch / "bundle", format="onnx", max_size=args.max_size, data=args.data, force=True)
    facts["seconds"] = time.perf_counter() - start
    sides = {"original": model, "bundle": addnorm.load(scratch / "bundle")}
    facts["whole_file"] = {name: one.evaluate(args.data)["metrics"] for name, one in sides.items()}
    return facts | {"ngrams_alone": model.evaluate(args.data, effort="low")["metrics"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=(jobs := {job.__name__: job for job in (node, int8, small)}))
    parser.add_argument("model")
    parser.add_argument("data", help="a CSV or TSV file of held-out rows")
    parser.add_argument("--max-size", default="30MB")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        facts = jobs[args.job](addnorm.load(args.model, device="cpu"), args, Path(scratch))
    print(json.dumps(facts, indent=1, ensure_ascii=False))


if __name__ == "__main__":
    main()
