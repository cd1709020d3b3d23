"""How long `transformers` takes to fine-tune and to predict, as most people run it and at its best.

`fine_tuning.py` calls this.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.trainer_pt_utils import LengthGroupedSampler

from addnorm.methods.neural.tokens import default_max_length
from addnorm.train.hardware import Hardware

Rows = np.ndarray
BATCH_SIZE = 32
_PASS_TOKENS = 4096  # A larger padded batch runs in parts, at the same width: whole, it can need over 20 GB.


def spread(batches: list[Rows], costs: list[int], count: int) -> list[Rows]:
    """Batches at evenly spaced ranks of cost: a few steps then stand for the whole epoch."""
    ranked = np.argsort(costs, kind="stable")
    return [batches[ranked[int((place + 0.5) * len(ranked) / count)]] for place in range(count)]


@dataclass
class Peer:
    base: str
    texts: list[str]
    labels: Rows

    def __post_init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(
            self.base, **{"do_lower_case": True} if "chinese" in self.base else {}
        )
        self.has_bf16 = Hardware.choose("cpu", "auto").precision == "bf16"
        max_length = default_max_length(np.array([len(row) for row in self.tokenizer(self.texts)["input_ids"]]))
        self.ids = self.tokenizer(self.texts, truncation=True, max_length=max_length)["input_ids"]
        self.lengths = np.array([len(row) for row in self.ids])
        self.network = AutoModelForSequenceClassification.from_pretrained(
            self.base, num_labels=int(self.labels.max()) + 1
        )
        self.optimizer = torch.optim.AdamW(self.network.parameters(), lr=4e-5, fused=True)

    def padded(self, rows: Rows) -> int:
        return int(self.lengths[rows].max()) * len(rows)

    def batches(self, kind: str) -> list[Rows]:
        """Return batches that are `shuffled`, `grouped` as by `Trainer(group_by_length=True)`, or `sorted`."""
        order = np.argsort(self.lengths) if kind == "sorted" else np.random.default_rng(0).permutation(len(self.texts))
        if kind == "grouped":
            generator = torch.Generator().manual_seed(0)
            order = np.array(list(LengthGroupedSampler(BATCH_SIZE, lengths=self.lengths.tolist(), generator=generator)))
        return np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))

    def _pad(self, rows: Rows) -> dict[str, torch.Tensor]:
        return dict(self.tokenizer.pad({"input_ids": [self.ids[row] for row in rows]}, return_tensors="pt"))

    def train_step(self, rows: Rows) -> None:
        batch = {**self._pad(rows), "labels": torch.as_tensor(self.labels[rows])}
        for part in np.array_split(np.arange(len(rows)), -(-self.padded(rows) // _PASS_TOKENS)):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.has_bf16):  # As `Trainer(bf16=True)`.
                loss = self.network.train()(**{name: value[part] for name, value in batch.items()}).loss
            (loss * len(part) / len(rows)).backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def predict_step(self, rows: Rows, at_best: bool) -> None:
        network = self.network.eval()
        (network.bfloat16() if at_best and self.has_bf16 else network)(**self._pad(rows))

    def onnx_step(self, graph: Path) -> Callable[[Rows], None]:
        """Return prediction by ONNX Runtime, with its own int8 quantisation. `graph` is made if it is absent."""
        names = ["input_ids", "attention_mask"]
        if not graph.exists():
            example, free = (
                self._pad(np.array([self.lengths.argmin(), self.lengths.argmax()])),
                {0: "rows", 1: "length"},
            )
            plain = graph.with_suffix(".float")
            inputs, axes = tuple(example[name] for name in names), dict.fromkeys(names, free)
            torch.onnx.export(self.network.eval(), inputs, plain, input_names=names, dynamic_axes=axes, dynamo=False)
            quantize_dynamic(plain, graph)
            plain.unlink()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(graph, options)
        return lambda rows: session.run(None, {name: value.numpy() for name, value in self._pad(rows).items()})

    def extrapolate(self, step: Callable[[Rows], None], kind: str, count: int) -> dict[str, float]:
        """Time `count` batches, after a warm-up, and scale by padded tokens to all of them."""
        batches = self.batches(kind)
        chosen = spread(batches, [self.padded(rows) for rows in batches], count)
        for rows in chosen[:1] if kind == "shuffled" else chosen:  # At its best, no kernel remains to be compiled.
            step(rows)
        start = time.perf_counter()
        for place in np.random.default_rng(0).permutation(count):
            step(chosen[place])
        timed, tokens = time.perf_counter() - start, sum(map(self.padded, batches))
        return {
            "seconds": timed * tokens / sum(map(self.padded, chosen)),
            "steps_timed": count,
            "padding": tokens / int(self.lengths.sum()),
        }
