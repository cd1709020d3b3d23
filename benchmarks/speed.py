"""Training speed of addnorm and transformers, in real (non-padding) tokens per second.

    python benchmarks/speed.py DATA/waimai_10k/train.csv --text review --target label

All three runs start from the same weights, train every layer and the embeddings with the checkpoint's dropout,
and use fused AdamW, gradient clipping and the same precision. They take turns step by step, so that a machine
whose speed drifts affects each alike.
"""

import argparse
import json
import time
from collections.abc import Callable

import numpy as np
import torch
from transformers import AutoTokenizer, BertForSequenceClassification
from transformers.trainer_pt_utils import LengthGroupedSampler

from addnorm.config import Settings
from addnorm.data.read import read_table
from addnorm.data.table import Rows
from addnorm.fitting.preparation import prepare_lesson, prepare_network
from addnorm.fitting.schedule import full_recipe
from addnorm.tasks.survey import survey
from addnorm.train.budget import Clock
from addnorm.train.step import Stepper

BATCH_SIZE, MAX_LENGTH = 32, 128


def spread(batches: list[Rows], costs: list[int], count: int) -> list[Rows]:
    """Batches at evenly spaced ranks of cost: a few steps then stand for the whole epoch."""
    ranked = np.argsort(costs, kind="stable")
    return [batches[ranked[int((place + 0.5) * len(ranked) / count)]] for place in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--text", required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--base", default="google-bert/bert-base-chinese")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    given = {"target": args.target, "task": "classify", "types": {args.text: "text"}, "base": args.base}
    settings = Settings.of({**given, "batch_size": BATCH_SIZE, "max_length": MAX_LENGTH, "device": args.device})
    found = survey(read_table(args.data, settings), settings)
    lesson = prepare_lesson(found, settings, Clock())
    hardware, recipe = lesson.hardware, full_recipe(lesson, lesson.defaults, settings)
    ours = Stepper(prepare_network(lesson, settings).train(), lesson, recipe, hardware)

    texts = found.train.table.strings(args.text).fill_null("").to_list()
    labels = torch.as_tensor(lesson.train.truth[lesson.train.rows], device=hardware.device)
    tokenizer = AutoTokenizer.from_pretrained(args.base, do_lower_case=True)
    ids = tokenizer(texts, truncation=True, max_length=MAX_LENGTH)["input_ids"]
    lengths = np.array([len(row) for row in ids])
    if not np.array_equal(lengths, lesson.train_work):
        raise SystemExit("The two tokenizers disagree on the lengths, so the rates would not be comparable.")
    theirs = BertForSequenceClassification.from_pretrained(args.base, num_labels=int(labels.max()) + 1)
    theirs.to(hardware.device).train()
    optimizer = torch.optim.AdamW(theirs.parameters(), lr=recipe.lr, fused=True)

    def our_step(rows: Rows) -> None:
        ours.backward(ours.passes(rows))
        ours.update(1.0)

    def their_step(rows: Rows) -> None:
        batch = tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt").to(hardware.device)
        with hardware.autocast():
            loss = theirs(**batch, labels=labels[rows]).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    def epoch(order: Rows) -> list[Rows]:
        return list(order[: len(order) // BATCH_SIZE * BATCH_SIZE].reshape(-1, BATCH_SIZE))

    def real(rows: Rows) -> int:
        return int(lengths[rows].sum())

    def padded(rows: Rows) -> int:
        return int(lengths[rows].max()) * len(rows)

    shuffled = epoch(np.random.default_rng(0).permutation(len(texts)))
    sampler = LengthGroupedSampler(BATCH_SIZE, lengths=lengths.tolist(), generator=torch.Generator().manual_seed(0))
    runs: dict[str, tuple[Callable[[Rows], None], list[Rows], Callable[[Rows], int]]] = {
        "addnorm": (our_step, shuffled, real),
        "transformers, shuffled": (their_step, shuffled, padded),
        "transformers, length-grouped": (their_step, epoch(np.array(list(sampler))), padded),
    }
    chosen = {name: spread(all_, [cost(rows) for rows in all_], args.steps) for name, (_, all_, cost) in runs.items()}
    our_step(shuffled[0])  # Warm-up, untimed.
    their_step(shuffled[0])
    seconds = dict.fromkeys(runs, 0.0)
    for turn in np.random.default_rng(0).permutation(args.steps):
        for name, (step, _, _) in runs.items():
            start = time.perf_counter()
            step(chosen[name][turn])
            hardware.wait()
            seconds[name] += time.perf_counter() - start

    rates = {name: sum(map(real, chosen[name])) / seconds[name] for name in runs}
    results = {
        name: {
            "real_tokens_per_second": round(rates[name], 1),
            "addnorm_is_faster_by": round(rates["addnorm"] / rates[name], 2),
            "computed_per_real_token": {
                "timed_steps": round(sum(map(cost, chosen[name])) / sum(map(real, chosen[name])), 2),
                "whole_epoch": round(sum(map(cost, all_)) / sum(map(real, all_)), 2),
            },
        }
        for name, (_, all_, cost) in runs.items()
    }
    print(json.dumps({"hardware": hardware.describe(), "steps": args.steps, **results}, indent=1))


if __name__ == "__main__":
    main()
