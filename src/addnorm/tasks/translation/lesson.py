"""Sentence pairs as the training loop needs them."""

# T packed target tokens, V target vocabulary

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.io.table import Rows
from addnorm.nn import Seq2Seq
from addnorm.packed import Packed
from addnorm.tasks.translation.codec import Codec
from addnorm.tasks.translation.decoding import search_all
from addnorm.tasks.translation.scores import HEADLINE, score
from addnorm.tasks.translation.survey import Pairs
from addnorm.text.subwords import START
from addnorm.train.batching import split_by_tokens
from addnorm.train.hardware import Hardware
from addnorm.train.protocol import Batch, StepContext, Validation

_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 4096, 32_768  # Of both sides together.
_SAMPLES = 3


@dataclass(frozen=True)
class PairLesson:
    codec: Codec
    train: Pairs
    valid: Pairs
    label_smoothing: float
    hardware: Hardware

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        return self.train.lengths.sum(axis=0)

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.valid.lengths.sum(axis=0)

    def _batches(self, pairs: Pairs, work: NDArray[np.int64], rows: Rows) -> list[Batch]:
        device, multiple = self.hardware.device, self.hardware.token_multiple
        batches = []
        for part in split_by_tokens(rows, work, _CPU_PASS_TOKENS if device.type == "cpu" else _GPU_PASS_TOKENS):
            targets = [pairs.targets[row] for row in part]
            source = Packed.of([pairs.sources[row] for row in part], device=device, multiple=multiple)
            given = Packed.of([np.append(START, ids[:-1]) for ids in targets], device=device, multiple=multiple)
            wanted_T = torch.from_numpy(np.concatenate(targets)).to(device, torch.int64)
            batches.append(Batch((source, given), wanted_T, {"tokens": len(wanted_T)}, int(work[part].sum())))
        return batches

    def batches(self, rows: Rows, step_context: StepContext) -> list[Batch]:
        return self._batches(self.train, self.train_work, rows[step_context.shard])

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        logits_TV = outputs[: len(batch.targets)].float()  # Rows past the targets are filler.
        loss = F.cross_entropy(logits_TV, batch.targets, reduction="sum", label_smoothing=self.label_smoothing)
        return {"tokens": loss}

    @torch.inference_mode()
    def _valid_loss(self, network: nn.Module, rows: int) -> float:
        """Per target token, with no smoothing."""
        total = 0.0
        for batch in self._batches(self.valid, self.valid_work, np.arange(rows)):
            with self.hardware.kernels():
                logits_TV = network(*batch.inputs)[: len(batch.targets)]
            total += F.cross_entropy(logits_TV, batch.targets, reduction="sum").item()
        return total / int(self.valid.lengths[1, :rows].sum())

    def validate(self, network: nn.Module, rows: int, tick: Callable[[int], None]) -> Validation:
        """Scored on greedy output. The loss can rise while the translations still improve, so it only settles ties."""
        assert isinstance(network, Seq2Seq)
        codec, loss = self.codec, self._valid_loss(network, rows)
        if not np.isfinite(loss):
            return Validation(loss, loss, {}, np.empty(0))
        found = search_all(network, codec, self.valid.sources[:rows], tick)
        outputs = [codec.target_words.decode(best[0].ids) for best in found]
        sources, references = (self.valid.table.strings(name)[:rows].to_list() for name in (codec.source, codec.target))
        metrics = score(outputs, references, codec.bleu_tokenizer)["metrics"]
        samples = tuple(zip(sources[:_SAMPLES], outputs, references, strict=False))
        return Validation(loss, 100 - metrics[HEADLINE], metrics, np.empty(0), samples)
