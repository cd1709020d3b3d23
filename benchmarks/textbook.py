"""Four textbook claims about MLPs, tried with `addnorm.compare`.

    python benchmarks/textbook.py DATA

Every run lasts its whole schedule, with no gradient clipping and no weight decay, which would blur the effects.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import polars as pl

import addnorm

SEEDS = 3
PLAIN = {"patience": 0, "clip": 0, "weight_decay": 0, "verbose": False}


def compared(data, target, vary, **settings):
    result = addnorm.compare(data, target, vary=vary, seeds=SEEDS, **PLAIN, **settings)
    print(f"{result['metric']}; linear baseline {result['baselines']['linear']['metrics'][result['metric']]:.5g}")
    for variant in result["variants"]:
        first, last = (np.mean([history[place]["valid_loss"] for history in variant["histories"]]) for place in (0, -1))
        print(f"| {variant['name']} | {variant['mean']:.5g} ± {variant['std']:.2g} | loss {first:.3f} to {last:.3f} |")


def depth(root):
    vary = {"activation": ["none", "relu"], "hidden": [[64], [64] * 2, [64] * 4]}
    data = root / "california_housing/train.csv"
    compared(data, "median_house_value", vary, epochs=12, dropout=0)


def batchnorm(root):
    vary = {"norm": ["none", "batch"], "lr": [0.001, 0.01, 0.1]}
    shape = {"hidden": [64] * 6, "dropout": 0}
    compared(root / "letter/train.csv", "letter", vary, epochs=10, warmup=0, **shape)


def tiny_batches(root):
    vary = {"batch_size": [2, 8, 64], "norm": ["batch", "layer", "group"]}
    length = {"steps": 1500, "validate_every": 150}
    compared(root / "letter/train.csv", "letter", vary, hidden=[64] * 2, dropout=0, **length)


def dropout(root):
    """Both losses are measured with dropout off, at the last step."""
    rates, shape = [0, 0.2, 0.5], {"hidden": [128] * 2, "norm": "none", "epochs": 40}
    rows = pl.read_csv(root / "telco_churn/train.csv").drop("customerID").sample(fraction=1, shuffle=True, seed=0)
    train, valid = rows[1500:], rows[:1500]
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
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in args.claims:
        print(f"\n{name}", flush=True)
        claims[name](args.root)


if __name__ == "__main__":
    main()
