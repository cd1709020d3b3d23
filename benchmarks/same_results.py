"""Check that a refactoring changes no result: run seeded jobs at another commit and in this tree, and compare.

    python benchmarks/same_results.py COMMIT DATA

DATA is the folder of public data sets that docs/benchmarks.md describes. Each job trains through the command line, and
then evaluates, predicts, inspects and reports with its model. The weights must be equal byte for byte. The JSON, the
model folder and the English text must be equal once timings and the format number are taken out.
"""

import argparse
import difflib
import hashlib
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from common import environment, source_at

ROOT = Path(__file__).resolve().parent.parent
NEW_BERT = "--set width=32 --layers 2 --max-length 64 --steps 12 --set validate_every=6"
BASE = "--base pretrain --steps 12 --set validate_every=6"
# Each job's name, its training command, and the file that its model then scores.
JOBS = {
    "pretrain": (f"pretrain corpus.txt {NEW_BERT}", "corpus.txt"),
    "pretrain-further": (
        f"pretrain waimai.csv {BASE} --set add_characters=true --set whole_word=true --valid corpus.txt",
        "waimai.csv",
    ),
    "classify": ("fit data/titanic/train.csv --target Survived --ignore Name", "data/titanic/test.csv"),
    "classify-weighted": (
        "fit data/telco_churn/train.csv --target Churn --class-weight balanced --epochs 2 --seed 3",
        "data/telco_churn/test.csv",
    ),
    "classify-plain-mlp": (
        "fit data/phoneme/train.csv --preset MLPWithBNAndDropout --valid data/phoneme/test.csv --epochs 3",
        "data/phoneme/test.csv",
    ),
    "classify-text": (f"fit waimai.csv {BASE}", "waimai.csv"),
    "classify-released-base": ("fit waimai.csv --quality fast --steps 3 --set valid_rows=40", "waimai.csv"),
    "classify-probe": ("fit waimai.csv --set few_labels=true --base pretrain", "waimai.csv"),
    "classify-further": ("fit data/titanic/test.csv --target Survived --base classify", "data/titanic/train.csv"),
    "classify-folds": ("fit data/titanic/train.csv --target Survived --folds 3 --steps 20", "data/titanic/test.csv"),
    "regress": (
        "fit data/bike_sharing/train.csv --target cnt --split-by-time dteday --steps 40",
        "data/bike_sharing/test.csv",
    ),
    "regress-workbook": ("fit data/as_saved_zh/hangzhou_homes.xlsx --target totalPrice --set norm=layer --steps 9", ""),
    "regress-pairs": (f"fit data/stsb_en/dev.csv --target score {NEW_BERT}", "data/stsb_en/test.csv"),
    "regress-mixed": (f"fit data/used_cars_zh/train.csv --target price {BASE}", "data/used_cars_zh/test.csv"),
    "multilabel": (f"fit labels.csv --task multilabel {BASE}", "labels.csv"),
    "tag": (f"fit names.conll {BASE}", "names.conll"),
    "answer": (f"fit data/xquad_en/test.json {NEW_BERT}", "data/xquad_en/test.json"),
    "translate": ("fit data/tatoeba_zh_en/dev.tsv --target en --set width=32 --steps 12 --max-length 24", "pairs.tsv"),
    "translate-shared": (
        "fit data/stsb_en/dev.csv --source sentence1 --target sentence2 --valid data/stsb_en/test.csv "
        "--set width=32 --set valid_rows=30 --epochs 0.2 --max-length 40",
        "",
    ),
}
COMPARISON = "compare data/titanic/train.csv --target Survived --ignore Name --vary lr=0.01,0.03 --seeds 2 --steps 20"
AUDITS = ("audit data/titanic/train.csv --target Survived", "audit waimai.csv --base pretrain")
# These keys hold a timing, the format number, or findings whose size follows the time that the report was given.
UNSTABLE_KEYS = {"seconds", "training_seconds", "estimated_seconds", "epoch_seconds", "rows_per_second"}
UNSTABLE_KEYS |= {"format", "messages", "checksums"}
DURATION = re.compile(r"\b\d+(h\d\dm|m\d\ds|m|s)\b|format \d|格式版本 \d|(?<=%) +[\d,.]+$")
PROGRESS = re.compile(r"^(step |epoch |validating |reading |tokenising |scoring |predicting |translating |  .* -> )")


