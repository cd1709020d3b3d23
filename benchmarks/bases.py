"""Base models compared: the test score and the time of a default `addnorm fit` from each, on the same rows.

    python benchmarks/bases.py DATA --out results

Each finished run is kept in results/bases.json and not repeated. Times from different machines do not compare.
"""

import argparse
from pathlib import Path

import polars as pl
from common import Runs, command, read, sample

CHINESE = (
    "google-bert/bert-base-chinese",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "distilbert/distilbert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
)
ENGLISH = (
    "intfloat/e5-small-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
)
DATA_SETS = {"waimai_10k": CHINESE, "tnews": CHINESE, "ocnli": CHINESE, "sst2": ENGLISH, "stsb_en": ENGLISH}
TRAIN_ROWS, TEST_ROWS = 1000, 800


def write_sample(root: Path, name: str, part: str, rows: int, out: Path) -> Path:
    """Write a sample with the same column names for every part: sst2's two files name the text differently."""
    frame = read(root, name, part).rename({"score": "label"}, strict=False)
    texts = {f"text_{place}": pl.col(column) for place, column in enumerate(frame.drop("label").columns)}
    sample(frame.select("label", **texts), rows).write_csv(path := out / f"{name}-{part}.csv")
    return path


def run(root: Path, name: str, base: str, out: Path) -> dict:
    train, test = write_sample(root, name, "train", TRAIN_ROWS, out), write_sample(root, name, "test", TEST_ROWS, out)
    flags = ["--base", base, "--quality", "balanced", "--set", "report=false", "--overwrite"]
    facts, seconds, _ = command("fit", train, "--target", "label", *flags, "--out", out / "model")
    metrics = command("evaluate", out / "model", test)[0]["metrics"]
    recipe = {key: facts["recipe"][key] for key in ("layers", "freeze", "steps")}
    return {"score": round(metrics.get("accuracy") or metrics["spearman"], 3), "seconds": round(seconds), **recipe}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=[""], help="run only the bases whose names hold one of these")
    args = parser.parse_args()
    runs = Runs(args.out / "bases.json")
    for name, bases in DATA_SETS.items():
        for base in bases:
            if (key := f"{name} {base}") not in runs and any(part in base for part in args.only):
                runs.add(key, run(args.root, name, base, args.out))


if __name__ == "__main__":
    main()
