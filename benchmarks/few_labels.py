"""Models of few labels: accuracy and intervals, class names alone, SetFit, `suggest`, and doubling the labels.

    python benchmarks/few_labels.py DATA fewclue setfit suggest doubling

The part `setfit` needs the package sentence-transformers. Prints one JSON line per result.
"""

import argparse
import json
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import combinations, takewhile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import torch
from common import labelled_texts, sample
from sklearn.linear_model import LogisticRegression

import addnorm
from addnorm.nn import Backbone, Packed
from addnorm.nn.probe import FrozenEncoder

NAMES = {"waimai_10k": "0=差评,1=好评", "chnsenticorp": "0=差评,1=好评", "sst2": "0=negative,1=positive"}
ENCODERS = {"Chinese": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "English": "intfloat/e5-small-v2"}
QUIET = {"verbose": False, "report": False}
TEST_ROWS = 600
WORDS = [
    "今天",
    "一个",
    "真的",
    "没有",
    "可以",
    "最好",
    "这些",
    "知道",
    "第一",
    "自己",
    "现在",
    "为何",
]  # They share no topic.


def rows_of(root: Path, name: str, part: str) -> pl.DataFrame:
    return labelled_texts(root, name, part).filter(pl.col("text").str.strip_chars() != "")


def per_class(rows: pl.DataFrame, count: int, seed: int) -> pl.DataFrame:
    return rows.sample(fraction=1, shuffle=True, seed=seed).group_by("label", maintain_order=True).head(count)


def accuracy(model: addnorm.Model, test: pl.DataFrame) -> float:
    return round(model.evaluate(test)["metrics"]["accuracy"], 4)


def timed_fit(*data: object, **settings: object) -> tuple[addnorm.Model, int]:
    start = time.monotonic()
    return addnorm.fit(*data, **QUIET, **settings), round(time.monotonic() - start)


def fewclue(root: Path) -> Iterator[dict]:
    for name in ("fewclue_eprstmt", "fewclue_tnews"):
        test, pool, runs, vectors = rows_of(root, name, "test"), root / name / "unlabelled.csv", [], {}
        for place in range(5):
            model, seconds = timed_fit(root / name / f"train_{place}.csv", "label", unlabelled=pool)
            with remembering(vectors):
                score, (low, high) = accuracy(model, test), model.summary["interval"]
            runs.append({"test": score, "cv": model.summary["metrics"]["accuracy"], "held": low <= score <= high})
            runs[-1] |= {"seconds": seconds, **model.summary["learnt_from"]}
        with tempfile.TemporaryDirectory() as scratch:
            model.save(folder := Path(scratch, "model"))
            yield {"data": name, "folder_mb": round(sum(file.stat().st_size for file in folder.iterdir()) / 1e6)}
        yield {"data": name, "mean": round(np.mean([run["test"] for run in runs]), 4), "runs": runs}
        model = addnorm.fit(pool, classes=model.classes, **QUIET)
        with remembering(vectors):
            score = accuracy(model, test)
        yield {"data": name, "names alone": score}


