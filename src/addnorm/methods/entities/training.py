"""The training module of a span head, with the tag head beside it."""

# T packed tokens, S spans, K types, C candidates

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, Floats
from addnorm.core.notices import collect
from addnorm.core.progress import Tick
from addnorm.core.shapes import SPAN_ROLES
from addnorm.core.stored import entry
from addnorm.data.io.table import Rows
from addnorm.data.text.nesting import in_text_order
from addnorm.data.text.windows import Windows
from addnorm.data.text.word_list import WordList
from addnorm.methods.entities.calibration import Calibration, HeldOut
from addnorm.methods.entities.predictor import EntitySpec
from addnorm.methods.entities.problem import EntityProblem
from addnorm.methods.entities.spans import SpanFinder, span_logits, split_outputs
from addnorm.methods.finetune.training import BertModule
from addnorm.methods.neural.frozen import CACHE_BYTES
from addnorm.methods.neural.runtime import run_network
from addnorm.methods.neural.sizing import INT8_GAIN
from addnorm.methods.neural.spec import encoded_table
from addnorm.store import folder
from addnorm.tasks.problem.earlier import EarlierModel
from addnorm.tasks.problem.labelled import LabelledRows
from addnorm.tasks.tag import Tag
from addnorm.train.protocol import Batch, Validation
from addnorm.train.state import require_shapes

_ROLE_WEIGHT = 0.2  # The tokens' own loss speeds up learning from few examples. With more weight, it drowns the spans'.


class _Target(NamedTuple):
    """What one window should give."""

    document: int
    window: int
    tags_T: Array
    entities: list[tuple[int, int]]  # Each one's index among the window's spans, and that of its type.


def _targets(problem: EntityProblem, spec: EntitySpec, encoded: Windows, rows: LabelledRows) -> list[_Target]:
    task, truth, found = problem.task, rows.truth, []
    finder = SpanFinder(task, spec.longest, WordList())
    for row, document in enumerate(encoded.documents):
        marked = in_text_order(document.widened(span, task.whole_words) for span in truth[row])
        for window, tags_T in enumerate(task.window_targets(document, truth[row])[0]):
            places = finder.spans(document, window).places(marked) if marked else []
            found.append(_Target(row, window, tags_T, [(at, task.types.index(span.kind)) for at, span in places]))
    return found


