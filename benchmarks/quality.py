"""Test scores, time and peak memory of `addnorm fit` as a user runs it. Linux only, for the memory figure.

    python benchmarks/quality.py DATA waimai_10k sst2
    python benchmarks/quality.py DATA ocnli --time 10m

Flags after the data sets go to `addnorm fit`. Prints one JSON line per data set.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA_SETS = {
    "waimai_10k": ["--target", "label"],
    "chnsenticorp": ["--target", "label"],
    "sst2": ["--target", "label"],
    "afqmc": ["--target", "label"],
    "ocnli": ["--target", "label"],
    "stsb_en": ["--target", "score"],
}


def addnorm(*words: object) -> tuple[dict, float, float]:
    """Return the command's JSON result, its seconds and its peak resident memory in GB."""
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "addnorm", *map(str, words), "--json"], stdout=subprocess.PIPE)
    result = json.loads(process.stdout.read())
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(result["error"])
    return result, time.monotonic() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("names", nargs="+", choices=DATA_SETS)
    args, flags = parser.parse_known_args()
    for name in args.names:
        train, test = (next((args.root / name).glob(f"{split}.*")) for split in ("train", "test"))
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch, "model")
            fit, seconds, memory = addnorm("fit", train, *DATA_SETS[name], *flags, "--out", model)
            scores, _, _ = addnorm("evaluate", model, test)
        result = {
            "data": name,
            "flags": flags,
            "test": scores["metrics"],
            "validation": fit["metrics"],
            "validation_of_linear_baseline": fit["baselines"]["linear"]["metrics"],
            "command_seconds": round(seconds),
            "peak_gb": round(memory, 2),
            **{key: fit[key] for key in ("estimated_seconds", "training_seconds", "epochs", "best_step", "last_step")},
            "device": fit["device"],
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
