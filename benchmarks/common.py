"""What the benchmarks share: running a command, reading a data set, and keeping finished runs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl


def environment(source: Path | None = None, **more: str) -> dict[str, str]:
    """Return the environment in which Python imports addnorm from `source`, or else the installed one."""
    return {**os.environ, **({"PYTHONPATH": str(source)} if source else {}), **more}


def command(*words: object, source: Path | None = None) -> tuple[dict, float, float]:
    """Run an addnorm command with an empty cache. Return its JSON result, its seconds and its peak GB (on Linux)."""
    with tempfile.TemporaryDirectory() as cache:
        start, line = time.monotonic(), [sys.executable, "-m", "addnorm", *map(str, words), "--json"]
        process = subprocess.Popen(line, stdout=subprocess.PIPE, env=environment(source, ADDNORM_CACHE=cache))
        result = json.loads(process.stdout.read())
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
    if status:
        raise SystemExit(result["error"])
    return result, seconds, usage.ru_maxrss * 1024 / 1e9


def source_at(commit: str, folder: Path) -> Path:
    """Unpack a commit's `src` into `folder`, and return the path to put on PYTHONPATH."""
    archive = subprocess.run(
        ["git", "archive", commit, "src"], cwd=Path(__file__).parents[1], capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / "src"


def read(root: Path, name: str, part: str, *, typed: bool = False) -> pl.DataFrame:
    """Read one part of a data set, such as "train". Every column holds strings, unless `typed`."""
    (path,) = (root / name).glob(f"{part}.?sv")
    layout = {"separator": "\t", "quote_char": None} if path.suffix == ".tsv" else {}
    return pl.read_csv(path, infer_schema=typed, infer_schema_length=None, **layout)


def labelled_texts(root: Path, name: str, part: str) -> pl.DataFrame:
    """Return the columns `label` and `text`. The two files of sst2 name the text differently."""
    return read(root, name, part).select("label", text=pl.exclude("label"))


def sample(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:count])]


class Runs(dict[str, dict]):
    """Finished runs by name, kept in a JSON file so that an interrupted benchmark goes on where it stopped."""

    def __init__(self, path: Path) -> None:
        super().__init__(json.loads(path.read_text()) if path.exists() else {})
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path

    def unfinished(self, runs: Iterable[tuple[str, Callable]], starts: Sequence[str]) -> Iterator[tuple[str, Callable]]:
        """Yield the runs that are still to be made, of those whose name has one of these beginnings."""
        return ((name, run) for name, run in runs if name not in self and name.startswith(tuple(starts)))

    def add(self, name: str, result: dict) -> None:
        self[name] = result
        print(name, json.dumps(result), flush=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self, indent=1))
        draft.replace(self.path)
