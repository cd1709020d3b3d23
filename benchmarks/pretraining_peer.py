"""Pre-training from scratch beside BertForPreTraining with DataCollatorForLanguageModeling.

    python benchmarks/pretraining_peer.py speed DATA/corpus_zh_wiki --size tiny --steps 150
    python benchmarks/pretraining_peer.py loss DATA/corpus_zh_wiki

Both sides get the same shape, vocabulary, pairs, batch size and dropout (none), fused AdamW and clipping.
`speed` lets them take turns, step by step, on full-length pairs; addnorm's step includes drawing the pairs, and Muon
where that is its default. `loss` picks transformers' learning rate on held-out documents in short runs, trains it for
the full time, and scores it on test.txt with `addnorm evaluate`'s masks.
"""

import argparse
import json
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import torch
import transformers

import addnorm
from addnorm.core.config import Settings
from addnorm.methods.pretraining.examples import Example, draw_examples
from addnorm.pipeline.attempt import hardware_for
from addnorm.pipeline.choose import choose
from addnorm.store.hf_export import write_hf
from addnorm.tasks.problem.source import Source
from addnorm.train.batching import BatchSampler
from addnorm.train.protocol import StepContext
from addnorm.train.step import Stepper

WARMUP = 0.06


class Race:
    def __init__(self, corpus: Path, size: str, batch_size: int | None, scratch: Path) -> None:
        self.settings = Settings.of({"size": size, "batch_size": batch_size, "short_share": 0, "bag_of_words": 0})
        source = Source(data=corpus / "train.txt", table=None, valid=None, settings=self.settings, on_cpu=True)
        problem, method = choose(source)
        self.hardware, self.documents = hardware_for(method, self.settings), problem.train
        self.module = method.module(problem, self.hardware)
        self.recipe = method.without_time_limit(self.module.size).recipe
        self.order = BatchSampler(len(self.module.train_work), self.recipe.batch_size, seed=0)
        self.ours = method.start_network(problem, self.module).train()
        self.folder = scratch / "peer"
        shape = (self.ours.bert.config, self.documents.cache.tokenizer)
        write_hf(self.folder, {}, *shape, head="ForPreTraining", max_length=128, extras={}, overwrite=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
        self.collator = transformers.DataCollatorForLanguageModeling(tokenizer)

    def new_peer(self) -> None:
        torch.manual_seed(0)
        config = transformers.BertConfig.from_pretrained(self.folder)
        self.peer = transformers.BertForPreTraining(config).to(self.hardware.device).train()
        self.optimizer = torch.optim.AdamW(self.peer.parameters(), fused=True)

    def pairs(self, step: int) -> list[Example]:
        return draw_examples(self.documents, self.order.at(step), np.random.default_rng(step), pairs=True)

    def peer_loss(self, pairs: list[Example]) -> tuple[torch.Tensor, int]:
        rows = [
            {"input_ids": one.ids.tolist(), "token_type_ids": one.segments.tolist(), "next_sentence_label": one.label}
            for one in pairs
        ]
        batch = self.collator(rows).to(self.hardware.device)
        with self.hardware.autocast():
            return self.peer(**batch).loss, batch["input_ids"].numel()

    def peer_step(self, pairs: list[Example], lr: float) -> int:
        loss, padded = self.peer_loss(pairs)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.peer.parameters(), 1.0)
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        return padded

    def speed(self, steps: int) -> dict:
        self.new_peer()
        stepper = Stepper(self.ours, self.module, self.recipe)
        totals = []
        for step in range(steps + 1):  # The first is a warm-up.
            pairs, start = self.pairs(step), time.perf_counter()
            batches = self.module.batches(self.order.at(step), StepContext(np.random.default_rng(step), done=1.0))
            stepper.backward(batches)
            stepper.update(0.1)
            self.hardware.wait()
            middle = time.perf_counter()
            padded = self.peer_step(pairs, 1e-4)
            self.hardware.wait()
            real = sum(len(one.ids) for one in pairs)
            assert real == sum(batch.work for batch in batches)
            totals.append((real, padded, middle - start, time.perf_counter() - middle))
        real, padded, ours, theirs = np.sum(totals[1:], axis=0).tolist()
        return {
            "batch_size": self.recipe.batch_size,
            "addnorm_tokens_per_second": round(real / ours),
            "transformers_tokens_per_second": round(real / theirs),
            "addnorm_is_faster_by": round(theirs / ours, 2),
            "padded_per_real_token": round(padded / real, 2),
        }

    def train_peer(self, lr: float, seconds: float) -> dict:
        """Linear warm-up and decay, by the clock."""
        self.new_peer()
        start, tokens = time.monotonic(), 0
        for step in count():
            if (done := (time.monotonic() - start) / seconds) >= 1:
                break
            pairs = self.pairs(step)
            self.peer_step(pairs, lr * min(done / WARMUP, (1 - done) / (1 - WARMUP)))
            tokens += sum(len(one.ids) for one in pairs)
        self.peer.save_pretrained(self.folder)
        held_out = self.module.validate(
            addnorm.load(self.folder).inference.predictor.network, 400, lambda _: None
        ).metrics
        result = {"lr": lr, "seconds": seconds, "steps": step, "tokens": tokens, "validation": held_out}
        print(json.dumps(result), flush=True)
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["speed", "loss"])
    parser.add_argument("corpus", type=Path, help="a folder with train.txt and test.txt")
    parser.add_argument("--size", default="tiny")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--rates", type=float, nargs="+", default=[3e-4, 1e-3, 3e-3])
    parser.add_argument("--trial-seconds", type=float, default=100)
    parser.add_argument("--seconds", type=float, default=900)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(args.corpus, args.size, args.batch_size, Path(scratch))
        if args.what == "speed":
            result = race.speed(args.steps)
        else:
            lr = min(args.rates, key=lambda lr: race.train_peer(lr, args.trial_seconds)["validation"]["mlm_loss"])
            race.train_peer(lr, args.seconds)
            result = {"test": addnorm.load(race.folder).evaluate(args.corpus / "test.txt")["metrics"]}
    print(json.dumps({"size": args.size, "hardware": race.hardware.describe(), **result}))


if __name__ == "__main__":
    main()
