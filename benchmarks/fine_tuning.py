"""Text models beside `transformers` at the same precision: training time, accuracy, and prediction at each --effort.

    python benchmarks/fine_tuning.py DATA --out results

Each finished run is kept in results/runs.json and not repeated, so the same command goes on after an interruption.
Times from different machines do not compare: start a new folder on a new machine. The memory figures need Linux.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import tasks
from matplotlib.figure import Figure
from quality import addnorm
from same_results import source_at

from addnorm.core.config import EFFORTS, Settings
from addnorm.core.files import atomic_write
from addnorm.data.io.read import read_table

CHINESE, ENGLISH = "google-bert/bert-base-chinese", "google-bert/bert-base-uncased"
BASES = {"waimai_10k": CHINESE, "tnews": CHINESE, "sst2": ENGLISH, "chnsenticorp": CHINESE}
RECIPES = {
    "default": [],
    "30s": ["--time", "30s"],
    "fast": ["--quality", "fast"],
    "full": ["--quality", "best", "--epochs", "1", "--set", "ngrams=false"],
}
OTHER_TASKS = ("peoples_daily_ner", "cmrc2018", "stsb_en", "ocnli", *(key for key in tasks.FITS if "clothing" in key))
PEERS = ("shuffled", "grouped")
WITHOUT_CASCADE = "c83b590"  # The last release that sent every row to BERT.
SAMPLE_ROWS, TIMED_ROWS = 10_000, 400
Runs = dict[str, dict]


def _time_peer(path: Path, name: str, kind: str, precision: str, steps: int) -> dict:
    from fine_tuning_peer import Peer

    from addnorm.train.hardware import Hardware

    rows, precision = read_table(path, Settings()).frame, Hardware.choose("cpu", precision).precision
    texts, labels = rows.drop("label").to_series().fill_null("").to_list(), rows["label"].rank("dense").to_numpy() - 1
    peer = Peer(BASES[name], texts, labels.astype(np.int64), precision)
    if kind == "predict":
        return {"texts_per_second": len(rows) / peer.extrapolate(peer.predict_step, False, steps)["seconds"]}
    return {**peer.extrapolate(peer.train_step, kind == "grouped", steps), "precision": precision}


def run_script(name: str, *words: object, env: dict[str, str] | None = None) -> dict:
    return json.loads(
        subprocess.check_output([sys.executable, Path(__file__).with_name(name), *map(str, words)], env=env)
    )


@dataclass(frozen=True)
class Benchmark:
    root: Path
    out: Path
    precision: str
    peer_steps: int

    def rows(self, name: str, part: str) -> pl.DataFrame:
        rows = read_table(next((self.root / name).glob(f"{part}.*")), Settings()).frame
        return rows.select("label", text=pl.exclude("label"))  # sst2's two files name the text differently.

    def file(self, name: str, part: str, most: int = SAMPLE_ROWS) -> Path:
        path = self.out / f"{name}-{part}-{most}.parquet"
        tasks.sample(self.rows(name, part), most).write_parquet(path)
        return path

    def fit(self, name: str, recipe: str, flags: list[str]) -> dict:
        model, flags = self.out / f"{name}-{recipe}", [*flags, "--set", f"precision={self.precision}", "--overwrite"]
        facts, seconds, memory = addnorm("fit", self.file(name, "train"), "--target", "label", *flags, "--out", model)
        efforts = {"default": EFFORTS, "30s": ["low", "auto"]}.get(recipe, ["auto"])
        tested = run_script("predicting.py", model, self.file(name, "test"), *efforts)
        kept = ("estimated_seconds", "training_seconds", "base", "recipe", "device", "bert_rows")
        return {
            "accuracy": tested["auto"]["accuracy"],
            "seconds": seconds,
            "peak_gb": memory,
            "efforts": tested,
            **{key: facts.get(key) for key in kept},
        }

    def time_peer(self, name: str, kind: str) -> dict:
        """In a process of its own: Linux would count this one's peak memory in that of every later child."""
        path = self.file(name, "test" if kind == "predict" else "train")
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_time_peer, path, name, kind, self.precision, self.peer_steps).result()

    def predict_without_cascade(self, name: str) -> dict:
        """Time the older release's default network. One training step is enough, as the weights do not affect speed."""
        with tempfile.TemporaryDirectory() as scratch:
            env, model = os.environ | {"PYTHONPATH": str(source_at(WITHOUT_CASCADE, Path(scratch)))}, f"{scratch}/model"
            flags = ["--target", "label", "--quality", "balanced", "--steps", "1", "--set", "valid_rows=10"]
            fit = [sys.executable, "-m", "addnorm", "fit", self.file(name, "train"), *flags, "--out", model]
            subprocess.run(fit, env=env, check=True, capture_output=True)
            timed = run_script("predicting.py", model, self.file(name, "test", TIMED_ROWS), env=env)
        return {"texts_per_second": timed["default"]["texts_per_second"]}

    def predict_command(self, count: int, effort: str) -> dict:
        """Time the whole `predict` command, on `waimai_10k`'s test texts repeated to `count` rows.

        At full effort the model has one layer, to save time. More layers add nothing that grows with the texts.
        """
        texts, path = self.rows("waimai_10k", "test").drop("label"), self.out / "texts.csv"
        header, _, body = texts.write_csv().partition("\n")
        with path.open("w", encoding="utf-8") as file:  # In parts, or this process's memory would count as the child's.
            file.writelines([header + "\n", *[body] * (count // len(texts))])
            file.write(texts[: count % len(texts)].write_csv(include_header=False))
        model, out = self.out / "waimai_10k-default", self.out / "predictions.csv"
        if effort == "full":
            model, flags = self.out / "shallow", ["--layers", 1, "--steps", 1, "--set", "valid_rows=10", "--overwrite"]
            addnorm("fit", self.file("waimai_10k", "train"), "--target", "label", *flags, "--out", model)
        _, seconds, memory = addnorm("predict", model, path, "--effort", effort, "--out", out)
        return {"texts_per_second": count / seconds, "peak_gb": memory}

    def jobs(self) -> Iterator[tuple[str, Callable[[], dict]]]:
        for name in BASES:
            for recipe, flags in RECIPES.items():
                yield f"{name} {recipe}", partial(self.fit, name, recipe, flags)
            for kind in PEERS:
                yield f"{name} {kind}", partial(self.time_peer, name, kind)
            yield f"{name} without cascade", partial(self.predict_without_cascade, name)
        yield "waimai_10k padded", partial(self.time_peer, "waimai_10k", "predict")
        for effort in EFFORTS:
            for count in [10_000] if effort == "auto" else [10_000, 1_000_000]:
                yield f"predict {count} {effort}", partial(self.predict_command, count, effort)
        for key in OTHER_TASKS:
            yield key, partial(tasks.fit, self.root, self.out, key)
        yield "chnsenticorp best", partial(self.fit, "chnsenticorp", "best", ["--quality", "best"])
        words = [self.root / "waimai_10k" / "train.csv", "--target", "label", "--precision"]
        for precision in ("fp32", "auto"):
            yield f"{precision} step", partial(run_script, "speed.py", *words, precision)
        yield "help", starting


def starting() -> dict:
    def seconds() -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "addnorm", "--help"], check=True, capture_output=True)
        return time.perf_counter() - start

    return {"seconds": statistics.median(seconds() for _ in range(9))}


def draw(runs: Runs, path: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(BASES), sharex=True), BASES, strict=True):
        points = {recipe: run for recipe in ("30s", "fast", "default", "full") if (run := runs.get(f"{name} {recipe}"))}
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
    figure.supxlabel("minutes (transformers: one epoch)", fontsize=10)
    figure.supylabel("test accuracy", fontsize=10)
    figure.savefig(path, dpi=100)