@dataclass(frozen=True, kw_only=True)
class EntityModule(BertModule):
    """The training examples are the windows of `rows`. Validation gives the candidates of `held_out`."""

    spec: EntitySpec
    problem: EntityProblem
    rows: LabelledRows  # Their weights are those of the spans that are not marked.
    held_out: LabelledRows
    words: WordList  # Its terms are candidates in `held_out`.

    @cached_property
    def finder(self) -> SpanFinder:
        return SpanFinder(self.problem.task, self.spec.longest, self.words)

    @cached_property
    def train_encoded(self) -> Any:
        with collect(muted=True):  # The user's own table gives the notices.
            return encoded_table(self.problem, self.spec.preprocessor, self.rows)

    @property
    def valid_encoded(self) -> Any:
        return encoded_table(self.problem, self.spec.preprocessor, self.held_out)

    @cached_property
    def _targets(self) -> list[_Target]:
        return self.problem.once(_targets, self.problem, self.spec, self.train_encoded, self.rows)

    @cached_property
    def examples(self) -> Rows:
        return self.train_encoded.of_documents(self.rows.rows)

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.valid_encoded.document_lengths[self.held_out.rows]

    def frozen_cost(self, epochs: float) -> float:
        if self.frozen_layers is None:
            return 1.0
        is_cached = self._work.sum() * 4 * self.spec.config.width <= CACHE_BYTES
        return 1 / INT8_GAIN / (max(1.0, epochs) if is_cached else 1)

    def initial_bias(self) -> Array:
        return self.problem.task.initial_bias(self.rows.truth)

    def counts(self, examples: Rows) -> dict[str, float]:
        return {"tokens": int(self._work[examples].sum())}

    def _span_loss(self, outputs: Tensor, targets: list[_Target], starts: Rows) -> Tensor:
        """Return the loss of all spans, and that of each token's logits of starting, ending and being inside."""
        types, documents = len(self.problem.task.types), self.train_encoded.documents
        each = [self.finder.spans(documents[one.document], one.window) for one in targets]
        assert self.rows.weights is not None
        counts, certainties = [len(one.firsts) for one in each], self.rows.weights[[one.document for one in targets]]
        firsts_S, lasts_S = (
            np.concatenate([one[side] for one in each]) + starts[:-1].repeat(counts) for side in (0, 1)
        )
        truth_SK, roles_TK3 = np.zeros((len(firsts_S), types), bool), np.zeros((starts[-1], types, SPAN_ROLES), bool)
        for target, offset in zip(targets, np.cumsum([0, *counts]), strict=False):
            for place, kind in target.entities:
                first, last = firsts_S[offset + place], lasts_S[offset + place]
                truth_SK[offset + place, kind] = roles_TK3[first, kind, 0] = roles_TK3[last, kind, 1] = True
                roles_TK3[first : last + 1, kind, 2] = True

        def loss(logits: Tensor, truth: Array, weights: Floats) -> Tensor:
            wanted, factors = (logits.new_tensor(one) for one in (truth, np.where(truth, 1, weights)))
            return F.binary_cross_entropy_with_logits(logits, wanted, factors, reduction="sum")

        firsts, lasts = (torch.as_tensor(one, device=outputs.device) for one in (firsts_S, lasts_S))
        logits_SK = span_logits(outputs, types, firsts, lasts, lambda rows, at: rows.index_select(0, at))
        of_roles = loss(split_outputs(outputs, types)[3], roles_TK3, certainties.repeat(np.diff(starts))[:, None, None])
        return loss(logits_SK, truth_SK, certainties.repeat(counts)[:, None]) + _ROLE_WEIGHT * of_roles

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        task, targets = self.problem.task, [self._targets[window] for window in batch.targets]
        starts = np.cumsum([0, *self._work[batch.targets]])
        outputs = outputs[: starts[-1]].float()
        of_tags = task.loss([split_outputs(outputs, len(task.types))[0]], [one.tags_T for one in targets])
        return {"tokens": self._span_loss(outputs, targets, starts) + of_tags}

    def held_out_candidates(self, network: nn.Module, rows: int, tick: Tick) -> HeldOut:
        def forward(encoded: Windows, windows: Rows, tick: Tick) -> Array:
            outputs = run_network(
                self.on_frozen_states(network), self.spec, encoded, windows, self.hardware.device, tick
            )
            return np.nan_to_num(outputs)

        return self._with_truth(
            list(self.finder.candidates(forward, self.valid_encoded, self.held_out.rows[:rows], tick))
        )

    def _with_truth(self, candidates: list[Floats]) -> HeldOut:
        rows = self.held_out.rows[: len(candidates)]
        return HeldOut([self.valid_encoded.documents[row].text for row in rows], candidates, self.held_out.truth[rows])

    def calibrated(self, found: HeldOut) -> tuple[Calibration, Tag, Array]:
        """Return the calibration that these candidates give, the task with its threshold, and their predictions."""
        calibration, task = Calibration(self.words).fitted(self.problem.task, found)
        return calibration, task, calibration.predictions(task, found)

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        task, found = self.problem.task, self.held_out_candidates(network, rows, tick)
        metrics = task.score(self.calibrated(found)[2], found.truth)
        stored = np.vstack([np.c_[np.full(len(one), row), one] for row, one in enumerate(found.candidates)])
        return Validation(found.loss(task.types), task.error(metrics), metrics, stored)

    def restore_candidates(self, stored: Floats, rows: int) -> HeldOut:
        return self._with_truth(np.split(stored[:, 1:], np.searchsorted(stored[:, 0], np.arange(1, rows))))

    def restore_predictions(self, stored: Floats, rows: int) -> Array:
        return self.calibrated(self.restore_candidates(stored, rows))[2]


def load_earlier_spans(network: nn.Module, earlier: EarlierModel, task: Tag) -> None:
    """Load an earlier model's span head, if it has one. A type that it does not know keeps its fresh weights."""
    head, before = network.get_submodule("spans"), earlier.task_like(task)
    with folder.reading(earlier.name):
        stored = earlier.read_weights()
        old = {
            name: torch.from_numpy(stored[f"spans.{name}"]) for name in head.state_dict() if f"spans.{name}" in stored
        }
        if not (old and before):
            return
        for name in ("types.weight", "types.bias"):
            rows = dict(zip(before.types, entry(old, name).split(SPAN_ROLES), strict=False))
            fresh = head.get_parameter(name).detach().split(SPAN_ROLES)
            old[name] = torch.cat([rows.get(kind, own) for kind, own in zip(task.types, fresh, strict=True)])
        require_shapes(head, old)
    head.load_state_dict(old)
