"""Two real processes on loopback, against one."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import make_entities, make_homes, make_pairs, make_reviews, said, write_json_lines
from safetensors.torch import load_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")

SAME = ["--set", "dropout=0", "--set", "precision=fp32", "--json"]
# Starting a process takes longer than any of these jobs, so one pair runs them all.
SEVERAL = """
import json, os, sys
from addnorm.cli.main import app
for words, port in json.loads(sys.argv[1]):
    os.environ["MASTER_PORT"] = port
    print(app(words, standalone_mode=False) or 0, flush=True)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def environment(**more):
    return {**os.environ, "GLOO_SOCKET_IFNAME": "lo", **more}


def nodes(folders, words):
    """torchrun on two machines, which share no folder."""
    launch = ["-m", "torch.distributed.run", "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    return [
        subprocess.Popen(
            [sys.executable, *map(str, [*launch, "--node-rank", rank, "-m", "addnorm", *words])],
            cwd=folder,
            env=environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        for rank, folder in enumerate(folders)
    ]


def weights_that_matter(folder):
    """Softmax cancels the keys' bias, so its gradient is rounding alone, which Adam scales up to real steps."""
    weights = load_file(folder / "weights.safetensors")
    for name, values in weights.items():
        if name.endswith("qkv.bias"):
            values.view(3, -1)[1] = 0
    return weights


def assert_same_model(first, second):
    torch.testing.assert_close(weights_that_matter(first), weights_that_matter(second), atol=2e-4, rtol=1e-3)
    for one, other in zip(*((f / "history.jsonl").read_bytes().splitlines() for f in (first, second)), strict=True):
        one, other = (
            {name: json.loads(line)[name] or 0 for name in ("step", "train_loss", "valid_loss")}
            for line in (one, other)
        )
        assert one == pytest.approx(other, rel=1e-3)


def test_two_processes_train_what_one_does_and_end_together(run, tmp_path, tiny_bert, corpus):
    make_reviews(80).write_csv(tmp_path / "reviews.csv")
    make_reviews(101, seed=1).write_csv(tmp_path / "valid.csv")
    make_homes(120).drop("city").write_csv(tmp_path / "homes.csv")
    make_homes(60).select("price").with_row_index("week").write_csv(tmp_path / "weeks.csv")
    make_pairs(60).write_csv(tmp_path / "pairs.csv")
    write_json_lines(tmp_path / "names.jsonl", make_entities(60))
    bert, homes = ["--base", tiny_bert, "--quality", "best", "--steps", 6], ["fit", "homes.csv", "--target", "price"]
    same = {
        "uneven": ["fit", "reviews.csv", "--valid", "valid.csv", *bert, "--batch-size", 7, "--set", "accumulate=2"],
        "idle": ["fit", "names.jsonl", *bert, "--batch-size", 1],
        "masks": ["pretrain", corpus, "--set", "width=32", "--set", "nsp=false", "--steps", 4, "--max-length", 32],
        "pairs": ["fit", "pairs.csv", "--target", "en", "--set", "width=16", "--steps", 4, "--lr", 1e-4],
        "ensemble": [*homes, "--steps", 8, "--lr", 1e-3],
        "series": ["fit", "weeks.csv", "--target", "price", "--horizon", 2, "--steps", 4, "--lr", 1e-4],
        "early": [*homes, "--set", "norm=batch", "--set", "patience=1", "--steps", 3000],
    }
    others = {"timed": [*homes, "--time", "3s"], "unlike": ["fit", "own.csv", "--steps", 2]}
    jobs = [([str(w) for w in [*words, *SAME, "--out", name]], free_port()) for name, words in (same | others).items()]
    folders = [shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-{rank}")) for rank in range(2)]
    workers = []
    for rank, folder in enumerate(folders):
        make_homes(40, seed=rank).rename({"price": "y"}).write_csv(folder / "own.csv")
        env = environment(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
        words = [sys.executable, "-c", SEVERAL, json.dumps(jobs)]
        workers.append(subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.PIPE))
    try:
        leader, helper = (
            [json.loads(line) for line in one.communicate(timeout=200)[0].splitlines()] for one in workers
        )
    finally:
        for one in workers:
            one.kill()

    results = dict(zip(same | others, leader[::2], strict=True))
    assert leader[1::2] == [0] * 8 + [2] and helper[:8] == [0] * 8 and helper[-1] == 2
    assert "differ between the processes" in results["unlike"]["error"]
    assert not any(path.is_dir() for path in folders[1].iterdir())
    for name, words in same.items():
        alone = json.loads(run(*words, *SAME, "--out", name).stdout)
        assert results[name]["metrics"] == pytest.approx(alone["metrics"], rel=1e-3), name
        assert results[name]["device"].startswith("2 processes")
        assert_same_model(folders[0] / name, tmp_path / name)
    assert sum(one["rows"] for one in results["uneven"]["classes"].values()) == 101
    assert results["early"]["last_step"] < 3000 and said(results["early"]["warnings"], "BatchNorm")


def test_killing_one_process_ends_the_job_and_resume_carries_on(run, tmp_path, tiny_bert):
    make_reviews(200).write_csv(tmp_path / "a.csv")
    words = ["fit", "a.csv", "--base", tiny_bert, "--steps", 80, "--set", "patience=0", "--out", "m", *SAME]
    words += ["--set", "checkpoint_every=0.1"]
    folders = [shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-{rank}")) for rank in range(2)]
    first = nodes(folders, words)
    while not (folders[0] / "m.checkpoint" / "state.safetensors").exists():
        assert first[0].poll() is None, first[0].stderr.read()
        time.sleep(0.01)
    os.kill(int(Path(f"/proc/{first[1].pid}/task/{first[1].pid}/children").read_text()), signal.SIGKILL)
    said_first = [one.communicate(timeout=60) for one in first]
    assert all(one.returncode for one in first) and "--resume" in json.loads(said_first[0][0])["error"]

    second = nodes(folders, [*words, "--resume", "--set", "checkpoint_every=1m"])
    (result, _), (nothing, _) = (one.communicate(timeout=120) for one in second)
    assert [one.returncode for one in second] == [0, 0] and not nothing
    assert said(json.loads(result)["warnings"], "Resuming from step") and len(list(folders[1].iterdir())) == 1
    run(*words, "--set", "checkpoint_every=1m")
    assert_same_model(folders[0] / "m", tmp_path / "m")
