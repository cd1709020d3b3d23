"""The training module of a sentence encoder: a contrastive loss (InfoNCE), and a search of the held-out questions."""

# B pairs in a batch, C candidates in it, D width

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, split_by_tokens
from addnorm.core.notices import collect
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.data.text.tokenizer import Encoded
from addnorm.methods.match.examples import HARD_SHARE, Contrast, Examples
from addnorm.methods.match.fitting import fit_weight
from addnorm.methods.match.predictor import MatchSpec
from addnorm.methods.match.problem import MatchProblem
from addnorm.methods.neural.frozen import CACHE_BYTES, Frozen, frozen_encoder, runs_in_int8
from addnorm.methods.neural.search import Blend
from addnorm.methods.neural.sizing import INT8_GAIN
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.methods.neural.training import NetworkModule
from addnorm.nn.backbones.base import Backbone
from addnorm.nn.packed import Packed
from addnorm.store.bases import Base
from addnorm.train.protocol import Batch, StepContext, Validation

_SCALE = 20.0  # Cosines times this are the logits.
_VALID_BATCH = 64


def contrastive_loss(vectors: Tensor, batch: Contrast) -> Tensor:
    """Return the summed cross-entropy, as the mean of finding each question's partner and each partner's question."""
    questions_BD, candidates_CD = vectors.split(list(batch.is_related_BC.shape))
    partners_B, is_related_BC = (torch.as_tensor(one).to(vectors.device) for one in batch[1:])
    logits_BC = _SCALE * questions_BD @ candidates_CD.T
    right_B1, wrong_BC = logits_BC.gather(1, partners_B[:, None]), logits_BC.masked_fill(is_related_BC, -torch.inf)
    both = (torch.cat([right_B1, wrong], dim=1) for wrong in (wrong_BC, wrong_BC.T[partners_B]))
    return torch.stack([-logits.log_softmax(dim=1)[:, 0].sum() for logits in both]).mean()


def _encode(inputs: TextPreprocessor, texts: Sequence[str]) -> Encoded:
    return inputs.tokenizer.encode(texts, max_length=inputs.max_length, truncate=inputs.truncate)


@dataclass(frozen=True)
class MatchModule(NetworkModule):
    spec: MatchSpec
    problem: MatchProblem
    base: Base
    depth: int  # The number of frozen layers.
    int8: bool  # Whether they may run in int8.
    blend: Blend  # The one whose weight each validation fits.

    @property
    def shown_metrics(self) -> Sequence[str]:
        return [self.problem.task.headline]

    @property
    def examples(self) -> Examples:
        return self.problem.once(Examples.of, self.problem)

    @property
    def encoded(self) -> Encoded:
        return self.problem.once(_encode, self.spec.preprocessor, self.examples.texts)

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        """The tokens of each pair, with its share of the negatives."""
        questions, partners = self.encoded.lengths[self.examples.pairs].T
        return questions + np.rint((1 + HARD_SHARE) * partners).astype(np.int64)

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        """The tokens of each question, with its share of the candidates."""
        held_out = self.problem.held_out
        tokens, count = _encode(self.spec.preprocessor, held_out.texts).lengths.sum(), len(held_out.questions)
        return np.full(count, tokens // count)

    def initial_bias(self) -> Array:
        return np.empty(0)

    @cached_property
    def frozen(self) -> Frozen | None:
        """The frozen layers, whose outputs a CPU caches."""
        device = self.hardware.device
        if not (self.depth and device.type == "cpu"):
            return None
        with collect(muted=True):  # Loading the network gives the notices about its base.
            int8 = self.int8 and runs_in_int8(self.base.config, device)
            return frozen_encoder(self.problem, self.base, self.depth, device, int8=int8)

    def frozen_cost(self, epochs: float) -> float:
        is_cached = self.train_work.sum() * 4 * self.spec.config.width <= CACHE_BYTES
        return 1 / (INT8_GAIN if self.int8 else 1) / (max(1.0, epochs) if is_cached else 1)

    def give_frozen_layers(self, bert: Backbone) -> None:
        if self.frozen:
            self.frozen.lend_layers(bert, self.depth)

    def _inputs(self, encoded: Encoded, texts: Rows) -> Packed:
        (batch,) = self.spec.preprocessor.collate(encoded, texts, self.hardware)
        return self.frozen.lifted(batch, self.depth, keeps=True) if self.frozen else batch

    def _vectors(self, states: Tensor, batch: Packed) -> Tensor:
        by_mean = self.spec.config.pooling == "mean"
        return F.normalize(torch.stack([one.mean(dim=0) if by_mean else one[0] for one in batch.split(states.float())]))

    def batches(self, rows: Rows, step: StepContext) -> list[Batch]:
        if not len(rows := rows[step.shard]):
            return []
        contrast, work = self.examples.batch(rows, step.rng), int(self.train_work[rows].sum())
        return [Batch((self._inputs(self.encoded, contrast.texts),), contrast, {"pairs": len(rows)}, work)]

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {"pairs": contrastive_loss(self._vectors(outputs, batch.inputs[0]), batch.targets)}

    @torch.no_grad()
    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        """The predictions are the vectors of the questions and of the candidates."""
        held_out, parts = self.problem.held_out.head(rows), []
        encoded, limit = _encode(self.spec.preprocessor, held_out.texts), self.spec.pass_limit(self.hardware, False)
        for texts in split_by_tokens(np.arange(len(encoded.lengths)), encoded.lengths, limit):
            with self.hardware.kernels():
                parts.append(self._vectors(network(batch := self._inputs(encoded, texts)), batch).cpu())
            tick(rows * texts[-1] // len(encoded.lengths))
        vectors, loss = torch.cat(parts), 0.0
        for start in range(0, rows, _VALID_BATCH):
            own = held_out.partners[start : start + _VALID_BATCH]
            candidates, places = np.unique([partners[0] for partners in own], return_inverse=True)
            texts = np.append(start + np.arange(len(own)), rows + candidates)
            is_related = np.array([np.isin(candidates, partners) for partners in own])
            loss += contrastive_loss(vectors[texts], Contrast(texts, places, is_related)).item()
        metrics = self.problem.task.score(fit_weight(held_out, vectors.numpy(), self.blend).ranks)
        return Validation(loss / rows, 1 - metrics["mrr"], metrics, vectors.numpy())
