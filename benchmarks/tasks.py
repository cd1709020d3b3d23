"""Mixed tables, entities, answers, several labels and pairs, as a user runs them. Linux only, for the memory figures.

    pip install catboost pandas
    python benchmarks/tasks.py DATA --out results

Each finished run is kept in results/tasks.json and not repeated; `--only` picks some.
"""

import argparse
import json
import logging
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from quality import addnorm

from addnorm.core.config import Settings
from addnorm.core.files import atomic_write
from addnorm.data.io.read import read_table
from addnorm.data.tabular.columns import type_columns
from addnorm.data.tabular.numbers import parse_numbers

REVIEW = ["--target", "Recommended IND", "--ignore", "Rating"]
REVIEW_TEXTS = ["Title", "Review Text"]
REVIEW_OTHERS = ["Clothing ID", "Age", "Positive Feedback Count", "Division Name", "Department Name", "Class Name"]


def ignoring(names: list[str]) -> list[str]:
    return [word for name in names for word in ("--ignore", name)]


FITS = {  # The data, and the flags of `fit`.
    "used_cars_zh": ("used_cars_zh", ["--target", "price"]),
    "used_cars_zh table only": ("used_cars_zh", ["--target", "price", "--ignore", "title"]),
    "peoples_daily_ner": ("peoples_daily_ner", []),
    "cmrc2018": ("cmrc2018", []),
    "clothing_reviews": ("clothing_reviews", REVIEW),
    "clothing_reviews text only": ("clothing_reviews", REVIEW + ignoring(REVIEW_OTHERS)),
    "clothing_reviews table only": ("clothing_reviews", REVIEW + ignoring(REVIEW_TEXTS)),
    "ocnli": ("ocnli", ["--target", "label"]),
    "stsb_en": ("stsb_en", ["--target", "score"]),
    "entity types": ("entity types", []),
    "unanswerable": ("unanswerable", []),
}


def sample(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:count])]


def entity_types(root: Path, part: str) -> pl.DataFrame:
    """Derived: the labels of a sentence are the types of its entities."""
    table = read_table(root / "peoples_daily_ner" / f"{part}.conll", Settings())
    labels = ["|".join(sorted({entity["type"] for entity in row})) for row in table.values("label")]
    return sample(table.frame.with_columns(label=pl.Series(labels)), 2000 if part == "train" else 1000)


def unanswerable(root: Path, part: str) -> pl.DataFrame:
    """Derived: every third question gets a passage from another article, and so has no answer."""
    rows = read_table(root / "xquad_en" / f"{part}.json", Settings()).frame
    elsewhere, is_moved = np.roll(np.arange(len(rows)), len(rows) // 2), pl.int_range(len(rows)) % 3 == 0
    return rows.with_columns(
        context=pl.when(is_moved).then(rows["context"][elsewhere]).otherwise("context"),
        answers=pl.when(is_moved).then(pl.lit("[]")).otherwise("answers"),
    )


def file_of(root: Path, out: Path, name: str, part: str) -> Path:
    if name in (derived := {"entity types": entity_types, "unanswerable": unanswerable}):
        rows = derived[name](root, part)
    elif (name, part) == ("cmrc2018", "test"):
        rows = sample(read_table(root / name / "test.json", Settings()).frame, 500)
    else:
        return next((root / name).glob(f"{part}.*"))
    rows.write_parquet(path := out / f"{name}-{part}.parquet")
    return path


def fit(root: Path, out: Path, key: str) -> dict:
    (name, flags), model = FITS[key], out / key.replace(" ", "-")
    facts, seconds, memory = addnorm("fit", file_of(root, out, name, "train"), *flags, "--out", model, "--overwrite")
    scores = addnorm("evaluate", model, file_of(root, out, name, "test"))[0]
    return {
        "test": scores["metrics"],
        "seconds": round(seconds),
        "peak_gb": round(memory, 2),
        "validation": facts["metrics"],
        "baselines": {name: one["metrics"] for name, one in facts["baselines"].items()},
        **{key: facts[key] for key in ("estimated_seconds", "training_seconds", "base", "recipe", "epochs", "device")},
    }


def catboost(root: Path, name: str, target: str, ignore: list[str], with_text: bool) -> dict:
    """At its defaults, on the columns as addnorm types and parses them."""
    import catboost
    import pandas as pd
    from sklearn import metrics

    tables = [read_table(root / name / f"{part}.csv", Settings()) for part in ("train", "test")]
    types = {name: column.type for name, column in type_columns(tables[0], target, Settings(ignore=ignore)).items()}
    named = {kind: [name for name in types if types[name] == kind] for kind in ("number", "category", "text")}
    named["text"] *= with_text

    def pool(table) -> catboost.Pool:
        columns = {name: parse_numbers(table, name).values for name in named["number"]}
        columns |= {name: table.texts(name) for name in named["category"] + named["text"]}
        kinds = {"cat_features": named["category"], "text_features": named["text"]}
        return catboost.Pool(pd.DataFrame(columns), parse_numbers(table, target).values, **kinds)

    train, test = map(pool, tables)
    is_number, start = len(set(train.get_label())) > 2, time.monotonic()
    kind = catboost.CatBoostRegressor if is_number else catboost.CatBoostClassifier
    model = kind(random_seed=0, verbose=False, allow_writing_files=False).fit(train)
    seconds = time.monotonic() - start
    if is_number:
        scores = {"rmse": metrics.root_mean_squared_error(test.get_label(), model.predict(test))}
    else:
        scores = {"roc_auc": metrics.roc_auc_score(test.get_label(), model.predict_proba(test)[:, 1])}
    return {"test": scores, "seconds": round(seconds), "columns": named}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", help="make only the runs of these names")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    jobs = {key: partial(fit, args.root, args.out, key) for key in FITS} | {
        "used_cars_zh CatBoost": partial(catboost, args.root, "used_cars_zh", "price", [], False),
        "used_cars_zh CatBoost with text": partial(catboost, args.root, "used_cars_zh", "price", [], True),
        "clothing_reviews CatBoost": partial(catboost, args.root, "clothing_reviews", REVIEW[1], ["Rating"], True),
    }
    kept = args.out / "tasks.json"
    runs = json.loads(kept.read_text()) if kept.exists() else {}
    for key in args.only or jobs:
        if key not in runs:
            runs[key] = jobs[key]()
            with atomic_write(kept) as draft:
                draft.write_text(json.dumps(runs, indent=1))
        print(key, json.dumps(runs[key]), flush=True)


if __name__ == "__main__":
    main()
