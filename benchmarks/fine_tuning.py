"""Accuracy against time for each --quality, beside one epoch of `transformers`. Linux only, for the memory figures.

    python benchmarks/fine_tuning.py DATA --out results

Each finished run is kept in results/runs.json and not repeated, so the same command goes on after an interruption.
Times from different machines do not compare: start a new folder on a new machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from fine_tuning_peer import STEPS, Peer
from matplotlib.figure import Figure
from quality import addnorm

from addnorm.config import Settings
from addnorm.files import atomic_write
from addnorm.io.read import read_table

CHINESE, ENGLISH = "google-bert/bert-base-chinese", "google-bert/bert-base-uncased"
BASES = {"waimai_10k": CHINESE, "tnews": CHINESE, "sst2": ENGLISH, "chnsenticorp": CHINESE}
RECIPES = {
    "default": [],
    "best": ["--quality", "best", "--epochs", "1"],
    "fast": ["--quality", "fast"],
    "default fp32": ["--set", "precision=fp32"],
}
PEERS = ("shuffled", "grouped")
PUBLISHED = {"chnsenticorp": 0.947}  # BERT-base, in the README of ymcui/Chinese-BERT-wwm.
SAMPLE_ROWS = 10_000
Ranges = dict[str, dict]


def training_file(root: Path, out: Path, name: str) -> Path:
    path = out / f"{name}.parquet"
    if not path.exists():
        rows = read_table(next((root / name).glob("train.*")), Settings()).frame
        with atomic_write(path) as draft:
            rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:SAMPLE_ROWS])].write_parquet(draft)
    return path


def fit(root: Path, out: Path, name: str, recipe: str) -> dict:
    model, train = out / f"{name}-{recipe}", training_file(root, out, name)
    facts, seconds, memory = addnorm("fit", train, "--target", "label", *RECIPES[recipe], "--out", model, "--overwrite")
    test = read_table(next((root / name).glob("test.*")), Settings()).frame
    test.columns = list(facts["columns"])  # sst2's two files name the text differently.
    test.write_parquet(out / "test.parquet")
    scores = addnorm("evaluate", model, out / "test.parquet")[0]
    return {
        "accuracy": scores["metrics"]["accuracy"],
        "validation": facts["metrics"]["accuracy"],
        "ngram_validation": facts["baselines"]["linear"]["metrics"]["accuracy"],
        "seconds": seconds,
        "peak_gb": memory,
        **{key: facts[key] for key in ("estimated_seconds", "training_seconds", "base", "recipe", "device")},
    }


def _time_peer(path: Path, name: str, kind: str, steps: int) -> dict:
    rows = read_table(path, Settings()).frame
    texts, labels = rows.drop("label").to_series().fill_null("").to_list(), rows["label"].rank("dense").to_numpy() - 1
    peer = Peer(BASES[name], texts, labels.astype(np.int64))
    return peer.extrapolate(peer.predict_step if kind == "predict" else peer.train_step, kind == "grouped", steps)


def time_peer(*args: object) -> dict:
    """In a process of its own: Linux would count this one's peak memory in that of every later child."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_time_peer, *args).result()


def predict(root: Path, out: Path, model: Path, count: int) -> dict:
    """The whole command, on the test texts repeated."""
    texts = read_table(root / "waimai_10k" / "test.csv", Settings()).frame.drop("label")
    texts[np.arange(count) % len(texts)].write_csv(out / "texts.csv")
    _, seconds, memory = addnorm("predict", model, out / "texts.csv", "--out", out / "predictions.csv")
    return {"texts_per_second": count / seconds, "peak_gb": memory}


def predict_speed(root: Path, out: Path, steps: int) -> dict:
    test = root / "waimai_10k" / "test.csv"
    count = len(read_table(test, Settings()))
    peer = count / time_peer(test, "waimai_10k", "predict", steps)["seconds"]
    return {**predict(root, out, out / "waimai_10k-default", count), "peer_texts_per_second": peer}


def predict_memory(root: Path, out: Path) -> dict:
    """With one layer, to save time. Deeper ones add their weights, and nothing that grows with the texts."""
    flags = ["--target", "label", "--layers", 1, "--steps", 1, "--set", "valid_rows=10", "--overwrite"]
    addnorm("fit", training_file(root, out, "waimai_10k"), *flags, "--out", out / "shallow")
    return {str(count): predict(root, out, out / "shallow", count)["peak_gb"] for count in (10_000, 100_000)}


