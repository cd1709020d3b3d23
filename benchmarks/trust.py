"""Coverage beside CatBoost, the speed of explanations, and `audit` beside cleanlab.

    python benchmarks/trust.py DATA coverage audit

Needs the packages catboost, lightgbm and cleanlab. Prints one JSON line per result.
"""

import argparse
import json
import logging
import math
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import common
import numpy as np
import pandas as pd
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import addnorm

TABLES = {
    "california_housing": "median_house_value",
    "diamonds": "price",
    "bike_sharing": "cnt",
    "adult": "income",
    "letter": "letter",
    "phoneme": "class",
}
COVERAGE, FLIPPED = 0.9, 0.05
FLIP_SEEDS = 11, 12, 13  # Not 0: addnorm splits with that seed, and would hold out the very rows that were flipped.
LEAKS = ["instant", "casual", "registered"]  # In bike_sharing.


def read(root: Path, name: str, part: str) -> pl.DataFrame:
    return common.read(root, name, part, typed=True).drop(LEAKS, strict=False)


def timed(job: Callable[[], object]) -> tuple[object, float]:
    start = time.perf_counter()
    return job(), round(time.perf_counter() - start, 2)


def catboost_conformal(train: pl.DataFrame, test: pl.DataFrame, target: str, is_number: bool, held: int) -> dict:
    """Split conformal prediction around default CatBoost, calibrated on as many rows as addnorm holds out."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    def inputs(rows: pl.DataFrame) -> object:
        frame = rows.drop(target).with_columns(pl.col(pl.String).fill_null(""))
        return pd.DataFrame(frame.to_dict(as_series=False))

    train = train.sample(fraction=1, shuffle=True, seed=0)
    strings = [name for name, kind in train.drop(target).schema.items() if kind == pl.String]
    model = (CatBoostRegressor if is_number else CatBoostClassifier)(verbose=0, allow_writing_files=False)
    model.fit(inputs(train[held:]), train[held:][target].to_numpy(), cat_features=strings)

    def scores(rows: pl.DataFrame) -> np.ndarray:
        if is_number:
            return np.abs(model.predict(inputs(rows)) - rows[target].to_numpy())
        return 1 - model.predict_proba(inputs(rows))[rows[target].to_numpy()[:, None] == model.classes_]

    threshold = np.sort(scores(train[:held]))[math.ceil((held + 1) * COVERAGE) - 1]
    size = 2 * threshold if is_number else (1 - model.predict_proba(inputs(test)) <= threshold).sum(axis=1).mean()
    return {"covered": round((scores(test) <= threshold).mean(), 3), "size": float(f"{size:.4g}")}


def coverage(root: Path) -> Iterator[dict]:
    for name, target in TABLES.items():
        train, test = read(root, name, "train"), read(root, name, "test")
        model = addnorm.fit(train, target, verbose=False)
        found = model.predict(test, coverage=COVERAGE)
        if is_number := "lower" in found.columns:
            covered, sizes = found[target].is_between(found["lower"], found["upper"]), found["upper"] - found["lower"]
        else:
            covered, sizes = found["prediction_set"].list.contains(found[target]), found["prediction_set"].list.len()
        ours = {"covered": round(covered.mean(), 3), "size": float(f"{sizes.mean():.4g}")}
        theirs = catboost_conformal(train, test, target, is_number, model.summary["split"]["valid"])
        seconds = timed(lambda model=model, test=test: model.predict(test[:1000], explain=True))[1]
        yield {"data": name, "ours": ours, "catboost": theirs, "explain 1000": seconds}


def peers(rows: pl.DataFrame) -> tuple[object, dict[str, object]]:
    from lightgbm import LGBMClassifier

    if rows.width == 1:
        features = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), min_df=2, sublinear_tf=True)
        inputs = rows.to_series().fill_null("").to_list()
    else:
        strings = [name for name, kind in rows.schema.items() if kind == pl.String]
        features = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), strings), remainder=StandardScaler()
        )
        inputs = pd.DataFrame(rows.to_dict(as_series=False))
    models = {"linear": LogisticRegression(max_iter=300), "lightgbm": LGBMClassifier(verbose=-1)}
    return inputs, {name: make_pipeline(features, model) for name, model in models.items()}


def audit(root: Path) -> Iterator[dict]:
    from cleanlab.rank import get_label_quality_scores

    targets = {"waimai_10k": "label", "letter": "letter", "adult": "income"}
    for (name, target), seed in product(targets.items(), FLIP_SEEDS):
        rows, rng = read(root, name, "train"), np.random.default_rng(seed)
        classes, codes = np.unique(rows[target].to_numpy(), return_inverse=True)
        flipped = rng.permutation(len(rows))[: (count := round(FLIPPED * len(rows)))]
        codes[flipped] = (codes[flipped] + rng.integers(1, len(classes), count)) % len(classes)
        noisy = rows.with_columns(pl.Series(target, classes[codes].tolist()))
        ranked, seconds = timed(lambda noisy=noisy, target=target: addnorm.audit(noisy, target, verbose=False))
        found = {"ours": [int(np.isin(ranked["row"][:count] - 1, flipped).sum()), seconds]}
        inputs, models = peers(rows.drop(target))
        folds = StratifiedKFold(shuffle=True, random_state=0)  # As in cleanlab. A file may be sorted by its labels.
        for peer, model in models.items():
            probabilities = cross_val_predict(model, inputs, codes, cv=folds, method="predict_proba")
            found[peer] = int(
                np.isin(np.argsort(get_label_quality_scores(codes, probabilities))[:count], flipped).sum()
            )
        yield {"data": name, "seed": seed, "flipped": count, **found}


def main() -> None:
    parts = {part.__name__: part for part in (coverage, audit)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.csv and test.csv")
    parser.add_argument("parts", nargs="+", choices=parts)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in args.parts:
        for result in parts[part](args.root):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
