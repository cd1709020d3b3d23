"""Test scores, time and peak memory of `addnorm pretrain` as a user runs it. Linux only, for the memory figure.

    python benchmarks/pretraining.py DATA/corpus_zh_wiki --size tiny --time 15m --out tiny
    python benchmarks/pretraining.py DATA/corpus_zh_novels --base google-bert/bert-base-chinese --time 15m
    python benchmarks/pretraining.py DATA/corpus_zh_wiki --copies 100 --steps 300

Other flags go to `addnorm pretrain`. The token cache starts empty. With --base, the base is scored too.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from common import command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder with train.txt and test.txt")
    parser.add_argument("--copies", type=int, default=1, help="train on this many copies of train.txt, in one file")
    parser.add_argument("--base")
    parser.add_argument("--out", type=Path, help="keep the model here")
    args, flags = parser.parse_known_args()
    flags += ["--base", args.base] if args.base else []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ADDNORM_CACHE"] = scratch
        train, test, model = Path(scratch, "train.txt"), args.corpus / "test.txt", args.out or Path(scratch, "model")
        with train.open("wb") as file:
            for _ in range(args.copies):
                file.write((args.corpus / "train.txt").read_bytes() + b"\n")
        run, seconds, memory = command("pretrain", train, *flags, "--out", model)
        scores = command("evaluate", model, test)[0]
        base = {"test_of_base": command("evaluate", args.base, test)[0]["metrics"]} if args.base else {}
    result = {
        "corpus": args.corpus.name,
        "copies": args.copies,
        "flags": flags,
        "test": scores["metrics"],
        **base,
        "test_of_unigram": scores["baselines"]["unigram"]["metrics"],
        "validation": run["metrics"],
        "validation_before": run["before"],
        "command_seconds": round(seconds),
        "peak_gb": round(memory, 2),
        **{
            key: run[key]
            for key in ("tokens", "estimated_seconds", "training_seconds", "epochs", "last_step", "device")
        },
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
