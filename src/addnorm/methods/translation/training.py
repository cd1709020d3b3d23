"""Training on sentence pairs with teacher forcing, and scoring greedy translations."""

# T packed target tokens, V target vocabulary

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array
from addnorm.core.messages import message
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.neural.examples import PairDataset, Pairs
from addnorm.methods.neural.training import Outcome, TaskModule, TrainingResult
from addnorm.methods.span_baselines import nearest_targets
from addnorm.methods.translation.runtime import search_all
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.methods.translation.subwords import START
from addnorm.nn import Seq2Seq
from addnorm.nn.packed import Packed
from addnorm.tasks.base.task import Baseline
from addnorm.tasks.bleu import translation_scores
from addnorm.tasks.translate import Translate
from addnorm.train.batching import split_by_tokens
from addnorm.train.protocol import Batch, StepContext, Validation
from addnorm.train.recipe import Recipe
from addnorm.train.schedule import MOST_SCORED

_SAMPLES = 3


@dataclass(frozen=True)
class TranslateModule(TaskModule):
    task: Translate
    spec: Seq2SeqSpec
    dataset: PairDataset

    @property
    def shown_metrics(self) -> Sequence[str]:
        return "bleu", "chrf"

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        return self.dataset.train.lengths.sum(axis=0)

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.dataset.valid.lengths.sum(axis=0)

    def initial_bias(self) -> Array:
        """Return the log frequency of each target token, with add-one smoothing."""
        counts = (
            np.bincount(np.concatenate(self.dataset.train.targets), minlength=self.spec.config.target_vocab_size) + 1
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
        return self._batches(self.dataset.train, self.train_work, rows[step.shard])

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        logits_TV = outputs[: len(batch.targets)].float()  # Rows past the targets are padding.
        loss = F.cross_entropy(logits_TV, batch.targets, reduction="sum", label_smoothing=self.spec.label_smoothing)
        return {"tokens": loss}

    @torch.inference_mode()
    def _valid_loss(self, network: nn.Module, rows: int) -> float:
        """Return the validation cross-entropy per target token, without label smoothing."""
        total = 0.0
        for batch in self._batches(self.dataset.valid, self.valid_work, np.arange(rows)):
            with self.hardware.kernels():
                logits_TV = network(*batch.inputs)[: len(batch.targets)]
            total += F.cross_entropy(logits_TV, batch.targets, reduction="sum").item()
        return total / int(self.dataset.valid.lengths[1, :rows].sum())

    def _valid_texts(self, rows: int) -> list[list[str]]:
        """Return the sources, and the targets, of the first `rows` validation pairs."""
        table = self.dataset.valid.whole.take(self.dataset.valid.rows[:rows])
        return [table.strings(name).to_list() for name in self.dataset.sides]

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        """Score greedy translations. chrF selects the best weights, since the loss can rise while chrF improves."""
        assert isinstance(network, Seq2Seq)
        preprocessor, loss = self.spec.preprocessor, self._valid_loss(network, rows)
        if not np.isfinite(loss):
            return Validation(loss, loss, {}, np.empty(0))
        found = search_all(network, preprocessor, self.dataset.valid.sources[:rows], tick)
        outputs = [preprocessor.target_tokenizer.decode(best[0].ids) for best in found]
        sources, references = self._valid_texts(rows)
        metrics = translation_scores(outputs, references, self.task.bleu_tokenizer)["metrics"]
        samples = tuple(zip(sources[:_SAMPLES], outputs, references, strict=False))
        return Validation(loss, 100 - metrics[self.task.headline], metrics, np.empty(0), samples)

    def baselines(self) -> list[Baseline]:
        known, (source, target) = self.dataset.train.table, self.dataset.sides
        new = self.dataset.valid.table.strings(source)[: self.settings.valid_rows or MOST_SCORED]
        nearest, searched = nearest_targets(known.strings(source), known.strings(target), new)
        id = "baseline-nearest-in-sample" if searched < len(known) else "baseline-nearest"
        return [
            Baseline("copy", message("baseline-copy"), new.to_numpy()),
            Baseline("nearest", message(id, count=searched), np.array(nearest, dtype=object)),
        ]

    def summarise(self, result: TrainingResult, recipe: Recipe, baselines: Sequence[Baseline]) -> Outcome:
        rows, headline, theirs = recipe.valid_rows, self.task.headline, {}
        references, ours = self._valid_texts(rows)[1], result.state.progress.best["metrics"][headline]
        for name, description, outputs, _ in baselines:
            scored = translation_scores(outputs[:rows].tolist(), references, self.task.bleu_tokenizer)
            theirs[name] = {"description": description, "metrics": scored["metrics"]}
        scores = {
            "signatures": scored["signatures"],
            "baselines": theirs,
            "headline": headline,
            "not_beaten": [name for name, one in theirs.items() if one["metrics"][headline] >= ours < 100],
        }
        return Outcome(self.task, result.state.network, scores, self.dataset.valid.table.head(rows))

    def repeat_settings(self, recipe: Recipe) -> dict[str, Any]:
        target = {} if self.settings.target_file else {"target": self.task.target}
        return {"task": self.task.name, **target, **super().repeat_settings(recipe)}
