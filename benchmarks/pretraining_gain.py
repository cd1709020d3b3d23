"""What pre-training on a task's unlabelled text gains, when only a few rows have labels.

    python benchmarks/pretraining_gain.py DATA tnews sst2 --out results

For each seed, a tiny BERT is pre-trained on the texts of the training file, and fine-tuned on a sample of its labels.
The same network is also trained from random weights. That side gets the best test score among several schedules, so
the gain errs low. Other flags go to `addnorm pretrain`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from common import Runs, command, labelled_texts

import addnorm

NETWORK_ALONE = {"few_labels": False, "ngrams": False}
RANDOM_SCHEDULES = [{}, {"lr": 3e-4, "epochs": 20}, {"lr": 1e-3, "epochs": 10}, {"lr": 1e-3, "epochs": 20}]


def measure(root: Path, name: str, seed: int, labels: int, out: Path, flags: list[str]) -> dict:
    rows, test = labelled_texts(root, name, "train"), labelled_texts(root, name, "test")
    base, corpus = out / f"{name}-{seed}", out / f"{name}-texts.csv"
    rows.select("text").write_csv(corpus)
    run, seconds, _ = command("pretrain", corpus, *flags, "--seed", seed, "--out", base, "--overwrite")
    few = rows[np.sort(np.random.default_rng(seed).permutation(len(rows))[:labels])]

    def fitted(**settings: object) -> addnorm.Model:
        return addnorm.fit(few, "label", base=base, seed=seed, verbose=False, **settings)

    def accuracy(model: addnorm.Model, **settings: object) -> float:
        predictions = model.predict(test.select("text"), **settings)["prediction"].cast(str)
        return round((predictions == test["label"]).mean(), 4)

    random = [accuracy(fitted(pretrained=False, patience=0, **NETWORK_ALONE, **one)) for one in RANDOM_SCHEDULES]
    default = fitted()
    return {
        "pretrained": accuracy(fitted(**NETWORK_ALONE)),
        "random, best schedule": max(random),
        "random, default schedule": random[0],
        "n-grams": accuracy(default, effort="low"),
        "default fit": accuracy(default),
        "seconds": round(seconds),
        "steps": run["last_step"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("names", nargs="+", help="data sets with a label and one text")
    parser.add_argument("--out", type=Path, required=True, help="keeps the models and the finished runs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--labels", type=int, default=500)
    parser.add_argument("--time", default="10m")
    args, flags = parser.parse_known_args()
    for name in args.names:
        runs, seeds = Runs(args.out / f"{name}.json"), [str(seed) for seed in range(args.seeds)]
        for seed in (one for one in seeds if one not in runs):
            runs.add(seed, measure(args.root, name, int(seed), args.labels, args.out, ["--time", args.time, *flags]))
        means = {key: round(float(np.mean([runs[seed][key] for seed in seeds])), 4) for key in runs["0"]}
        gains = [round(runs[seed]["pretrained"] - runs[seed]["random, best schedule"], 4) for seed in seeds]
        print(json.dumps({"data": name, "means": means, "gains": gains}), flush=True)


if __name__ == "__main__":
    main()
