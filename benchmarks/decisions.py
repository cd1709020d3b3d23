"""The cost of saved decisions, the false alarms and the power of `drift`, and going on from a model.

    python benchmarks/decisions.py DATA costs drift going_on

Prints one JSON line per result.
"""

import argparse
import json
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from trust import read, timed

import addnorm

CLASSES = {"telco_churn": ("Churn", "Yes"), "adult": ("income", ">50K"), "titanic": ("Survived", "1")}
TABLES = {
    "telco_churn": "Churn",
    "titanic": "Survived",
    "adult": "income",
    "california_housing": "median_house_value",
    "diamonds": "price",
    "phoneme": "class",
}
QUIET = {"verbose": False, "report": False}


def costs(root: Path) -> Iterator[dict]:
    """Compare the saved decision's cost with that of the best threshold in hindsight, on the same probabilities."""
    for name, (target, positive) in CLASSES.items():
        train, test = read(root, name, "train"), read(root, name, "test")
        is_positive = (test[target].cast(pl.String) == positive).to_numpy()
        for cost in (3, 10):
            model = addnorm.fit(train, target, cost={positive: cost}, **QUIET)
            chances = model.predict(test)[f"probability_{positive}"].to_numpy()
            called = chances >= np.append(np.unique(chances), 0.5)[:, None]
            totals = (called & ~is_positive).sum(axis=1) + cost * (~called & is_positive).sum(axis=1)
            saved = round(model.evaluate(test)["metrics"]["cost"] * len(test))
            yield {
                "data": name,
                "cost": cost,
                "saved": saved,
                "hindsight": int(totals.min()),
                "at 0.5": int(totals[-1]),
            }


def drift(root: Path, splits: int = 8) -> Iterator[dict]:
    """Each split trains for a few steps on up to 4,000 random rows, and tests up to 2,000 others."""
    for name, target in TABLES.items():
        rows, alarms = read(root, name, "train"), 0
        for seed in range(splits):
            shuffled = rows.sample(min(6000, len(rows)), shuffle=True, seed=seed)
            train, new = shuffled[: 2 * len(shuffled) // 3], shuffled[2 * len(shuffled) // 3 :]
            model = addnorm.fit(train, target, steps=40, select_columns=False, **QUIET)
            alarms += bool(model.drift(new)["drifted"])
        changes: dict[str, list[tuple[str, pl.Expr]]] = {"unit": [], "shift": [], "category": []}
        for column, kind in model.columns.items():
            if kind == "number" and new[column].dtype.is_numeric():
                changes["unit"].append((column, pl.col(column) * 2.54))
                changes["shift"].append((column, pl.col(column) + new[column].std() / 2))
            elif kind == "category":
                is_new = pl.int_range(len(new)) % 20 == 0
                changes["category"].append(
                    (column, pl.when(is_new).then(pl.lit("new")).otherwise(pl.col(column).cast(str)))
                )
        named = {
            kind: [
                sum(column in model.drift(new.with_columns(cells.alias(column)))["drifted"] for column, cells in each),
                len(each),
            ]
            for kind, each in changes.items()
        }
        yield {"data": name, "false alarms": [alarms, splits], **named}
    train, test = read(root, "waimai_10k", "train"), read(root, "waimai_10k", "test")
    model = addnorm.fit(train, "label", size="tiny", steps=1, **QUIET)
    others = {"same": test, "hotels": read(root, "chnsenticorp", "test"), "headlines": read(root, "tnews", "test")}
    texts = {kind: rows.select(review=pl.exclude("label")).sample(300, seed=0) for kind, rows in others.items()}
    yield {"data": "waimai_10k", **{kind: model.drift(rows)["drifted"] for kind, rows in texts.items()}}


def going_on(root: Path) -> Iterator[dict]:
    """Train on five sixths of the rows. Go on with all the rows, or with only the last sixth."""
    for name, target in TABLES.items():
        train, test = read(root, name, "train").sample(fraction=1, shuffle=True, seed=0), read(root, name, "test")
        with tempfile.TemporaryDirectory() as scratch:
            base, cut = Path(scratch, "base"), 5 * len(train) // 6
            found = {"base": (addnorm.fit(train[:cut], target, out=base, **QUIET), None)}
            for kind, rows, more in (
                ("afresh", train, {}),
                ("all", train, {"base": base}),
                ("new", train[cut:], {"base": base}),
            ):
                found[kind] = timed(
                    lambda rows=rows, more=more, target=target: addnorm.fit(rows, target, **more, **QUIET)
                )
        scores = {kind: model.evaluate(test)["metrics"] for kind, (model, _) in found.items()}
        errors = {kind: one.get("log_loss") or one["rmse"] for kind, one in scores.items()}
        yield {"data": name, **{kind: [round(errors[kind] / errors["afresh"], 3), found[kind][1]] for kind in found}}


def main() -> None:
    parts = {part.__name__: part for part in (costs, drift, going_on)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.csv and test.csv")
    parser.add_argument("parts", nargs="+", choices=parts)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in args.parts:
        for result in parts[part](args.root):
            print(json.dumps(result, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
