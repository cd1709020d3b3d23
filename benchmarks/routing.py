"""`--min-precision` with default settings: whether the promise holds, and how many texts of no class are accepted.

    python benchmarks/routing.py DATA --out results --test-rows 4000

Each model is asked for the precision that halves its validation error. Test rows that training has are left out.
A run is chosen if its name starts with one of `--only`. Finished runs and their models are kept in the folder.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import Runs, command, labelled_texts, read, sample

import addnorm

TARGETS = {"waimai_10k": "label", "adult": "income", "letter": "letter", "chnsenticorp": "label", "tnews": "label"}
FOREIGN_ROWS = 1000


def rows_of(root: Path, name: str, part: str) -> pl.DataFrame:
    return labelled_texts(root, name, part) if TARGETS[name] == "label" else read(root, name, part)


def model_of(folder: Path, train: pl.DataFrame, target: str, seed: int) -> tuple[addnorm.Model, float]:
    """Return the model, and the precision that it is asked for."""
    if not folder.exists():
        train.write_csv(path := folder.with_suffix(".csv"))
        command("fit", path, "--target", target, "--seed", seed, "--out", folder)
        path.unlink()
    model = addnorm.load(folder)
    return model, round((1 + model.summary["metrics"]["accuracy"]) / 2, 3)


def promise(args: argparse.Namespace, name: str, seed: int) -> dict:
    train, target = rows_of(args.root, name, "train"), TARGETS[name]
    model, precision = model_of(args.out / f"{name}-{seed}", train, target, seed)
    test = rows_of(args.root, name, "test").join(train, on=list(model.columns), how="anti", maintain_order="left")
    test = sample(test, args.test_rows or len(test))
    found = model.predict(test.drop(target), min_precision=precision)
    is_right, accepted = (found["prediction"].cast(pl.String) == test[target]).to_numpy(), found["accepted"].to_numpy()
    running = np.cumsum(is_right[np.argsort(-found["confidence"].to_numpy())]) / np.arange(1, len(test) + 1)
    return {
        "test_rows": len(test),
        "promised": precision,
        "precision": round(float(is_right[accepted].mean()), 4),
        "share": round(float(accepted.mean()), 3),
        "share_in_hindsight": round((1 + int(np.flatnonzero(running >= precision).max())) / len(test), 3),
    }


def wrongly_accepted(model: addnorm.Model, precision: float, own: pl.Series, others: dict[str, pl.Series]) -> dict:
    """Compare with the same threshold on confidence alone. That is the least confidence of an accepted row."""
    found = {
        name: model.predict(sample(texts.to_frame("text"), FOREIGN_ROWS), min_precision=precision)
        for name, texts in {"own": own, **others}.items()
    }
    threshold = pl.concat(found.values()).filter("accepted")["confidence"].min()
    return {"promised": precision} | {
        name: {"accepted": rows["accepted"].mean(), "by_confidence": (rows["confidence"] >= threshold).mean()}
        for name, rows in found.items()
    }


def foreign_to_headlines(args: argparse.Namespace) -> dict:
    train, test = (rows_of(args.root, "tnews", part) for part in ("train", "test"))
    is_left_out = pl.col("label").is_in(np.random.default_rng(0).permutation(sorted(set(train["label"])))[:3].tolist())
    model, precision = model_of(args.out / "tnews-12", train.filter(~is_left_out), "label", 0)
    test = test.join(train, on="text", how="anti", maintain_order="left")
    others = {"left_out": test.filter(is_left_out)["text"], "reviews": rows_of(args.root, "waimai_10k", "test")["text"]}
    return wrongly_accepted(model, precision, test.filter(~is_left_out)["text"], others)


def foreign_to_reviews(args: argparse.Namespace) -> dict:
    model, precision = model_of(args.out / "waimai_10k-0", rows_of(args.root, "waimai_10k", "train"), "label", 0)
    rng = np.random.default_rng(0)
    gibberish = ["".join(map(chr, rng.integers(0x4E00, 0x9FA6, rng.integers(5, 30)))) for _ in range(FOREIGN_ROWS)]
    others = {"headlines": rows_of(args.root, "tnews", "test")["text"], "gibberish": pl.Series(gibberish)}
    return wrongly_accepted(model, precision, rows_of(args.root, "waimai_10k", "test")["text"], others)


def all_runs(args: argparse.Namespace) -> Iterator[tuple[str, Callable[[], dict]]]:
    for seed in range(2):
        yield from ((f"promise/{name}/{seed}", partial(promise, args, name, seed)) for name in TARGETS)
    yield "foreign/waimai_10k", partial(foreign_to_reviews, args)
    yield "foreign/tnews", partial(foreign_to_headlines, args)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results and the models")
    parser.add_argument("--only", nargs="+", default=[""], help="the beginnings of the names of the runs to make")
    parser.add_argument("--test-rows", type=int, help="test on a random sample of at most this size")
    args = parser.parse_args()
    runs = Runs(args.out / "routing.json")
    for name, run in runs.unfinished(all_runs(args), args.only):
        runs.add(name, run())


if __name__ == "__main__":
    main()