def step_rate(root: Path, precision: str) -> dict:
    words = [Path(__file__).with_name("speed.py"), root / "waimai_10k" / "train.csv", "--target", "label"]
    return json.loads(subprocess.check_output([sys.executable, *words, "--precision", precision]))


def starting() -> dict:
    def seconds() -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "addnorm", "--help"], check=True, capture_output=True)
        return time.perf_counter() - start

    return {"seconds": statistics.median(seconds() for _ in range(9))}


def jobs(root: Path, out: Path, steps: int) -> Iterator[tuple[str, Callable[[], dict]]]:
    for name in BASES:
        for recipe in RECIPES:
            yield f"{name} {recipe}", partial(fit, root, out, name, recipe)
        for kind in PEERS:
            yield f"{name} {kind}", partial(time_peer, training_file(root, out, name), name, kind, steps)
    yield "predict speed", partial(predict_speed, root, out, steps)
    yield "predict memory", partial(predict_memory, root, out)
    for precision in ("fp32", "auto"):
        yield f"{precision} step", partial(step_rate, root, precision)
    yield "help", starting


def draw(runs: Ranges, path: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(BASES), sharex=True), BASES, strict=True):
        points = {recipe: run for recipe in ("fast", "default", "best") if (run := runs.get(f"{name} {recipe}"))}
        minutes, scores = [run["seconds"] / 60 for run in points.values()], [run["accuracy"] for run in points.values()]
        axes.plot(minutes, scores, "o-", color="#0072b2")
        for label, *point in zip(points, minutes, scores, strict=True):
            axes.annotate(label, point, xytext=(5, -10), textcoords="offset points", fontsize=8)
        for kind, style in (("shuffled", "-"), ("grouped", ":")):
            if run := runs.get(f"{name} {kind}"):
                axes.axvline(run["seconds"] / 60, color="#d55e00", linestyle=style, label=f"transformers, {kind}")
        axes.set(xscale="log", title=name)
        axes.xaxis.set_major_formatter("{x:g}")
        if scores:  # One scale for all, or a gap within chance would fill a panel.
            axes.set_ylim(min(scores) - 0.015, max(min(scores) + 0.025, max(scores) + 0.005))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.supxlabel("minutes (best and transformers: one epoch)", fontsize=10)
    figure.supylabel("test accuracy", fontsize=10)
    figure.savefig(path, dpi=100)


def report(runs: Ranges) -> None:
    for key, run in runs.items():
        if "accuracy" not in run:
            print(key, json.dumps(run))
            continue
        name = key.split()[0]
        sooner = [
            f"{runs[peer]['seconds'] / run['seconds']:.1f}x {kind}"
            for kind in PEERS
            if (peer := f"{name} {kind}") in runs
        ]
        published = f" (published {PUBLISHED[name]})" if name in PUBLISHED else ""
        print(
            f"{key}, from {run['base']}: accuracy {run['accuracy']:.4f}{published}, {run['seconds']:.0f} s, {sooner}, "
            f"{run['peak_gb']:.1f} GB, estimate off by {run['estimated_seconds'] / run['training_seconds'] - 1:+.0%}"
        )
    for other, field in (*((kind, "seconds") for kind in PEERS), ("best", "accuracy")):
        if all(f"{name} {kind}" in runs for name in BASES for kind in ("default", other)):
            ours, theirs = (np.array([runs[f"{name} {kind}"][field] for name in BASES]) for kind in ("default", other))
            mean = statistics.geometric_mean(theirs / ours) if field == "seconds" else (ours - theirs).mean()
            print(
                f"The default against {other}, over all four: {mean:.4g}", "times sooner" if field == "seconds" else ""
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=[""], help="make only the runs whose names end in one of these")
    parser.add_argument("--peer-steps", type=int, default=STEPS)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    kept = args.out / "runs.json"
    runs = json.loads(kept.read_text()) if kept.exists() else {}
    for key, job in jobs(args.root, args.out, args.peer_steps):
        if key not in runs and key.endswith(tuple(args.only)):
            runs[key] = job()
            print(key, json.dumps(runs[key]), flush=True)
            with atomic_write(kept) as draft:
                draft.write_text(json.dumps(runs, indent=1))
    draw(runs, args.out / "fine-tuning.png")
    report(runs)


if __name__ == "__main__":
    main()
