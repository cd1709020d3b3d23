"""The peak memory and the speed of `predict` on many rows, against a few. Linux only, for the memory figures.

addnorm fit DATA/adult/train.csv --target income --out adult
python benchmarks/streaming.py adult DATA/adult/test.csv --formats csv jsonl parquet
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

FEW_ROWS, FILE_ROWS = 50_000, 1_000_000
WRITERS = {"csv": pl.DataFrame.write_csv, "jsonl": pl.DataFrame.write_ndjson, "parquet": pl.DataFrame.write_parquet}
# A child inherits the peak memory of the process that starts it, so a small one does.
MEASURING = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_rows(source: pl.DataFrame, count: int, folder: Path, format: str) -> None:
    """Draw each column on its own, so that the rows differ, and move some numbers, so that most of those do too."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for start in range(0, count, FILE_ROWS):
        size = min(FILE_ROWS, count - start)
        columns = [column[rng.integers(len(source), size=size)] for column in source]
        varied = [
            one + rng.integers(1000, size=size) if one.dtype.is_numeric() and one.n_unique() > 1000 else one
            for one in columns
        ]
        WRITERS[format](pl.DataFrame(varied), folder / f"{start:09}.{format}")


def measure(args: argparse.Namespace, count: int, format: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        write_rows(pl.read_csv(args.data), count, folder := Path(scratch, "rows"), format)
        launch = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={args.processes}"]
        words = [*launch * (args.processes > 1), "-m", "addnorm", "predict", args.model, folder, "--json"]
        command = [sys.executable, "-c", MEASURING, sys.executable, *words, "--out", f"{scratch}/out.{format}"]
        start = time.perf_counter()
        result, peak = subprocess.check_output(command).splitlines()
    seconds = round(time.perf_counter() - start, 1)
    return {"rows": json.loads(result)["rows"], "seconds": seconds, "peak_mb": round(int(peak) * 1024 / 1e6)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a model folder or a bundle")
    parser.add_argument("data", help="a CSV file from which the rows are drawn")
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=["csv"])
    parser.add_argument("--processes", type=int, default=1, help="more than one run under torchrun")
    args = parser.parse_args()
    for format in args.formats:
        few, many = (measure(args, count, format) for count in (FEW_ROWS, args.rows))
        ratio = round(many["peak_mb"] / few["peak_mb"], 2)
        print(json.dumps({"format": format, "few": few, "many": many, "memory_ratio": ratio}), flush=True)


if __name__ == "__main__":
    main()
