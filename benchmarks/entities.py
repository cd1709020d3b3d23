"""Entities with default settings: whole data sets, few examples, word lists, and one very long text. Linux only.

    python benchmarks/entities.py DATA --out results
    python benchmarks/entities.py DATA --out results --only few/peoples_daily_ner/100 words --test-rows 1500

A run is chosen if its name starts with one of `--only`. Finished runs are kept in the folder, and are not repeated.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import Runs, command, source_at
from seqeval.metrics.sequence_labeling import get_entities

RELEASE = "789c9d3"
READING = ("--set", "span_ends=exclusive", "--set", "empty_labels=none")


def records(folder: Path, part: str) -> list[dict]:
    """Return rows of `text` and `entities`, the latter as [start, end, type]."""
    (path,) = folder.glob(f"{part}.*")
    if path.suffix == ".jsonl":
        rows = map(json.loads, path.read_text().splitlines())
        return [row | {"entities": [[e["start"], e["end"], e["type"]] for e in row["entities"]]} for row in rows]
    found, space = [], " " * (folder.name == "wnut17")
    for block in path.read_text().strip().split("\n\n"):
        words, tags = zip(*(line.split("\t") for line in block.split("\n")), strict=True)
        starts = np.cumsum([0, *(len(word + space) for word in words)]).tolist()
        spans = [[starts[a], starts[b] + len(words[b]), kind] for kind, a, b in get_entities(list(tags))]
        found.append({"text": space.join(words), "entities": spans})
    return found


def written(rows: list[dict], path: Path) -> Path:
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path


def scores(rows: list[dict], found: list[list]) -> dict:
    """Return the F1, and the shares that are found of the spans inside another and of all that nest."""
    true, ours = (
        {(at, *span) for at, spans in enumerate(side) for span in spans}
        for side in ([r["entities"] for r in rows], found)
    )
    pairs = [
        ((at, *outer), (at, *inner))
        for at, row in enumerate(rows)
        for outer in row["entities"]
        for inner in row["entities"]
        if outer != inner and outer[0] <= inner[0] and inner[1] <= outer[1]
    ]
    nested = {"inner": {inner for _, inner in pairs}, "outer": {outer for outer, _ in pairs}}
    shares = {f"recall_of_{name}": round(len(spans & ours) / len(spans), 3) for name, spans in nested.items() if spans}
    return {"f1": round(2 * len(true & ours) / (len(true) + len(ours)), 4), "test_rows": len(rows), **shares}


def tested(model: Path, rows: list[dict], scratch: Path, source: Path | None = None) -> dict:
    texts, out = written([{"text": row["text"]} for row in rows], scratch / "texts.jsonl"), scratch / "found.jsonl"
    out.unlink(missing_ok=True)
    command("predict", model, texts, "--out", out, source=source)
    found = [json.loads(line)["prediction"] for line in out.read_text().splitlines()]
    return scores(rows, [[(one["start"], one["end"], one["type"]) for one in spans] for spans in found])


def trained(model: Path, train: Path, *flags: object, source: Path | None = None) -> dict:
    fit, seconds, memory = command("fit", train, *flags, "--out", model, "--overwrite", source=source)
    return {"stated_f1": fit["metrics"].get("f1"), "fit_seconds": round(seconds), "peak_gb": round(memory, 2)}


def whole(args: argparse.Namespace, name: str, scratch: Path, *, release: bool = False) -> dict:
    source, model = source_at(RELEASE, scratch) if release else None, args.out / f"{name}{'-release' * release}"
    result = trained(model, next((args.root / name).glob("train.*")), source=source)
    return result | tested(model, records(args.root / name, "test"), scratch, source)


def longest_matches(text: str, terms: dict[str, str], longest: int) -> list[tuple]:
    found, start = [], 0
    while start < len(text):
        end = next((end for end in range(min(len(text), start + longest), start, -1) if text[start:end] in terms), 0)
        found += [(start, end, terms[text[start:end]])] if end else []
        start = end or start + 1
    return found


def few(args: argparse.Namespace, name: str, count: int, seed: int, scratch: Path, *, words: bool = False) -> dict:
    """Train on a sample of `count` rows. With no rows, the model gets 2,000 texts that are not in the list's rows."""
    rows, test = records(args.root / name, "train"), records(args.root / name, "test")
    rows, flags, more = [rows[at] for at in np.random.default_rng(seed).permutation(len(rows))], [*READING], {}
    test = [test[at] for at in np.random.default_rng(0).permutation(len(test))[: args.test_rows]]
    train = rows[:count] or [{"text": row["text"]} for row in rows[:2000]]
    if words:
        pairs = [(row["text"][a:b], kind) for row in rows[len(train) :] for a, b, kind in row["entities"]]
        terms = pl.DataFrame(pairs, ["term", "type"], orient="row")
        terms = terms.group_by("term", maintain_order=True).agg(pl.col("type").mode().min())
        terms.write_csv(scratch / "words.csv")
        flags, known = [*flags, "--words", scratch / "words.csv"], dict(terms.iter_rows())
        alone = [longest_matches(row["text"], known, max(map(len, known))) for row in test]
        more = {"terms": len(terms), "list_alone_f1": scores(test, alone)["f1"]}
    result = trained(scratch / "model", written(train, scratch / "train.jsonl"), *flags)
    return result | tested(scratch / "model", test, scratch) | more


def long_text(args: argparse.Namespace, scratch: Path) -> dict:
    """Predict one text of each length, with the model of the whole `peoples_daily_ner`."""
    text, result = "".join(row["text"] for row in records(args.root / "peoples_daily_ner", "test")), {}
    for length in (1000, 100_000):
        path, start = written([{"text": text[:length]}], scratch / f"{length}.jsonl"), time.monotonic()
        memory = command("predict", args.out / "peoples_daily_ner", path, "--out", scratch / f"{length}.parquet")[2]
        result[length] = {"peak_gb": round(memory, 3), "seconds": round(time.monotonic() - start)}
    return result


def all_runs(args: argparse.Namespace) -> Iterator[tuple[str, Callable[[Path], dict]]]:
    for count, seed in ((count, seed) for count in (100, 30) for seed in range(3)):
        yield f"few/peoples_daily_ner/{count}/{seed}", partial(few, args, "peoples_daily_ner", count, seed)
    for name in ("cluener", "cmeee"):
        yield f"words/{name}/without", partial(few, args, name, 100, 0)
        yield f"words/{name}/with", partial(few, args, name, 100, 0, words=True)
        yield f"unmarked/{name}", partial(few, args, name, 0, 0, words=True)
    for name in ("peoples_daily_ner", "cmeee", "wnut17", "cluener"):
        yield f"whole/{name}", partial(whole, args, name)
    yield "long", partial(long_text, args)
    for name in ("wnut17", "peoples_daily_ner"):
        yield f"release/{name}", partial(whole, args, name, release=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results and the whole sets' models")
    parser.add_argument("--only", nargs="+", default=[""], help="the beginnings of the names of the runs to make")
    parser.add_argument("--test-rows", type=int, help="test the models of few examples on a random sample of this size")
    args = parser.parse_args()
    runs = Runs(args.out / "entities.json")
    for name, run in runs.unfinished(all_runs(args), args.only):
        with tempfile.TemporaryDirectory() as scratch:
            runs.add(name, run(Path(scratch)))


if __name__ == "__main__":
    main()
