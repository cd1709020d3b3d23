"""Train every task on one device, and score each model both there and on the CPU.

    python benchmarks/devices.py DATA --device cuda --base sentence-transformers/all-MiniLM-L6-v2

The text tasks are in English, and start from --base. Other flags go to every training command. Prints one JSON line
per task, with the seconds of the whole training command.
"""

import argparse
import json
import tempfile
from pathlib import Path

from common import command, labelled_texts, sample

# The data set, the training command's arguments, and the metric to show.
TASKS = {
    "table-classes": ("adult", ["--target", "income"], "accuracy"),
    "table-numbers": ("california_housing", ["--target", "median_house_value"], "rmse"),
    "text": ("sst2", ["--target", "label"], "accuracy"),
    "few-labels": ("sst2", ["--target", "label"], "accuracy"),
    "pairs": ("stsb_en", ["--target", "score"], "spearman"),
    "mixed": ("clothing_reviews", ["--target", "Recommended IND", "--ignore", "Rating"], "accuracy"),
    "entities": ("wnut17", [], "f1"),
    "answers": ("xquad_en", [], "f1"),
    "translation": ("tatoeba_zh_en", ["--target", "en", "--size", "tiny", "--steps", 1000], "bleu"),
    "pretraining": ("corpus_zh_wiki", ["--size", "tiny", "--steps", 1000], "mlm_loss"),
}
SAMPLED_ROWS = {"text": 10_000, "few-labels": 200}
NO_BASE = ("table-classes", "table-numbers", "translation", "pretraining")


def measure(task: str, root: Path, base: str, device: str, flags: list[str], scratch: Path) -> dict:
    name, words, metric = TASKS[task]
    train, test = (next((root / name).glob(f"{part}.*")) for part in ("train", "test"))
    if task in SAMPLED_ROWS:
        sample(labelled_texts(root, name, "train"), SAMPLED_ROWS[task]).write_csv(train := scratch / "train.csv")
        labelled_texts(root, name, "test").write_csv(test := scratch / "test.csv")
    words = [*words, *["--base", base] * (task not in NO_BASE), *flags, "--device", device, "--out", scratch / "model"]
    run, seconds, _ = command("pretrain" if task == "pretraining" else "fit", train, *words)
    scores = {
        place: command("evaluate", scratch / "model", test, "--device", place)[0]["metrics"][metric]
        for place in dict.fromkeys([device, "cpu"])
    }
    facts = {key: run.get(key) for key in ("training_seconds", "last_step", "device")}
    return {"task": task, "data": name, metric: scores, "command_seconds": round(seconds), **facts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("--device", required=True)
    parser.add_argument("--base", required=True, help="an English encoder")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    args, flags = parser.parse_known_args()
    for task in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(measure(task, args.root, args.base, args.device, flags, Path(scratch))), flush=True)


if __name__ == "__main__":
    main()
