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
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from fine_tuning_peer import STEPS, Peer
from matplotlib.figure import Figure
from quality import addnorm

from addnorm.config import Settings
from addnorm.data.read import read_table
from addnorm.files import replacing
from addnorm.train.hardware import Hardware

CHINESE, ENGLISH = "google-bert/bert-base-chinese", "google-bert/bert-base-uncased"
BASES = {"waimai_10k": CHINESE, "tnews": CHINESE, "sst2": ENGLISH, "chnsenticorp": CHINESE}
RECIPES = {"default": [], "best": ["--quality", "best", "--epochs", "1"], "fast": ["--quality", "fast"]}
PEERS = ("shuffled", "grouped", "shuffled bf16")
SAMPLE_ROWS = 10_000
Runs = dict[str, dict]


def training_file(root: Path, out: Path, name: str) -> Path:
    path = out / f"{name}.parquet"
    if not path.exists():
        rows = read_table(next((root / name).glob("train.*")), Settings()).frame
        rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:SAMPLE_ROWS])].write_parquet(path)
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
        "max_length": json.loads((model / "model.json").read_text())["inputs"]["max_length"],
        **{key: facts[key] for key in ("estimated_seconds", "training_seconds", "base", "recipe", "device")},
    }


def peer_for(path: Path, name: str, runs: Runs) -> Peer:
    rows = read_table(path, Settings()).frame
    texts, labels = rows.drop("label").to_series().fill_null("").to_list(), rows["label"].rank("dense").to_numpy() - 1
    return Peer(BASES[name], texts, labels.astype(np.int64), runs[f"{name} default"]["max_length"])


def peer_epoch(root: Path, out: Path, name: str, kind: str, runs: Runs, steps: int) -> dict:
    peer = peer_for(training_file(root, out, name), name, runs)
    return peer.extrapolate(partial(peer.train_step, bf16="bf16" in kind), kind == "grouped", steps)


def predicting(root: Path, out: Path, runs: Runs) -> dict:
    """Whole commands, loading included, on the test texts repeated. The peer's loading and tokenising are left out."""
    test, result = root / "waimai_10k" / "test.csv", {}
    texts = read_table(test, Settings()).frame.drop("label")
    peer = peer_for(test, "waimai_10k", runs)
    result["peer_texts_per_second"] = len(texts) / peer.extrapolate(peer.predict_step, False, STEPS)["seconds"]
    for count in (10_000, 100_000):
        texts[np.arange(count) % len(texts)].write_csv(path := out / "texts.csv")
        _, seconds, memory = addnorm("predict", out / "waimai_10k-default", path, "--out", out / "predictions.csv")
        result[str(count)] = {"texts_per_second": count / seconds, "peak_gb": memory}
    return result


def starting() -> dict:
    def seconds() -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "addnorm", "--help"], check=True, capture_output=True)
        return time.perf_counter() - start

    return {"seconds": statistics.median(seconds() for _ in range(9))}


def jobs(root: Path, out: Path, runs: Runs, peer_steps: int) -> Iterator[tuple[str, Callable[[], dict]]]:
    has_bf16 = Hardware.choose("cpu", "auto").precision == "bf16"
    for name in BASES:
        for recipe in RECIPES:
            yield f"{name} {recipe}", partial(fit, root, out, name, recipe)
        for kind in PEERS[: 2 + has_bf16]:
            yield f"{name} {kind}", partial(peer_epoch, root, out, name, kind, runs, peer_steps)
    yield "predict", partial(predicting, root, out, runs)
    yield "help", starting


def draw(runs: Runs, path: Path) -> None:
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
        axes.margins(y=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.supxlabel("minutes (best and transformers: one epoch)", fontsize=10)
    figure.supylabel("test accuracy", fontsize=10)
    figure.savefig(path, dpi=100)


def report(runs: Runs) -> None:
    def cell(name: str, kind: str, field: str) -> float | None:
        return runs.get(f"{name} {kind}", {}).get(field)

    columns = {"data": list(BASES)}
    columns |= {recipe: [cell(name, recipe, "accuracy") for name in BASES] for recipe in RECIPES}
    columns |= {f"{kind} s": [cell(name, kind, "seconds") for name in BASES] for kind in (*RECIPES, *PEERS)}
    table = pl.DataFrame(columns).cast({name: pl.Float64 for name in columns if name != "data"})
    with pl.Config(tbl_cols=-1, tbl_width_chars=200, float_precision=3):
        print(table)
        sooner = [(pl.col(f"{kind} s") / pl.col("default s")).log().mean().exp() for kind in PEERS]
        print("The default against each peer (geometric mean), and its mean accuracy against best's:")
        print(
            table.drop_nulls(["default", "best", "shuffled s"]).select(
                *sooner, (pl.col("default") - pl.col("best")).mean()
            )
        )
    print(json.dumps({key: runs.get(key) for key in ("predict", "help")}))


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
    for key, job in jobs(args.root, args.out, runs, args.peer_steps):
        if key not in runs and key.endswith(tuple(args.only)):
            runs[key] = job()
            print(key, json.dumps(runs[key]), flush=True)
            with replacing(kept) as draft:
                draft.write_text(json.dumps(runs, indent=1))
    draw(runs, args.out / "fine-tuning.png")
    report(runs)


if __name__ == "__main__":
    main()
