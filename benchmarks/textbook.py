"""Four textbook claims about MLPs, tried with `addnorm.compare`. Prints the tables of docs/mlp-claims.md.

    python benchmarks/textbook.py DATA --pictures docs/pictures

Every run lasts its whole schedule, with no gradient clipping and no weight decay, which would blur the effects.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import polars as pl

import addnorm
from addnorm.report.curves import draw_curves

SEEDS = 3
PLAIN = {"patience": 0, "clip": 0, "weight_decay": 0, "verbose": False}


def compared(data, target, vary, picture, loss, columns, **settings):
    result = addnorm.compare(data, target, vary=vary, seeds=SEEDS, **PLAIN, **settings)
    draw_curves({variant["name"]: variant["histories"] for variant in result["variants"]}, loss, picture, columns)
    print(
        f"\n{picture.stem}: {result['metric']}; linear {result['baselines']['linear']['metrics'][result['metric']]:.5g}"
    )
    for variant in result["variants"]:
        first, last = (np.mean([history[place]["valid_loss"] for history in variant["histories"]]) for place in (0, -1))
        print(f"| {variant['name']} | {variant['mean']:.5g} ± {variant['std']:.2g} | loss {first:.3f} to {last:.3f} |")


def depth(root, picture):
    vary = {"activation": ["none", "relu"], "hidden": [[64], [64] * 2, [64] * 4]}
    data, loss = root / "california_housing/train.csv", "squared error over the target's variance"
    compared(data, "median_house_value", vary, picture, loss, 3, epochs=12, dropout=0)


def batchnorm(root, picture):
    vary = {"norm": ["none", "batch"], "lr": [0.001, 0.01, 0.1]}
    shape = {"hidden": [64] * 6, "dropout": 0}
    compared(root / "letter/train.csv", "letter", vary, picture, "log loss", 3, epochs=10, warmup=0, **shape)


def tiny_batches(root, picture):
    vary = {"batch_size": [2, 8, 64], "norm": ["batch", "layer", "group"]}
    length = {"steps": 1500, "validate_every": 150}
    compared(root / "letter/train.csv", "letter", vary, picture, "log loss", 3, hidden=[64] * 2, dropout=0, **length)


def dropout(root, picture):
    """The training curve has dropout's noise in it, so the gap is also measured with dropout off, at the last step."""
    rates, shape = [0, 0.2, 0.5], {"hidden": [128] * 2, "norm": "none", "epochs": 40}
    rows = pl.read_csv(root / "telco_churn/train.csv").drop("customerID").sample(fraction=1, shuffle=True, seed=0)
    train, valid = rows[1500:], rows[:1500]
    compared(train, "Churn", {"dropout": rates}, picture, "log loss", 3, valid=valid, **shape)
    for rate in rates:
        options = {"valid": valid, "dropout": rate, "validate_every": 10**6, **shape, **PLAIN}
        models = [addnorm.fit(train, "Churn", seed=seed, **options) for seed in range(SEEDS)]
        seen, new = (np.mean([m.evaluate(part)["metrics"]["log_loss"] for m in models]) for part in (train, valid))
        print(f"| dropout {rate} | training {seen:.3f} | validation {new:.3f} | gap {new - seen:.3f} |")


def main():
    claims = {claim.__name__: claim for claim in (depth, batchnorm, tiny_batches, dropout)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.csv")
    parser.add_argument("claims", nargs="*", default=list(claims), help=", ".join(claims))
    parser.add_argument("--pictures", type=Path, required=True, help="the folder to draw in")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in args.claims:
        claims[name](args.root, args.pictures / f"{name}.png")


if __name__ == "__main__":
    main()
