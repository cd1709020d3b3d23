"""A text classifier's speed, accuracy and calibration at each --effort. `fine_tuning.py` calls this.

    python benchmarks/predicting.py MODEL TEST.parquet low auto full

The times leave out starting Python and loading the model. It prints one JSON object.
"""

import json
import sys
import time

import numpy as np
import polars as pl

import addnorm

BINS = 5


def calibration(confidence: np.ndarray, is_right: np.ndarray) -> dict:
    """The mean confidence, the accuracy, and the expected calibration error over bins with equally many rows."""
    if len(confidence) < BINS:
        return {"rows": len(confidence)}
    gaps = [abs((confidence - is_right)[rows].mean()) for rows in np.array_split(confidence.argsort(), BINS)]
    return {"rows": len(confidence), "confidence": confidence.mean(), "accuracy": is_right.mean(), "ece": np.mean(gaps)}


def main() -> None:
    folder, path, *efforts = sys.argv[1:]
    model, rows = addnorm.load(folder), pl.read_parquet(path)
    results, confidence, is_right = {}, {}, {}
    for effort in efforts:
        model.predict(rows[:20], effort=effort)
        start = time.perf_counter()
        predicted = model.predict(rows, effort=effort)
        seconds = time.perf_counter() - start
        confidence[effort] = predicted["confidence"].to_numpy()
        is_right[effort] = (predicted["prediction"].cast(pl.String) == rows["label"].cast(pl.String)).to_numpy()
        results[effort] = {"accuracy": is_right[effort].mean(), "texts_per_second": len(rows) / seconds}
    if {"low", "auto"} <= set(efforts):
        asked = confidence["auto"] != confidence["low"]
        sides = {"answered by n-grams": ~asked, "sent to BERT": asked}
        results |= {name: calibration(confidence["auto"][one], is_right["auto"][one]) for name, one in sides.items()}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
