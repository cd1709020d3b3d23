"""Classifying a `waimai_10k` review that is hidden at a random place in 3,000 characters of `corpus_zh_wiki`.

    python benchmarks/long_documents.py DATA --out results --rows 3000

`alone` is the same reviews with nothing around them. `release` is 789c9d3, on the documents or on the reviews.
Finished runs are kept in the folder, and are not repeated.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from common import Runs, command, environment, labelled_texts, sample, source_at

RELEASE, BACKGROUND = "789c9d3", 3000
RUNS = ("hidden", "alone", "alone/release", "hidden/release")


def written(args: argparse.Namespace, part: str, is_hidden: bool, scratch: Path) -> Path:
    """The background of the test rows comes from articles that training does not have."""
    rows = labelled_texts(args.root, "waimai_10k", part)
    rows = sample(rows, args.rows) if part == "train" else rows
    if is_hidden:
        wiki = (args.root / "corpus_zh_wiki" / f"{part}.txt").read_text().replace("\n", "")
        rng, texts = np.random.default_rng(0), []
        for review in rows["text"]:
            start, place = rng.integers(len(wiki) - BACKGROUND), rng.integers(BACKGROUND)
            texts.append(wiki[start : start + place] + review + wiki[start + place : start + BACKGROUND])
        rows = rows.with_columns(text=pl.Series(texts))
    rows.write_csv(path := scratch / f"{part}.csv")
    return path


def stopped_release(train: Path, source: Path, seconds: float, scratch: Path) -> dict:
    """Return how long the release's `fit` takes, or that it had not finished in so many seconds."""
    line = [sys.executable, "-m", "addnorm", "fit", train, "--target", "label", "--out", scratch / "model"]
    start = time.monotonic()
    try:
        subprocess.run(line, env=environment(source, ADDNORM_CACHE=str(scratch)), timeout=seconds, check=True)
    except subprocess.TimeoutExpired:
        return {"unfinished_after_seconds": seconds}
    return {"fit_seconds": round(time.monotonic() - start, 1)}


def measured(args: argparse.Namespace, name: str, scratch: Path) -> dict:
    train, test = (written(args, part, name.startswith("hidden"), scratch) for part in ("train", "test"))
    source, model = source_at(RELEASE, scratch) if name.endswith("release") else None, scratch / "model"
    if name == "hidden/release" and args.release_seconds:
        return stopped_release(train, source, args.release_seconds, scratch)
    _, seconds, memory = command("fit", train, "--target", "label", "--out", model, source=source)
    scores, predicting, _ = command("evaluate", model, test, source=source)
    times = {"fit_seconds": round(seconds, 1), "evaluate_seconds": round(predicting, 1), "peak_gb": round(memory, 2)}
    return {"accuracy": round(scores["metrics"]["accuracy"], 4), "test_rows": scores["rows"], **times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds the folders waimai_10k and corpus_zh_wiki")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--rows", type=int, default=10_000, help="train on a random sample of at most this size")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--release-seconds", type=float, help="stop the release's fit on the documents after this long")
    args = parser.parse_args()
    runs = Runs(args.out / "long_documents.json")
    for name in args.only:
        if name not in runs:
            with tempfile.TemporaryDirectory() as scratch:
                runs.add(name, measured(args, name, Path(scratch)))


if __name__ == "__main__":
    main()
