"""Text models beside `transformers` at the same precision: training time, accuracy, and prediction at each --effort.

    python benchmarks/fine_tuning.py DATA --out results --precision bf16 --only default shuffled grouped

Give --precision fp32 on a CPU without bf16 instructions, where `fit` would choose it.
Each finished run is kept in results/runs.json and not repeated, so the same command goes on after an interruption.
Times from different machines do not compare: start a new folder on a new machine. The memory figures need Linux.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from common import Runs, command, labelled_texts, sample

CHINESE, ENGLISH = "google-bert/bert-base-chinese", "google-bert/bert-base-uncased"
BASES = {"waimai_10k": CHINESE, "tnews": CHINESE, "sst2": ENGLISH, "chnsenticorp": CHINESE}
RECIPES = {
    "default": [],
    "30s": ["--time", "30s"],
    "fast": ["--quality", "fast"],
    "full": ["--quality", "best", "--epochs", "1", "--set", "ngrams=false"],
}
EFFORTS = ("low", "auto", "full")
PEERS = ("shuffled", "grouped")
SAMPLE_ROWS = 10_000


def _time_peer(path: Path, name: str, kind: str, precision: str, steps: int) -> dict:
    from fine_tuning_peer import Peer

    rows = pl.read_parquet(path)
    texts, labels = rows.drop("label").to_series().fill_null("").to_list(), rows["label"].rank("dense").to_numpy() - 1
    peer = Peer(BASES[name], texts, labels.astype(np.int64), precision)
    grouped = kind.endswith("grouped")
    if kind.startswith("predict"):
        return {"texts_per_second": len(rows) / peer.extrapolate(peer.predict_step, grouped, steps)["seconds"]}
    return {**peer.extrapolate(peer.train_step, grouped, steps), "precision": precision}


def time_predictions(model: Path, test: Path, efforts: Sequence[str]) -> dict:
    script = Path(__file__).with_name("predicting.py")
    return json.loads(subprocess.check_output([sys.executable, script, model, test, *efforts]))


@dataclass(frozen=True)
class Benchmark:
    root: Path
    out: Path
    precision: str
    peer_steps: int

    def file(self, name: str, part: str, most: int = SAMPLE_ROWS) -> Path:
        path = self.out / f"{name}-{part}-{most}.parquet"
        sample(labelled_texts(self.root, name, part), most).write_parquet(path)
        return path

    def fit(self, name: str, recipe: str, flags: list[str]) -> dict:
        model, flags = self.out / f"{name}-{recipe}", [*flags, "--set", f"precision={self.precision}", "--overwrite"]
        facts, seconds, memory = command("fit", self.file(name, "train"), "--target", "label", *flags, "--out", model)
        efforts = {"default": EFFORTS, "30s": ["low", "auto"]}.get(recipe, ["auto"])
        tested = time_predictions(model, self.file(name, "test"), efforts)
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
        path = self.file(name, "test" if kind.startswith("predict") else "train")
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_time_peer, path, name, kind, self.precision, self.peer_steps).result()

    def predict_command(self, count: int, effort: str) -> dict:
        """Time the whole `predict` command, on `waimai_10k`'s test texts repeated to `count` rows.

        At full effort the model has one layer, to save time. More layers add nothing that grows with the texts.
        """
        texts, path = labelled_texts(self.root, "waimai_10k", "test").drop("label"), self.out / "texts.csv"
        header, _, body = texts.write_csv().partition("\n")
        with path.open("w", encoding="utf-8") as file:  # In parts, or this process's memory would count as the child's.
            file.writelines([header + "\n", *[body] * (count // len(texts))])
            file.write(texts[: count % len(texts)].write_csv(include_header=False))
        model, out = self.out / "waimai_10k-default", self.out / "predictions.csv"
        if effort == "full":
            model, flags = self.out / "shallow", ["--layers", 1, "--steps", 1, "--set", "valid_rows=10", "--overwrite"]
            command("fit", self.file("waimai_10k", "train"), "--target", "label", *flags, "--out", model)
        _, seconds, memory = command("predict", model, path, "--effort", effort, "--out", out)
        return {"texts_per_second": count / seconds, "peak_gb": memory}

    def jobs(self) -> Iterator[tuple[str, Callable[[], dict]]]:
        for name in BASES:
            for recipe, flags in RECIPES.items():
                yield f"{name} {recipe}", partial(self.fit, name, recipe, flags)
            for kind in PEERS:
                yield f"{name} {kind}", partial(self.time_peer, name, kind)
        for kind in PEERS:
            yield f"waimai_10k predict {kind}", partial(self.time_peer, "waimai_10k", f"predict {kind}")
        for effort in EFFORTS:
            for count in [10_000] if effort == "auto" else [10_000, 1_000_000]:
                yield f"predict {count} {effort}", partial(self.predict_command, count, effort)
        yield "chnsenticorp best", partial(self.fit, "chnsenticorp", "best", ["--quality", "best"])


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
            if run := runs.get(f"{name} predict {kind}"):
                ratio = auto["texts_per_second"] / run["texts_per_second"]
                print(f"  predicts {ratio:.1f} times as fast as {kind} transformers")
    for kind, ratios in sooner.items():
        if len(ratios) == len(BASES):
            print(f"Geometric mean: {statistics.geometric_mean(ratios):.1f} times sooner than {kind} transformers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=[""], help="make only the runs whose names end in one of these")
    parser.add_argument("--precision", choices=["bf16", "fp32"], required=True, help="of training, in both libraries")
    parser.add_argument("--peer-steps", type=int, default=30, help="the steps of transformers to time")
    args = parser.parse_args()
    runs = Runs(args.out / "runs.json")
    for key, job in Benchmark(args.root, args.out, args.precision, args.peer_steps).jobs():
        if key not in runs and key.endswith(tuple(args.only)):
            runs.add(key, job())
    report(runs)


if __name__ == "__main__":
    main()
