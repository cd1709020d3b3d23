"""Text models beside an earlier release and `transformers`: training time, accuracy, and prediction at each --effort.

    python benchmarks/fine_tuning.py DATA --out results --only default release shuffled grouped onnx

Each library trains at the best precision of this CPU. The release is unpacked from this repository's history.
Each finished run is kept in results/runs.json and not repeated, so the same command goes on after an interruption.
Times from different machines do not compare: start a new folder on a new machine. The memory figures need Linux.
"""

import argparse
import compileall
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from common import Runs, command, environment, labelled_texts, sample, source_at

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
PREDICTING_PEERS = (*PEERS, "onnx")
SAMPLE_ROWS = 10_000


def _time_peer(path: Path, name: str, kind: str, steps: int) -> dict:
    from fine_tuning_peer import Peer

    rows = pl.read_parquet(path)
    texts, labels = rows.drop("label").to_series().fill_null("").to_list(), rows["label"].rank("dense").to_numpy() - 1
    peer = Peer(BASES[name], texts, labels.astype(np.int64))
    if not kind.startswith("predict"):
        return {**peer.extrapolate(peer.train_step, kind, steps), "bf16": peer.has_bf16}
    if kind.endswith("onnx"):
        step = peer.onnx_step(path.with_name(f"{BASES[name].partition('/')[2]}-int8.onnx"))
    else:
        step = partial(peer.predict_step, at_best=kind.endswith("grouped"))
    order = "shuffled" if kind.endswith("shuffled") else "sorted"
    return {"texts_per_second": len(rows) / peer.extrapolate(step, order, steps)["seconds"]}


def time_predictions(model: Path, test: Path, efforts: Sequence[str], source: Path | None = None) -> dict:
    script = Path(__file__).with_name("predicting.py")
    return json.loads(subprocess.check_output([sys.executable, script, model, test, *efforts], env=environment(source)))


@dataclass(frozen=True)
class Benchmark:
    root: Path
    out: Path
    release: Path  # The `src` folder of the earlier release.
    peer_steps: int

    def file(self, name: str, part: str, most: int = SAMPLE_ROWS) -> Path:
        path = self.out / f"{name}-{part}-{most}.parquet"
        sample(labelled_texts(self.root, name, part), most).write_parquet(path)
        return path

    def fit(self, name: str, recipe: str, flags: list[str], source: Path | None = None) -> dict:
        model, train = self.out / f"{name}-{recipe}", self.file(name, "train")
        words = "fit", train, "--target", "label", *flags, "--overwrite", "--out", model
        facts, seconds, memory = command(*words, source=source)
        tested = time_predictions(model, self.file(name, "test"), ["low", "auto"], source)
        kept = ("estimated_seconds", "training_seconds", "network", "recipe", "device", "bert_rows", "rung")
        return {
            "accuracy": tested["auto"]["accuracy"],
            "seconds": seconds,
            "peak_gb": memory,
            "folder_mb": sum(file.stat().st_size for file in model.iterdir()) / 1e6,
            "efforts": tested,
            **{key: facts.get(key) for key in kept},
        }

    def time_peer(self, name: str, kind: str) -> dict:
        """In a process of its own: Linux would count this one's peak memory in that of every later child."""
        path = self.file(name, "test" if kind.startswith("predict") else "train")
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_time_peer, path, name, kind, self.peer_steps).result()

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
            yield f"{name} release", partial(self.fit, name, "release", [], self.release)
            for kind in (*PEERS, *(f"predict {kind}" for kind in PREDICTING_PEERS)):
                yield f"{name} {kind}", partial(self.time_peer, name, kind)
        for effort in EFFORTS:
            for count in [10_000] if effort == "auto" else [10_000, 1_000_000]:
                yield f"predict {count} {effort}", partial(self.predict_command, count, effort)
        yield "chnsenticorp best", partial(self.fit, "chnsenticorp", "best", ["--quality", "best"])


def report(runs: Runs) -> None:
    """Print the ratios and differences between runs, for those that exist."""
    ratios: dict[str, list[float]] = defaultdict(list)
    for name in BASES:
        if not (default := runs.get(f"{name} default")):
            continue
        speed, own = default["efforts"]["auto"]["texts_per_second"], {}
        print(f"{name}: accuracy {default['accuracy']:.4f} in {default['seconds']:.0f} s")
        for other in ("release", *list(RECIPES)[1:]):
            if run := runs.get(f"{name} {other}"):
                print(f"  {other}: accuracy {run['accuracy'] - default['accuracy']:+.4f} in {run['seconds']:.0f} s")
        for other in ("release", *PEERS):
            if run := runs.get(f"{name} {other}"):
                own[f"training, over {other}"] = run["seconds"] / default["seconds"]
        if run := runs.get(f"{name} release"):
            own["prediction, over release"] = speed / run["efforts"]["auto"]["texts_per_second"]
        for other in PREDICTING_PEERS:
            if run := runs.get(f"{name} predict {other}"):
                own[f"prediction, over {other}"] = speed / run["texts_per_second"]
        for kind, ratio in own.items():
            print(f"  speed of {kind}: {ratio:.2f}")
            ratios[kind].append(ratio)
    for kind, each in ratios.items():
        if len(each) == len(BASES):
            print(f"Geometric mean, speed of {kind}: {statistics.geometric_mean(each):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.* and test.*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=[""], help="make only the runs whose names end in one of these")
    parser.add_argument("--release", default="789c9d3", help="the commit to compare with")
    parser.add_argument("--peer-steps", type=int, default=30, help="the steps of transformers to time")
    args = parser.parse_args()
    runs = Runs(args.out / "runs.json")
    release = source_at(args.release, args.out.resolve())
    compileall.compile_dir(release, quiet=1)  # As an installed package is.
    for key, job in Benchmark(args.root, args.out, release, args.peer_steps).jobs():
        if key not in runs and key.endswith(tuple(args.only)):
            runs.add(key, job())
    report(runs)


if __name__ == "__main__":
    main()
