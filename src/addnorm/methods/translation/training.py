"""Training on sentence pairs with teacher forcing, and scoring greedy translations."""

# T packed target tokens, V target vocabulary

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, split_by_tokens
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.neural.training import NetworkModule
from addnorm.methods.translation.decoding import search_all
from addnorm.methods.translation.problem import PairProblem, Pairs
from addnorm.methods.translation.runtime import search_by_network
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.methods.translation.subwords import START
from addnorm.nn.packed import Packed
from addnorm.tasks.bleu import translation_scores
from addnorm.train.protocol import Batch, StepContext, Validation

_SAMPLES = 3


@dataclass(frozen=True)
class TranslateModule(NetworkModule):
    spec: Seq2SeqSpec
    problem: PairProblem
    label_smoothing: float

    @property
    def shown_metrics(self) -> Sequence[str]:
        return "bleu", "chrf"

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        return self.problem.train.lengths.sum(axis=0)

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.problem.valid.lengths.sum(axis=0)

    def initial_bias(self) -> Array:
        """Return the log frequency of each target token, with add-one smoothing."""
        counts = (
            np.bincount(np.concatenate(self.problem.train.targets), minlength=self.spec.config.target_vocab_size) + 1
        )
        return np.log(counts / counts.sum())

    def _batches(self, pairs: Pairs, work: NDArray[np.int64], rows: Rows) -> list[Batch]:
        device, multiple = self.hardware.device, self.hardware.token_multiple
        batches = []
        for part in split_by_tokens(rows, work, self.spec.pass_limit(self.hardware, training=True)):
            targets = [pairs.targets[row] for row in part]
            source = Packed.of([pairs.sources[row] for row in part], device=device, multiple=multiple)
            given = Packed.of([np.append(START, ids[:-1]) for ids in targets], device=device, multiple=multiple)
            wanted_T = torch.from_numpy(np.concatenate(targets)).to(device, torch.int64)
            batches.append(Batch((source, given), wanted_T, {"tokens": len(wanted_T)}, int(work[part].sum())))
        return batches

    def batches(self, rows: Rows, step: StepContext) -> list[Batch]:
        return self._batches(self.problem.train, self.train_work, rows[step.shard])

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        logits_TV = outputs[: len(batch.targets)].float()  # Rows past the targets are padding.
        loss = F.cross_entropy(logits_TV, batch.targets, reduction="sum", label_smoothing=self.label_smoothing)
        return {"tokens": loss}

    @torch.inference_mode()
    def _valid_loss(self, network: nn.Module, rows: int) -> float:
        """Return the validation cross-entropy per target token, without label smoothing."""
        total = 0.0
        for batch in self._batches(self.problem.valid, self.valid_work, np.arange(rows)):
            with self.hardware.kernels():
                logits_TV = network(*batch.inputs)[: len(batch.targets)]
            total += F.cross_entropy(logits_TV, batch.targets, reduction="sum").item()
        return total / int(self.problem.valid.lengths[1, :rows].sum())

    def validate(self, network: Any, rows: int, tick: Tick) -> Validation:
        """Score greedy translations. chrF selects the best weights, since the loss can rise while chrF improves."""
        preprocessor, loss = self.spec.preprocessor, self._valid_loss(network, rows)
        if not np.isfinite(loss):
            return Validation(loss, loss, {}, np.empty(0))
        found = search_all(
            partial(search_by_network, network, preprocessor), self.spec, self.problem.valid.sources[:rows], tick
        )
        outputs = [preprocessor.target_tokenizer.decode(ids) for (_, ids), *_ in found]
        sources, references = self.problem.valid_texts(rows)
        metrics = translation_scores(outputs, references, self.problem.task.bleu_tokenizer)["metrics"]
        samples = tuple(zip(sources[:_SAMPLES], outputs, references, strict=False))
        return Validation(loss, 100 - metrics[self.problem.task.headline], metrics, np.empty(0), samples)