def write_samples(data: Path) -> None:
    """Write the first part of the larger data sets to the working directory."""

    def head(source: str, lines: int, stride: int = 1) -> list[str]:
        first, *rest = (data / source).read_text(encoding="utf-8").split("\n")
        return [first, *rest[::stride][:lines]]

    reviews = head("waimai_10k/train.csv", 400, 23)
    words = ("送", "味", "辣", "慢")
    labels = [f"{'|'.join(word for word in words if word in line)},{line[2:]}" for line in reviews[1:]]
    samples = {
        "waimai.csv": reviews,
        "labels.csv": [reviews[0], *labels],
        "corpus.txt": head("corpus_zh_wiki/test.txt", 1500),
        "names.conll": head("peoples_daily_ner/train.conll", 15_000),
        "pairs.tsv": head("tatoeba_zh_en/test.tsv", 40),
    }
    for name, lines in samples.items():
        Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def stable(value):
    if isinstance(value, dict):
        is_format_name = isinstance(value.get("format"), str)
        unstable = UNSTABLE_KEYS - {"format"} if is_format_name else UNSTABLE_KEYS
        return {key: stable(part) for key, part in value.items() if key not in unstable}
    return [stable(part) for part in value] if isinstance(value, list) else value


def record(data: Path) -> dict[str, object]:
    """Run every job in the working directory, with whichever addnorm is first on the path."""
    from typer.testing import CliRunner

    from addnorm.cli.main import app

    def as_json(line: str) -> object:
        result = CliRunner().invoke(app, [*shlex.split(line), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return stable(json.loads(result.stdout))

    def as_text(line: str) -> list[str]:
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        return [DURATION.sub("_", line) for line in result.output.splitlines() if not PROGRESS.match(line)]

    Path("data").symlink_to(data)
    write_samples(data)
    results: dict[str, object] = {"compare": as_json(COMPARISON), "compare: text": as_text(COMPARISON)}
    for name, (command, test) in JOBS.items():
        folder, preview = Path(name), "inspect " + command.partition(" ")[2]
        found = {
            "json": as_json(f"{command} --out {name}"),
            "model.json": stable(json.loads((folder / "model.json").read_bytes())),
            "history": [stable(json.loads(line)) for line in (folder / "history.jsonl").read_bytes().splitlines()],
            "weights and tokenizers": {
                path.name: hashlib.sha256(path.read_bytes()).hexdigest()
                for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*tokenizer.json")])
            },
            "inspect DATA": as_json(preview + " --set documents=blank_line" * command.startswith("pretrain")),
            "inspect MODEL": as_json(f"inspect {name}"),
            "report": as_json(f"report {name} --out {name}.html"),
            "text": as_text(f"{command} --out {name} --overwrite") + as_text(f"inspect {name}"),
            "Chinese text": as_text(f"inspect {name} --lang zh") + as_text(f"{preview} --lang zh"),
        }
        if test:
            found["evaluate"] = as_json(f"evaluate {name} {test}")
        if test and command.startswith("fit"):
            found["predict"] = hashlib.sha256(json.dumps(as_json(f"predict {name} {test}")).encode()).hexdigest()
        results |= {f"{name}: {part}": value for part, value in found.items()}
    return results | {command: as_json(command) for command in AUDITS}


def record_from(source: Path, data: Path, out: Path) -> dict[str, object]:
    """Record the results of the package in `source`, unless `out` already holds them."""
    if not out.exists():
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, __file__, "", str(data), "--record", str(out)]
            subprocess.run(command, cwd=scratch, env=environment(source, ADDNORM_CACHE=scratch), check=True)
    return json.loads(out.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--keep", type=Path, help="a JSON file that keeps the other commit's results between runs")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record:
        options.record.write_text(json.dumps(record(options.data)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        kept = (options.keep or Path(scratch, "before.json")).resolve()
        before = record_from(source_at(options.commit, Path(scratch)), options.data, kept)
        after = record_from(ROOT / "src", options.data, Path(scratch, "after.json"))
    changed = [name for name in before if before[name] != after[name]]
    for name in changed:
        sides = (json.dumps(side[name], ensure_ascii=False, indent=1, sort_keys=True) for side in (before, after))
        print(name, *list(difflib.unified_diff(*map(str.splitlines, sides), n=0, lineterm=""))[2:40], sep="\n")
    print(
        f"{len(before) - len(changed)} of {len(before)} results are the same, over {len(JOBS) + len(AUDITS) + 1} jobs."
    )
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
