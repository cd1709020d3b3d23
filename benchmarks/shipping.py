"""An int8 bundle, and the server under load. Linux only, for the memory figures.

addnorm fit DATA/waimai_10k/train.csv --target label --out waimai
python benchmarks/shipping.py int8 waimai DATA/waimai_10k/test.csv --out waimai-int8
python benchmarks/shipping.py load waimai-int8 DATA/waimai_10k/test.csv
pip install schemathesis
python benchmarks/shipping.py schema waimai-int8
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import polars as pl

import addnorm

CLIENTS = 16


def timed(action, *args) -> tuple[object, float]:
    start = time.perf_counter()
    return action(*args), time.perf_counter() - start


def int8(args: argparse.Namespace) -> dict:
    """Export the model, and check that a text's probabilities do not depend on the other texts in its batch."""
    model = addnorm.load(args.model, device="cpu")
    facts = model.export(args.out, format="onnx", int8=True, data=args.data, force=True, overwrite=True)
    bundle, texts = addnorm.load(args.out), pl.read_csv(args.data)[next(iter(model.columns))].to_list()
    together = bundle.predict(texts[:300])
    alone = pl.concat([bundle.predict([text]) for text in texts[:300]])
    chances = [column for column in together.columns if column.startswith("probability_")]
    shifts = np.abs((together[chances] - alone[chances]).to_numpy()).max(axis=1)
    return {
        "export": facts,
        "alone_against_batched": {
            "mean": shifts.mean(),
            "largest": shifts.max(),
            "changed": int((together["prediction"] != alone["prediction"]).sum()),
        },
    }


@contextmanager
def serving(model: str) -> Iterator[tuple[int, str]]:
    command = [sys.executable, "-m", "addnorm", "serve", model, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process.pid, json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def resident_mb(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 // 10**6


async def hammer(url: str, rows: list[dict], pid: int) -> tuple[list, list[float], list[int]]:
    """One row in each request. The clients are bare sockets, as they share the cores with the server."""
    replies, latencies, memory, todo = [None] * len(rows), [], [], iter(enumerate(rows))

    async def client() -> None:
        reader, writer = await asyncio.open_connection(urlsplit(url).hostname, urlsplit(url).port)
        for place, row in todo:
            body, start = json.dumps({"rows": [row]}).encode(), time.perf_counter()
            head = f"POST /predict HTTP/1.1\r\nHost: {urlsplit(url).netloc}\r\nContent-Type: application/json\r\n"
            head += f"Content-Length: {len(body)}"
            writer.write(head.encode() + b"\r\n\r\n" + body)
            answer = (await reader.readuntil(b"\r\n\r\n")).lower()
            content = await reader.readexactly(int(answer.split(b"content-length:")[1].split()[0]))
            latencies.append(time.perf_counter() - start)
            replies[place] = json.loads(content)["predictions"][0] if answer.split()[1] == b"200" else None
            if len(latencies) % (len(rows) // 5) == 0:
                memory.append(resident_mb(pid))
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return replies, latencies, memory


def load(args: argparse.Namespace) -> dict:
    """For a model of classes. Each answer is compared with what `predict` gives for its row."""
    model = addnorm.load(args.model)
    rows = pl.read_csv(args.data).select(list(model.columns)).sample(fraction=1, shuffle=True, seed=0)
    model.predict(rows.head(32))
    expected, offline = timed(model.predict, rows)
    places = np.arange(args.requests) % len(rows)
    with serving(args.model) as (pid, url):
        (replies, latencies, memory), seconds = timed(asyncio.run, hammer(url, rows[places].to_dicts(), pid))
    chances = [column for column in expected.columns if column.startswith("probability_")]
    answered = [place for place, reply in enumerate(replies) if reply]
    ours = pl.DataFrame([replies[place] for place in answered])[chances].to_numpy()
    gaps = np.abs(ours - expected[chances].to_numpy()[places[answered]]).max(axis=1)
    return {
        "errors": len(replies) - len(answered),
        "gap_to_offline": {"mean": gaps.mean(), "largest": gaps.max()},
        "per_second": args.requests / seconds,
        "offline_per_second": len(rows) / offline,
        "share": args.requests / seconds / (len(rows) / offline),
        "milliseconds": dict(zip(("median", "p99"), 1000 * np.quantile(latencies, [0.5, 0.99]), strict=True)),
        "resident_mb_by_fifths": memory,
    }


def schema(args: argparse.Namespace) -> dict:
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    with serving(args.model) as (_, url), tempfile.TemporaryDirectory() as scratch:
        words = ["run", f"{url}/openapi.json", "--checks", checks, "--max-examples", "200", "--seed", "0"]
        return {"status": subprocess.call([Path(sys.executable).with_name("schemathesis"), *words], cwd=scratch)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=(jobs := {job.__name__: job for job in (int8, load, schema)}))
    parser.add_argument("model")
    parser.add_argument("data", nargs="?", help="a CSV file of held-out rows")
    parser.add_argument("--out", help="where int8 writes its bundle")
    parser.add_argument("--requests", type=int, default=10_000)
    args = parser.parse_args()
    print(json.dumps(jobs[args.job](args), indent=1, ensure_ascii=False))


if __name__ == "__main__":
    main()
