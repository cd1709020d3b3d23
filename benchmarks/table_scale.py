"""Time and peak memory of `addnorm fit` on generated CSV files of 50 input columns. Linux only.

    python benchmarks/table_scale.py 100000 1000000

There are 40 numbers with 2% gaps, 9 categories and a date. Other flags go to `addnorm fit`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import command

_CHUNK = 50_000  # A child process starts with its parent's memory counted as its own.


def chunk(rows, rng):
    x, codes = rng.normal(size=(rows, 40)), rng.integers(0, 5 * np.arange(1, 10) ** 2, (rows, 9))
    signal = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + np.abs(x[:, 3]) + codes[:, 1] % 3 + rng.normal(0, 0.5, rows)
    x[rng.random(x.shape) < 0.02] = np.nan
    columns = {f"number_{place}": pl.Series(values.round(3), nan_to_null=True) for place, values in enumerate(x.T)}
    columns |= {f"kind_{place}": "类" + pl.Series(values).cast(pl.String) for place, values in enumerate(codes.T)}
    day = np.datetime64("2020-01-01") + rng.integers(0, 1500, rows)
    return pl.DataFrame({**columns, "day": day, "label": np.where(signal > 1.8, "yes", "no")})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=int, nargs="+")
    args, flags = parser.parse_known_args()
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            data, rng = Path(scratch, "table.csv"), np.random.default_rng(0)
            with data.open("wb") as file:
                for start in range(0, rows, _CHUNK):
                    chunk(min(_CHUNK, rows - start), rng).write_csv(file, include_header=not start)
            fit, seconds, memory = command("fit", data, "--target", "label", *flags, "--out", Path(scratch, "model"))
        result = {
            "rows": rows,
            "command_seconds": round(seconds),
            "training_seconds": fit["training_seconds"],
            "epochs": fit["epochs"],
            "seconds_per_epoch": round(fit["training_seconds"] / fit["epochs"], 1),
            "peak_gb": round(memory, 2),
            "accuracy": fit["metrics"]["accuracy"],
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
