"""The time to predict one text in a new process, against that of importing torch, and the size of the light install.

addnorm fit DATA/waimai_10k/train.csv --target label --out waimai
addnorm export waimai --format onnx --int8 --data DATA/waimai_10k/test.csv --out waimai-int8
python benchmarks/startup.py waimai waimai-int8 --data DATA/waimai_10k/test.csv --install
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import addnorm
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table

ROOT = Path(__file__).resolve().parents[1]
BASELINE = "import torch"
MOST_FOR_FOLDER, MOST_FOR_BUNDLE, MOST_MEGABYTES = 1.5, 0.75, 450
HEAVY = {"torch", "scikit-learn", "scipy", "matplotlib", "onnx", "onnxscript"}


def predictions(path: Path, data: Path) -> dict[str, list[str]]:
    """Return the commands for the first text that the n-gram model answers, and for the first that goes to BERT."""
    predictor, table = addnorm.load(path).rows.predictor, read_table(data, Settings())
    texts, asked = table.texts(next(iter(predictor.columns))), predictor.asked_rows(table)
    routes = {"n-grams": np.setdiff1d(np.arange(len(table)), asked), "BERT": asked}
    words = ["-m", "addnorm", "predict", str(path), "--text"]
    return {f"{path}, {route}": [*words, texts[rows[0]]] for route, rows in routes.items() if len(rows)}


def seconds(words: list[str]) -> tuple[float, float]:
    """Return the wall time and the CPU time of a new Python process, which may cache its bytecode."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start, before = time.perf_counter(), os.times()
    subprocess.run([sys.executable, *words], env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def start_times(paths: list[Path], data: Path, rounds: int) -> dict[str, dict]:
    """Run the commands in turns, so that a slow spell of the machine affects all alike. The first round is untimed."""
    commands, limits = {BASELINE: ["-c", BASELINE]}, {}
    for path in paths:
        commands |= (own := predictions(path, data))
        limits |= dict.fromkeys(own, MOST_FOR_BUNDLE if (path / "bundle.json").exists() else MOST_FOR_FOLDER)
    timed = [{name: seconds(words) for name, words in commands.items()} for _ in range(1 + rounds)][1:]
    walls, cpus = ({name: median(one[name][part] for one in timed) for name in commands} for part in (0, 1))
    return {
        name: {"seconds": round(walls[name], 2), "cpu_seconds": round(cpus[name], 2)}
        | ({"ratio": round(walls[name] / walls[BASELINE], 2), "target": limits[name]} if name in limits else {})
        for name in commands
    }


def megabytes(folder: Path) -> float:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir()) / 1e6


def light_install(bundle: Path) -> dict:
    """Install into a new virtual environment, and run a bundle there. The size is that of the files that pip adds."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", "venv", scratch], check=True)
        programs, empty = Path(scratch) / ("Scripts" if os.name == "nt" else "bin"), megabytes(Path(scratch))

        def run(program: str, *words: object) -> bytes:
            return subprocess.check_output([programs / program, *map(str, words)], env=environment)

        run("pip", "install", "--quiet", ROOT / "light")
        whole = megabytes(Path(scratch))
        installed = {one["name"].lower() for one in json.loads(run("pip", "list", "--format", "json"))}
        run("addnorm", "predict", bundle, bundle / "new.csv")
    sizes = {"megabytes": round(whole - empty), "target": MOST_MEGABYTES, "with_pip_itself": round(whole)}
    return {**sizes, "packages": len(installed), "heavy_packages": sorted(installed & HEAVY)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="model folders and bundles that read one text column")
    parser.add_argument("--data", type=Path, help="a table from which the texts are taken")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--install", action="store_true", help="also measure the light install")
    args = parser.parse_args()
    if args.models and not args.data:
        parser.error("timing a model needs --data")
    results = start_times(args.models, args.data, args.rounds) if args.models else {}
    if args.install:
        results["light install"] = light_install(ROOT / "tests/released/format-6/bundle-costs")
    for name, result in results.items():
        print(name, json.dumps(result))


if __name__ == "__main__":
    main()
