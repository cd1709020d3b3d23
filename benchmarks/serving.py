"""The server under load. MODEL is a folder or a bundle. Linux only, for the memory figures.

python benchmarks/serving.py load waimai-int8 DATA/waimai_10k/test.csv
python benchmarks/serving.py fairness waimai-int8 DATA/waimai_10k/test.csv
pip install schemathesis
python benchmarks/serving.py schema waimai-int8
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import cycle, islice, product
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import polars as pl

import addnorm

CLIENTS = 16
MAX_ROWS, MAX_BYTES = 1000, 1_000_000  # The server's default limits.
OPTIONS = {"": {}, "+full": {"effort": "full"}, "+explain": {"explain": True}}


def timed(action, *args) -> tuple[object, float]:
    start = time.perf_counter()
    return action(*args), time.perf_counter() - start


@contextmanager
def serving(model: str) -> Iterator[tuple[int, str]]:
    command = [sys.executable, "-m", "addnorm", "serve", model, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process.pid, json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


def body_of(rows: list[dict], **options: object) -> bytes:
    return json.dumps({"rows": rows, **options}, ensure_ascii=False).encode()


@asynccontextmanager
async def connection(url: str) -> AsyncIterator[Callable[[bytes], Awaitable[bytes | None]]]:
    """Yield a function that posts a body and returns the reply, or None for an error. An empty body asks for /health.

    The client is a bare socket, as it shares the cores with the server.
    """
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)

    async def send(body: bytes) -> bytes | None:
        head = f"{'POST /predict' if body else 'GET /health'} HTTP/1.1\r\nHost: {address.netloc}\r\n"
        writer.write(f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        content = await reader.readexactly(int(answer.split(b"content-length:")[1].split()[0]))
        return content if answer.split()[1] == b"200" else None

    try:
        yield send
    finally:
        writer.close()


def read_rows(path: str, model: addnorm.Model) -> pl.DataFrame:
    if path.endswith(".jsonl"):
        rows = pl.read_ndjson(path)
    else:
        rows = pl.read_csv(path, separator="\t", quote_char=None) if path.endswith(".tsv") else pl.read_csv(path)
    return rows.select(list(model.columns)).sample(fraction=1, shuffle=True, seed=0)


def resident_mb(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 // 10**6


async def hammer(url: str, rows: list[dict], pid: int) -> tuple[list, list[float], list[int]]:
    """Send one row in each request, from clients that never pause."""
    replies, latencies, memory, todo = [None] * len(rows), [], [], iter(enumerate(rows))

    async def client() -> None:
        async with connection(url) as send:
            for place, row in todo:
                start = time.perf_counter()
                content = await send(body_of([row]))
                latencies.append(time.perf_counter() - start)
                replies[place] = content and json.loads(content)["predictions"][0]
                if len(latencies) % (len(rows) // 5) == 0:
                    memory.append(resident_mb(pid))

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return replies, latencies, memory


def load(args: argparse.Namespace) -> dict:
    """For a model of classes. Each answer is compared with what `predict` gives for its row."""
    model = addnorm.load(args.model)
    rows = read_rows(args.data, model)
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


def lengthened(rows: list[dict], column: str, count: int) -> list[dict]:
    """Return `count` rows whose texts in `column` are so long that the rows just fit in a request."""
    text = "".join(islice(cycle(row[column] or "" for row in rows), MAX_BYTES // 4))
    length = MAX_BYTES // count
    while True:
        longer = [row | {column: text[place * length :][:length]} for place, row in enumerate(rows[:count])]
        if (excess := len(body_of(longer)) / (MAX_BYTES - 100)) <= 1:  # Leave room for an option.
            return longer
        length = int(length / excess)


def largest_rows(rows: list[dict], model: addnorm.Model) -> dict[str, list[dict]]:
    """Return the most rows that a request may have and, for a model that reads text, the most text."""
    shapes = {"rows": (rows := list(islice(cycle(rows), MAX_ROWS)))}
    if texts := [name for name, kind in model.columns.items() if kind == "text"]:
        shapes |= {"texts": lengthened(rows, texts[-1], MAX_ROWS), "document": lengthened(rows, texts[-1], 1)}
    return shapes


async def seconds_for(url: str, body: bytes) -> float:
    start = time.perf_counter()
    async with connection(url) as send:
        if await send(body) is None:
            raise SystemExit(f"The server refused a request of {len(body):,} bytes.")
    return time.perf_counter() - start


async def latencies_at_random(url: str, bodies: list[bytes], args: argparse.Namespace) -> dict:
    """Send the bodies at random times, none waiting for the one before, so that every stall of the server counts."""
    async with asyncio.TaskGroup() as group:
        gaps, requests = np.random.default_rng(0).exponential(1 / args.rate, round(args.rate * args.seconds)), []
        for gap, body in zip(gaps, cycle(bodies)):
            await asyncio.sleep(gap)
            requests.append(group.create_task(seconds_for(url, body)))
    figures = np.quantile([1000 * request.result() for request in requests], [0.5, 0.95, 1])
    return dict(zip(("median", "p95", "max"), figures.round().tolist(), strict=True))


async def beside(url: str, bodies: list[bytes], work: Awaitable) -> tuple[object, list[float]]:
    """Await `work` while each of `bodies` is sent again and again. Also return the seconds of those that finished."""
    finished = []

    async def client(body: bytes) -> None:
        while True:
            finished.append(await seconds_for(url, body))

    async with asyncio.TaskGroup() as group:
        clients = [group.create_task(client(body)) for body in bodies]
        result = await work
        for one in clients:
            one.cancel()
    return result, finished


async def small_requests(url: str, small: list[bytes], large: list[bytes], args: argparse.Namespace) -> dict:
    """Return the milliseconds of the small requests and of /health, beside a client for each of the large ones."""
    probes = asyncio.gather(latencies_at_random(url, small, args), latencies_at_random(url, [b""], args))
    (found, health), finished = await beside(url, large, probes)
    return found | {"health_p95": health["p95"], "large_finished": len(finished)}


async def large_request(url: str, small: list[bytes], large: bytes) -> dict:
    """Return the seconds of a large request alone, and beside clients that send small ones and never pause."""
    alone = await seconds_for(url, large)
    crowded, finished = await beside(url, small[:CLIENTS], seconds_for(url, large))
    return {"alone": round(alone, 2), "crowded": round(crowded, 2), "small_per_second": round(len(finished) / crowded)}


async def is_accepted(url: str, body: bytes) -> bool:
    async with connection(url) as send:
        return await send(body) is not None


def fairness(args: argparse.Namespace) -> dict:
    """Time requests of one row, alone and beside each kind of largest request. Each kind gets a new server.

    The server is fair if their 95th percentile stays within 5 times its idle value, or 200 ms.
    """
    model = addnorm.load(args.model)
    rows = read_rows(args.data, model).to_dicts()
    small, shapes = [body_of([row]) for row in rows], largest_rows(rows, model)
    with serving(args.model) as (_, url):
        options = {
            name: one for name, one in OPTIONS.items() if asyncio.run(is_accepted(url, body_of(rows[:1], **one)))
        }
        found = {"idle": asyncio.run(small_requests(url, small, [], args))}
        if "starving" in (args.cases or ["starving"]):
            found["starving"] = asyncio.run(large_request(url, small, body_of(shapes["rows"])))
    if not (model.rows and model.rows.predictor.has_efforts):
        options.pop("+full", None)  # The server ignores it.
    for shape, option in product(shapes, options):
        if not args.cases or shape + option in args.cases:
            with serving(args.model) as (_, url):
                figures = asyncio.run(small_requests(url, small, [body_of(shapes[shape], **options[option])], args))
            found[shape + option] = figures | {"fair": figures["p95"] <= max(5 * found["idle"]["p95"], 200)}
    return found


def schema(args: argparse.Namespace) -> dict:
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    with serving(args.model) as (_, url), tempfile.TemporaryDirectory() as scratch:
        words = ["run", f"{url}/openapi.json", "--checks", checks, "--max-examples", "200", "--seed", "0"]
        return {"status": subprocess.call([Path(sys.executable).with_name("schemathesis"), *words], cwd=scratch)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=(jobs := {job.__name__: job for job in (load, fairness, schema)}))
    parser.add_argument("model")
    parser.add_argument("data", nargs="?", help="a CSV, TSV or JSON Lines file of held-out rows")
    parser.add_argument("--requests", type=int, default=10_000, help="for load")
    parser.add_argument("--seconds", type=float, default=20, help="for each case of fairness")
    parser.add_argument("--rate", type=float, default=10, help="small requests per second, for fairness")
    parser.add_argument("--cases", nargs="+", help="only these cases of fairness, such as starving or texts+explain")
    args = parser.parse_args()
    print(json.dumps(jobs[args.job](args), indent=1, ensure_ascii=False))


if __name__ == "__main__":
    main()
