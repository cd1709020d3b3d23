"""How long addnorm takes to read a long table, and to plan a model for a wide one.

    python benchmarks/reading.py [--release DIR]

DIR is a checkout of an earlier release, which is then timed in turn with this tree. Each time is the best of three,
and leaves out starting Python and importing libraries.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

REPEATS = 3
TIMED = """
import logging, sys, time
import addnorm, sklearn.ensemble, torch
from addnorm.core.config import Settings
from addnorm.methods.profiles import profile_data
from addnorm.pipeline.source import Source, read_training_table

logging.disable()
settings, start = Settings(target="y"), time.perf_counter()
table = read_training_table(sys.argv[1], settings)
if sys.argv[2] == "plan":
    profile_data(Source(data=sys.argv[1], table=table, valid=None, settings=settings, on_cpu=True)).make_plan()
print(time.perf_counter() - start)
"""


def write_tables(folder: Path) -> dict[str, tuple[Path, str]]:
    rng, rows = np.random.default_rng(0), 1_000_000
    long = {"region": rng.choice(["华东", "华南", "华北", "西南"], rows), "shop": rng.integers(9000, size=rows)}
    long |= {"kind": rng.choice(["retail", "online", "wholesale"], rows)}
    long |= {name: rng.lognormal(3, 1, rows).round(2) for name in [*"abcdef", "y"]}
    pl.DataFrame(long).write_csv(folder / "long.csv")
    # Empty labels, and a category named Average, make rows look like totals that have to be checked.
    long["kind"] = rng.choice(["Good", "Average", "Poor", None], rows).tolist()
    pl.DataFrame(long).write_csv(folder / "suspects.csv")
    wide = {f"x{place}": rng.normal(size=200).round(3) for place in range(1000)}
    pl.DataFrame(wide | {"y": rng.integers(2, size=200)}).write_csv(folder / "wide.csv")
    return {
        "read 1,000,000 x 10": (folder / "long.csv", "read"),
        "the same, with half the rows like totals": (folder / "suspects.csv", "read"),
        "plan 200 x 1,000": (folder / "wide.csv", "plan"),
    }


def seconds(tree: Path, path: Path, job: str) -> float:
    environment = os.environ | {"PYTHONPATH": str(tree / "src")}
    return float(subprocess.check_output([sys.executable, "-c", TIMED, path, job], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path)
    trees = {"this tree": Path(__file__).parent.parent, "release": parser.parse_args().release}
    with tempfile.TemporaryDirectory() as folder:
        for name, job in write_tables(Path(folder)).items():
            runs = [{key: seconds(tree, *job) for key, tree in trees.items() if tree} for _ in range(REPEATS)]
            print(name, json.dumps({key: round(min(run[key] for run in runs), 2) for key in runs[0]}), flush=True)


if __name__ == "__main__":
    main()
