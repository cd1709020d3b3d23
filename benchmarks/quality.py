"""Test scores, time and peak memory of `addnorm fit` as a user runs it. Linux only, for the memory figure.

    python benchmarks/quality.py DATA stsb_en cmrc2018
    python benchmarks/quality.py DATA ocnli --time 10m

Flags after the data sets go to `addnorm fit`. Prints one JSON line per data set.
"""

import argparse
import json
import tempfile
from pathlib import Path

from common import command

DATA_SETS = {
    "waimai_10k": ["--target", "label"],
    "chnsenticorp": ["--target", "label"],
    "afqmc": ["--target", "label"],
    "ocnli": ["--target", "label"],
    "stsb_en": ["--target", "score"],
    "used_cars_zh": ["--target", "price"],
    "clothing_reviews": ["--target", "Recommended IND", "--ignore", "Rating"],
    "cmrc2018": [],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("names", nargs="+", choices=DATA_SETS)
    args, flags = parser.parse_known_args()
    for name in args.names:
        train, test = (next((args.root / name).glob(f"{split}.*")) for split in ("train", "test"))
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch, "model")
            fit, seconds, memory = command("fit", train, *DATA_SETS[name], *flags, "--out", model)
            scores, _, _ = command("evaluate", model, test)
        result = {
            "data": name,
            "flags": flags,
            "test": scores["metrics"],
            "validation": fit["metrics"],
            "validation_of_baselines": {key: one["metrics"] for key, one in fit["baselines"].items()},
            "command_seconds": round(seconds),
            "peak_gb": round(memory, 2),
            **{key: fit.get(key) for key in ("estimated_seconds", "training_seconds", "epochs", "device")},
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