def report(runs: Runs) -> None:
    """Print the ratios and differences between runs, for those that exist."""
    sooner: dict[str, list[float]] = {kind: [] for kind in PEERS}
    for name in BASES:
        if not (default := runs.get(f"{name} default")):
            continue
        low, auto, full = (default["efforts"][effort] for effort in EFFORTS)
        print(f"{name}: accuracy {auto['accuracy']:.4f} in {default['seconds']:.0f} s")
        print(f"  against --effort full: {auto['accuracy'] - full['accuracy']:+.4f}")
        if run := runs.get(f"{name} full"):
            print(f"  against full fine-tuning: {auto['accuracy'] - run['accuracy']:+.4f}")
        if run := runs.get(f"{name} 30s"):
            print(f"  --time 30s against n-grams: {run['accuracy'] - low['accuracy']:+.4f} in {run['seconds']:.0f} s")
        for kind in PEERS:
            if run := runs.get(f"{name} {kind}"):
                sooner[kind].append(run["seconds"] / default["seconds"])
                print(f"  trains {sooner[kind][-1]:.1f} times sooner than {kind} transformers")
        for other in ("without cascade", "padded"):
            if run := runs.get(f"{name} {other}"):
                print(f"  predicts {auto['texts_per_second'] / run['texts_per_second']:.1f} times as fast as {other}")
    for kind, ratios in sooner.items():
        if len(ratios) == len(BASES):
            print(f"Geometric mean: {statistics.geometric_mean(ratios):.1f} times sooner than {kind} transformers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=[""], help="make only the runs whose names end in one of these")
    parser.add_argument("--precision", choices=["auto", "fp32"], default="auto", help="of training, in both libraries")
    parser.add_argument("--peer-steps", type=int, default=30, help="the steps of transformers to time")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    kept = args.out / "runs.json"
    runs = json.loads(kept.read_text()) if kept.exists() else {}
    for key, job in Benchmark(args.root, args.out, args.precision, args.peer_steps).jobs():
        if key not in runs and key.endswith(tuple(args.only)):
            runs[key] = job()
            print(key, json.dumps(runs[key]), flush=True)
            with atomic_write(kept) as draft:
                draft.write_text(json.dumps(runs, indent=1))
    draw(runs, args.out / "fine-tuning.png")
    report(runs)


if __name__ == "__main__":
    main()
