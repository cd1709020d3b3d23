"""Masked LM and next-sentence prediction: their batches, losses and scores.

Masked LM teaches a small network mostly to complete words, which needs no idea of what a text is about. So the masked
LM head is also asked, at [CLS], for all of the text's tokens: a bag-of-words loss.
"""

# M chosen tokens, B examples, V vocabulary

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, split_by_tokens
from addnorm.core.messages import Message, message, translate
from addnorm.core.notices import notify
from addnorm.core.progress import Tick, inform, is_detailed, progress_bar
from addnorm.core.terminal import number
from addnorm.data.corpus.documents import Documents
from addnorm.data.io.table import Rows
from addnorm.methods.neural.training import NetworkModule
from addnorm.methods.pretraining.examples import Masked, draw_examples, mask_examples
from addnorm.methods.pretraining.problem import corpus_size
from addnorm.methods.pretraining.spec import PretrainingSpec
from addnorm.nn.objectives import CHOSEN_SHARE, NO_LABEL, Masker
from addnorm.nn.packed import Packed
from addnorm.store.bases import Base
from addnorm.tasks.metrics import Metrics
from addnorm.tasks.pretrain import METRICS, Pretrain
from addnorm.train.batching import BatchSampler
from addnorm.train.hardware import Hardware
from addnorm.train.protocol import Batch, StepContext, Validation
from addnorm.train.schedule import DataSize

SHORT_LENGTH = 32  # Tokens per example during the first `short_share` of training.
NSP_WEIGHT = 0.3  # A batch has twenty masked tokens for each pair. At full weight, the pairs' noise slows masked LM.
_VALID_BLOCK = 64  # Validation rows per seed, so that the examples depend on neither the device nor the row count.