def setfit_accuracy(base: str, train: pl.DataFrame, test: pl.DataFrame) -> tuple[float, int]:
    """SetFit's default recipe: one epoch of cosine loss on all pairs, the rarer kind repeated; then a logistic head."""
    from sentence_transformers import SentenceTransformer

    start, rng = time.monotonic(), np.random.default_rng(0)
    torch.manual_seed(0)
    encoder, texts, labels = SentenceTransformer(base, device="cpu"), train["text"].to_list(), train["label"].to_numpy()
    pairs = np.array([*combinations(range(len(texts)), 2), *((row, row) for row in range(len(texts)))])
    kinds = [rng.permutation(pairs[(labels[pairs[:, 0]] == labels[pairs[:, 1]]) == same]) for same in (True, False)]
    pairs = rng.permutation(np.concatenate([np.resize(one, (max(map(len, kinds)), 2)) for one in kinds]))
    batches, optimizer = np.split(pairs, range(16, len(pairs), 16)), torch.optim.AdamW(encoder.parameters(), fused=True)
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = 2e-5 * (1 - step / len(batches))
        sides = (encoder.train()(encoder.tokenize([texts[row] for row in side])) for side in batch.T)
        cosines = torch.cosine_similarity(*(side["sentence_embedding"] for side in sides))
        (cosines - torch.tensor(labels[batch[:, 0]] == labels[batch[:, 1]]).float()).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(encoder.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    head, seconds = LogisticRegression().fit(encoder.encode(texts), labels), round(time.monotonic() - start)
    return round(head.score(encoder.encode(test["text"].to_list()), test["label"].to_numpy()), 4), seconds


def setfit(root: Path, seeds: int = 3) -> Iterator[dict]:
    for name, classes in NAMES.items():
        base = ENCODERS["English" if name == "sst2" else "Chinese"]
        rows, test = rows_of(root, name, "train"), sample(rows_of(root, name, "test"), TEST_ROWS)
        for seed in range(seeds):
            train = per_class(rows, 8, seed)
            model, seconds = timed_fit(train, "label", base=base, classes=classes)
            nameless = accuracy(addnorm.fit(train, "label", base=base, **QUIET), test)
            ours = {"ours": accuracy(model, test), "seconds": seconds, "without names": nameless}
            yield {"data": name, **ours, "setfit": setfit_accuracy(base, train, test)}


def suggest(root: Path, seeds: int = 2) -> Iterator[dict]:
    """Start from the class names, and label 20 suggested rows in each of five rounds. The pool has 1,000 rows."""
    for name in ("waimai_10k", "tnews"):
        pool, test = sample(rows_of(root, name, "train"), 1000), sample(rows_of(root, name, "test"), 1000)
        classes = NAMES.get(name) or sorted(pool["label"].unique())

        def fit(
            rows: object, pool: pl.DataFrame = pool, classes: object = classes
        ) -> tuple[addnorm.Model, pl.DataFrame]:
            known = pool.with_columns(label=pl.when(pl.int_range(len(pool)).is_in(list(rows))).then("label"))
            return addnorm.fit(known, "label", classes=classes, few_labels=True, **QUIET), known

        chosen, seconds = [], []
        for _ in range(5):
            start, (model, known) = time.monotonic(), fit(chosen)
            chosen += (model.suggest(known, top=20)["row"] - 1).to_list()
            seconds.append(round(time.monotonic() - start))
        orders = [np.random.default_rng(seed).permutation(len(pool)) for seed in range(seeds)]
        random = {size: [accuracy(fit(order[:size])[0], test) for order in orders] for size in (100, 200)}
        yield {"data": name, "suggested": accuracy(fit(chosen)[0], test), "random": random, "round seconds": seconds}


def word_task(root: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return training and test headlines, half of which have one of `WORDS`. The label says which half."""
    texts = rows_of(root, "tnews", "train")["text"].unique(maintain_order=True)
    rows = pl.DataFrame({"label": texts.str.contains_any(WORDS).cast(pl.Int8), "text": texts})
    rows = per_class(rows, rows["label"].sum(), 0).sample(fraction=1, shuffle=True, seed=0)
    return rows[1000:], rows[:1000]


@contextmanager
def remembering(vectors: dict) -> Iterator[None]:
    """Let frozen encoders read each test text once, whichever model they are in. The predictions stay the same."""

    def once(read: Callable) -> Callable:
        def remembered(self: torch.nn.Module, batch: Packed) -> torch.Tensor:
            ids, config = batch.split(batch.ids), getattr(self, "bert", self).config
            keys = [(read.__name__, config, one.numpy().tobytes()) for one in ids]
            if new := {key: one.numpy() for key, one in zip(keys, ids, strict=True) if key not in vectors}:
                vectors.update(zip(new, read(self, Packed.of(new.values())), strict=True))
            return torch.stack([vectors[key] for key in keys])

        return remembered

    with (
        patch.object(FrozenEncoder, "read", once(FrozenEncoder.read)),
        patch.object(Backbone, "pooled", once(Backbone.pooled)),
    ):
        yield


def doubling(root: Path, names: Sequence[str], most: int, seeds: int = 3) -> Iterator[dict]:
    """Score the default as the labels double, up to `most`. Each seed's samples are nested. 1,000 rows are tested."""
    for name in names:
        rows, test = word_task(root) if name == "words" else (rows_of(root, name, part) for part in ("train", "test"))
        rows, test, vectors, before = sample(rows, most), sample(test, 1000), {}, None
        for count in [*takewhile(len(rows).__gt__, (125 * 2**power for power in range(20))), len(rows)]:
            scores, kinds = [], []
            for seed in range(seeds):
                chosen = rows.sample(fraction=1, shuffle=True, seed=seed)[:count]
                model = addnorm.fit(chosen, "label", seed=seed, classes=NAMES.get(name), **QUIET)
                kinds.append("probe" if "few_labels" in model.summary else model.summary["rung"])
                with nullcontext() if model.history else remembering(vectors):
                    scores.append(
                        round(
                            (model.predict(test)["prediction"].cast(pl.String) == test["label"].cast(pl.String)).mean(),
                            4,
                        )
                    )
            mean = round(np.mean(scores), 4)
            yield {
                "data": name,
                "rows": count,
                "mean": mean,
                "gain": before and round(mean - before, 4),
                "each": scores,
                "kinds": kinds,
            }
            before = mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set")
    parser.add_argument("parts", nargs="+", choices=["fewclue", "setfit", "suggest", "doubling"])
    parser.add_argument("--sets", nargs="+", default=[*NAMES, "tnews", "words"], help="the data sets of doubling")
    parser.add_argument("--most", type=int, default=10_000, help="the most labels of doubling")
    parser.add_argument("--cache", help="the embedding cache to use; by default an empty one")
    args = parser.parse_args()
    parts = {part.__name__: part for part in (fewclue, setfit, suggest)}
    parts["doubling"] = partial(doubling, names=args.sets, most=args.most)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ADDNORM_CACHE"] = args.cache or scratch
        for part in args.parts:
            for result in parts[part](args.root):
                print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
