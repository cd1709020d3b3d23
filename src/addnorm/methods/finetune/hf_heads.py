"""Each task's head as `transformers` stores it and reads its logits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.core.errors import ModelError
from addnorm.core.messages import Message, message
from addnorm.methods.finetune.hf_pipeline import EntityPipeline
from addnorm.methods.finetune.windows import WindowPredictor
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.store.families.base import ANSWERS, SEQUENCES, TOKENS
from addnorm.tasks.answer import Answer
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.classify import Classify
from addnorm.tasks.multilabel import Multilabel
from addnorm.tasks.regress import Regress
from addnorm.tasks.tag import Tag

if TYPE_CHECKING:
    from torch import Tensor


THRESHOLDS, CAN_ABSTAIN = "addnorm_thresholds", "addnorm_can_abstain"  # Our own entries in an export's config.json.
USUAL_THRESHOLD = 0.5
AnyTask = TypeVar("AnyTask", bound=LabelledTask)


def _label_config(labels: Sequence[str], **more: Any) -> dict[str, Any]:
    return {**more, "id2label": dict(enumerate(labels)), "label2id": {name: at for at, name in enumerate(labels)}}


class _Likeliest(Classify):
    """Predicts the likeliest class, but is still scored by the costs."""

    def decide(self, predictions: Floats) -> NDArray[np.int64]:
        return predictions.argmax(axis=1)


@dataclass(frozen=True)
class HfHead(ABC, Generic[AnyTask]):
    class_suffix: ClassVar[str] = SEQUENCES  # The end of the name of the transformers class.
    Pipeline: ClassVar[type[TextPredictor]] = TextPredictor

    task: AnyTask

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Return the entries of config.json that describe the head."""

    def layer(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output layer as `transformers` expects it."""
        return weight, bias

    def plain_task(self) -> AnyTask:
        """Return the task that decides from the logits as `transformers` does."""
        return self.task

    def lost_parts(self) -> list[Message]:
        """Return the parts of the task that `transformers` does not have."""
        return []

    @property
    def has_own_decision(self) -> bool:
        return False

    def facts(self) -> dict[str, Any]:
        """Return further entries for `export --json`."""
        return {}


class _ClassHead(HfHead[Classify]):
    def config(self) -> dict[str, Any]:
        return _label_config(self.task.classes, problem_type="single_label_classification")

    def layer(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Turn the one logit of two classes into (0, logit), whose softmax is the same."""
        import torch

        if len(bias) > 1:
            return weight, bias
        return torch.cat([torch.zeros_like(weight), weight]), torch.cat([torch.zeros_like(bias), bias])

    def plain_task(self) -> Classify:
        return _Likeliest(**vars(self.task))

    def lost_parts(self) -> list[Message]:
        return [message("export-loses-decision")] * self.has_own_decision

    @property
    def has_own_decision(self) -> bool:
        return bool(self.task.costs or self.task.threshold or self.task.parents)


class _NumberHead(HfHead[Regress]):
    def config(self) -> dict[str, Any]:
        return _label_config([self.task.target], problem_type="regression")

    def layer(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Make the output be in the target's units."""
        return weight * self.task.scale, bias * self.task.scale + self.task.centre

    def lost_parts(self) -> list[Message]:
        return [message("export-loses-relu")] * (self.task.output_activation == "relu")


class _LabelsHead(HfHead[Multilabel]):
    def config(self) -> dict[str, Any]:
        extras = {"problem_type": "multi_label_classification", THRESHOLDS: self.task.thresholds}
        return _label_config(self.task.classes, **extras)

    def plain_task(self) -> Multilabel:
        return replace(self.task, thresholds=[USUAL_THRESHOLD] * len(self.task.classes))

    def lost_parts(self) -> list[Message]:
        return [message("export-loses-thresholds")] * (set(self.task.thresholds) != {USUAL_THRESHOLD})


class _TagHead(HfHead[Tag]):
    class_suffix, Pipeline = TOKENS, EntityPipeline

    def config(self) -> dict[str, Any]:
        return _label_config(self.task.tags)

    def lost_parts(self) -> list[Message]:
        return [message("export-loses-windows")]

    def facts(self) -> dict[str, Any]:
        return {"aggregation_strategy": "first" if self.task.whole_words else "simple"}


class _AnswerHead(HfHead[Answer]):
    class_suffix, Pipeline = ANSWERS, WindowPredictor

    def config(self) -> dict[str, Any]:
        return {CAN_ABSTAIN: self.task.can_abstain}


_HEADS: dict[str, type[HfHead[Any]]] = {
    Classify.name: _ClassHead,
    Regress.name: _NumberHead,
    Multilabel.name: _LabelsHead,
    Tag.name: _TagHead,
    Answer.name: _AnswerHead,
}


def hf_head(task: LabelledTask) -> HfHead[Any]:
    if task.name not in _HEADS:
        raise ModelError(message("export-hf-without-head", task=task.name))
    return _HEADS[task.name](task)