def _summed_losses(outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return each objective's cross-entropy. The `mlm` logits have a row for each chosen token, then for each [CLS]."""
    losses = {}
    if "mlm" in targets:
        log_p_MV, chosen_M = outputs["mlm"].float().log_softmax(dim=1), targets["mlm"]
        # One lookup serves both objectives, so that the backward pass fills only one (M, V) gradient.
        cells = torch.stack([torch.arange(len(chosen_M), device=chosen_M.device), chosen_M])
        cells = torch.cat([cells, targets.get("bag_of_words", cells[:, :0])], dim=1)
        picked = -log_p_MV.flatten().index_select(0, cells[0] * log_p_MV.shape[1] + cells[1])
        losses = {"mlm": picked[: len(chosen_M)].sum(), "bag_of_words": picked[len(chosen_M) :].sum()}
    if "nsp" in targets:
        losses["nsp"] = F.cross_entropy(outputs["nsp"].float(), targets["nsp"], ignore_index=NO_LABEL, reduction="sum")
    return {name: losses[name] for name in targets}


@dataclass(frozen=True)
class PretrainModule(NetworkModule):
    """The training module for pre-training. Sentence pairs and masks are drawn afresh for every batch."""

    spec: PretrainingSpec
    task: Pretrain
    train: Documents
    valid: Documents
    short_share: float = 0.0
    bag_of_words: float = 0.0  # The weight of the bag-of-words loss.

    @property
    def size(self) -> DataSize:
        return corpus_size(self.train, self.valid)

    @cached_property
    def _token_counts(self) -> Rows:
        """How often each token occurs in the training documents."""
        is_held_out = self.valid is not self.train and self.valid.cache is self.train.cache
        return self.train.cache.mapped("counts") - (self.valid.token_counts() if is_held_out else 0)

    @property
    def shown_metrics(self) -> Sequence[str]:
        return "mlm_loss", "mlm_accuracy", "nsp_accuracy"

    def initial_bias(self) -> Array:
        """Return the log frequency of each token. Adding 0.5 to every count keeps unseen tokens possible."""
        smoothed = self._token_counts + 0.5
        smoothed[self.train.cache.tokenizer.special_ids] = 0.5
        return np.log(smoothed / smoothed.sum())

    @cached_property
    def _masker(self) -> Masker:
        tokenizer = self.train.cache.tokenizer
        assert tokenizer.mask_id is not None
        return Masker(tokenizer.mask_id, tokenizer.size, tokenizer.special_ids)

    def _draw(self, documents: Documents, rows: Rows, rng: np.random.Generator, length: int | None) -> list[Masked]:
        examples = draw_examples(documents, rows, rng, pairs="nsp" in self.task.heads, length=length)
        if "mlm" in self.task.heads:
            return mask_examples(examples, self._masker, CHOSEN_SHARE, rng)
        return [Masked(example, example.ids, np.empty(0, np.int64)) for example in examples]

    def _work(self, documents: Documents) -> NDArray[np.int64]:
        """Return the mean length of a sample of examples, broadcast to one entry per row so that it takes no memory."""
        rows = BatchSampler(len(documents.rows), 256, seed=0, lean=True).at(0)
        examples = draw_examples(documents, rows, np.random.default_rng(0), pairs="nsp" in self.task.heads)
        mean = round(sum(len(example.ids) for example in examples) / len(examples))
        return np.broadcast_to(np.int64(mean), len(documents.rows))

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        return self._work(self.train)

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self._work(self.valid)

    def training_examples(self, rows: Rows, step: StepContext) -> list[Masked]:
        return self._draw(self.train, rows, step.rng, SHORT_LENGTH if step.done < self.short_share else None)

    def valid_examples(self, rows: int) -> Iterator[list[Masked]]:
        """Yield the first `rows` validation examples in blocks, in a fixed shuffled order and with fixed masks."""
        order = BatchSampler(len(self.valid.rows), _VALID_BLOCK, seed=0, lean=True)
        for block in range(order.steps_per_epoch):
            if rows <= 0:
                return
            drawn = self._draw(self.valid, order.at(block), np.random.default_rng([block, 2]), None)
            yield list(islice(drawn, rows))
            rows -= len(drawn)

    def _batch(self, part: list[Masked], hardware: Hardware) -> Batch:
        packed = Packed.of(
            [item.ids for item in part],
            [item.example.segments for item in part],
            device=hardware.device,
            multiple=hardware.token_multiple,
        )
        starts = np.cumsum([0, *packed.lengths[:-1]])
        chosen = np.concatenate([item.chosen + start for item, start in zip(part, starts, strict=True)])
        targets = {
            "mlm": np.concatenate([item.example.ids[item.chosen] for item in part]),
            "nsp": np.array([item.example.label for item in part]),
        }
        targets = {head: values for head, values in targets.items() if head in self.task.heads}
        counts = {head: int((values != NO_LABEL).sum()) for head, values in targets.items()}
        if self.bag_of_words:
            ids = np.concatenate([item.example.ids for item in part])
            rows = len(chosen) + np.repeat(np.arange(len(part)), packed.lengths)  # Each token's [CLS] in the logits.
            targets["bag_of_words"] = np.stack([rows, ids])[:, self._masker.is_plain[ids]]
            counts["bag_of_words"], chosen = targets["bag_of_words"].shape[1], np.concatenate([chosen, starts])
        return Batch(
            inputs=(packed, chosen),
            targets={head: torch.as_tensor(values, device=hardware.device) for head, values in targets.items()},
            counts=counts,
            work=sum(packed.lengths),
        )

    def _micro_batches(self, drawn: list[Masked], hardware: Hardware) -> list[Batch]:
        lengths = np.array([len(item.ids) for item in drawn])
        parts = split_by_tokens(np.arange(len(drawn)), lengths, self.spec.pass_limit(hardware, training=True))
        return [self._batch([drawn[place] for place in part], hardware) for part in parts]

    def batches(self, rows: Rows, step: StepContext) -> list[Batch]:
        return self._micro_batches(self.training_examples(rows, step)[step.shard], self.hardware)

    def loss(self, outputs: Mapping[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        return {name: self._weights[name] * loss for name, loss in _summed_losses(outputs, batch.targets).items()}

    @property
    def _weights(self) -> dict[str, float]:
        return {"mlm": 1.0, "nsp": NSP_WEIGHT if "mlm" in self.task.heads else 1.0, "bag_of_words": self.bag_of_words}

    @torch.inference_mode()
    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        """Return each head's loss and accuracy. Only running sums are kept, so memory does not grow with `rows`."""
        hardware, mask_id, done = Hardware(self.hardware.device), self.valid.cache.tokenizer.mask_id, 0
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        for drawn in self.valid_examples(rows):
            for batch in self._micro_batches(drawn, hardware):
                packed, chosen = batch.inputs
                with hardware.kernels():
                    outputs = network(packed, chosen)
                losses = _summed_losses(outputs, batch.targets)
                parts: dict[str, tuple[Tensor, float]] = {}
                for name, loss in losses.items():
                    parts[f"{name}_loss"] = loss, batch.counts[name]
                    if name in self.task.heads:
                        right = outputs[name][: len(targets := batch.targets[name])].argmax(dim=1) == targets
                        parts[f"{name}_accuracy"] = right.sum(), batch.counts[name]
                    if name == "mlm":
                        is_mask = packed.ids[chosen[: len(right)]] == mask_id
                        parts["mask_accuracy"] = right[is_mask].sum(), int(is_mask.sum())
                for name, (total, count) in parts.items():
                    sums[name] += total.item()
                    counts[name] += count
                tick(done := done + len(packed.lengths))
        metrics = {name: total / counts[name] for name, total in sums.items() if counts[name]}
        whole = sum(weight * metrics.get(f"{name}_loss", 0.0) for name, weight in self._weights.items())
        return Validation(whole, whole, metrics, np.empty(0))

    def pair_count(self, rows: int) -> int:
        return sum(item.example.label != NO_LABEL for drawn in self.valid_examples(rows) for item in drawn)

    def unigram_scores(self, rows: int) -> Metrics:
        """Return the baseline scores: a unigram model's on the validation masks, and chance on the sentence pairs."""
        log_shares = self.initial_bias()
        loss = right = total = 0
        for drawn in self.valid_examples(rows):
            targets = np.concatenate([item.example.ids[item.chosen] for item in drawn])
            loss -= log_shares[targets].sum()
            right += (targets == log_shares.argmax()).sum()
            total += len(targets)
        scores = {"mlm_loss": float(loss / total), "mlm_accuracy": float(right / total)} if total else {}
        return scores | ({"nsp_accuracy": 0.5} if "nsp" in self.task.heads and self.valid.allow_pairs else {})

    def validate_initial(self, network: nn.Module, rows: int, base: Base | None) -> Validation:
        """Score the network before its first step."""
        with progress_bar("scoring", rows, "examples") as tick:
            initial = self.validate(network.eval(), rows, tick)
        layers = self.spec.config.layers
        metrics, unigram = initial.metrics, self.unigram_scores(rows)
        if base and layers < base.config.layers:
            notify(message("base-fewer-layers", name=base.name, layers=layers))
        elif base:
            warn_if_guessing(base.name, metrics, self.spec.preprocessor.tokenizer.size)
        scores = [f"{name} {number(metrics[name])}" for name in METRICS if name in metrics]
        scores += [translate("progress-unigram", loss=number(unigram["mlm_loss"]))] if "mlm_loss" in unigram else []
        if is_detailed():
            inform("  ".join([translate("progress-before"), *scores]))
        return initial

    def against_baselines(self, rows: int, description: Message) -> dict[str, Any]:
        """Return the summary's entries on the baselines, for the first `rows` validation examples."""
        unigram = {"description": description, "metrics": self.unigram_scores(rows)}
        return {"pairs": self.pair_count(rows), "baselines": {"unigram": unigram}}


def warn_if_guessing(name: str, metrics: Metrics, vocab_size: int) -> None:
    """Warn if a base model's masked LM loss is about that of a uniform guess."""
    blind = float(np.log(vocab_size))
    if metrics.get("mlm_loss", 0.0) >= 0.95 * blind:
        notify(message("head-guesses", name=name, loss=metrics["mlm_loss"], blind=blind))
