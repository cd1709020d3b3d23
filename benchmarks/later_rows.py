"""Whether the score that `fit` states holds on later rows.

    python benchmarks/later_rows.py DATA

Trains with default settings on the rows of `bike_sharing` before each of July to December 2012, and scores that month.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import polars as pl

import addnorm


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.csv and test.csv")
    parser.add_argument("--split", help="random, to see what a random split would state")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    rows = pl.concat(pl.read_csv(path, infer_schema=False) for path in sorted(args.root.glob("bike_sharing/*.csv")))
    rows = rows.with_columns(pl.col("cnt").cast(pl.Int64))
    figures = []
    print("| Month | Stated RMSE | RMSE | Ratio | Coverage of 90% intervals |")
    for month in range(7, 13):
        before = rows.filter(pl.col("dteday") < f"2012-{month:02}")
        model = addnorm.fit(before, "cnt", seed=args.seed, split=args.split, verbose=False)
        found = model.predict(rows.filter(pl.col("dteday").str.starts_with(f"2012-{month:02}")), coverage=0.9)
        stated, error = model.summary["metrics"]["rmse"], ((found["prediction"] - found["cnt"]) ** 2).mean() ** 0.5
        figures.append([stated, error, error / stated, found["cnt"].is_between(found["lower"], found["upper"]).mean()])
        print("| 2012-{:02} | {:.1f} | {:.1f} | {:.2f} | {:.2f} |".format(month, *figures[-1]), flush=True)
    print("| Median | {:.1f} | {:.1f} | {:.2f} | {:.2f} |".format(*np.median(figures, axis=0)))


if __name__ == "__main__":
    main()
