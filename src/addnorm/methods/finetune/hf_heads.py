"""Converting each task's head to and from the `transformers` format, to export or import a fine-tuned model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from addnorm.core.errors import ModelError
from addnorm.core.stored import entry
from addnorm.store.bases import Base
from addnorm.store.families import FAMILIES, architectures_of
from addnorm.store.families.base import ANSWERS, SEQUENCES, TOKENS
from addnorm.tasks.answer import Answer
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.classify import Classify
from addnorm.tasks.multilabel import Multilabel
from addnorm.tasks.regress import Regress
from addnorm.tasks.tag import Tag, read_tag

if TYPE_CHECKING:
    from torch import Tensor

_THRESHOLDS, _CAN_ABSTAIN = "addnorm_thresholds", "addnorm_can_abstain"  # Our own entries in an export's config.json.


def head_kind(task: LabelledTask) -> str:
    """Return the end of the name of the transformers class for this task."""
    return {Tag: TOKENS, Answer: ANSWERS}.get(type(task), SEQUENCES)


def imported_task(base: Base) -> LabelledTask | None:
    """Return the task of a Hugging Face checkpoint, or None if it has no head that addnorm runs."""
    hf_config, prefix = base.hf_config, FAMILIES[base.config.family].class_prefix
    heads = [name.removeprefix(prefix) for name in architectures_of(hf_config)]
    names = hf_config.get("id2label") or {str(n): f"LABEL_{n}" for n in range(entry(hf_config, "num_labels", int, 2))}
    labels = [str(entry(names, str(place))) for place in range(len(names))]
    if TOKENS in heads:
        types = list(dict.fromkeys(kind for _, kind in map(read_tag, labels) if kind))
        return Tag(target="label", types=types, their_tags=labels)
    if ANSWERS in heads:
        return Answer(target="answers", can_abstain=bool(hf_config.get(_CAN_ABSTAIN)))
    if SEQUENCES not in heads:
        return None
    if len(set(labels)) < len(labels):
        labels = [f"{label}_{place}" for place, label in enumerate(labels)]
    if hf_config.get("problem_type") == "multi_label_classification":
        return Multilabel(target="label", classes=labels, thresholds=hf_config.get(_THRESHOLDS, [0.5] * len(labels)))
    if len(labels) == 1:
        return Regress(target="label")
    return None if hf_config.get("problem_type") == "regression" else Classify(target="label", classes=labels)


def _config(labels: Sequence[str], **more: Any) -> dict[str, Any]:
    names = {"id2label": dict(enumerate(labels)), "label2id": {name: place for place, name in enumerate(labels)}}
    return {**more, **(names if labels else {})}


def exported_head(task: LabelledTask, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Return the output layer as `transformers` expects it, and the entries of config.json that describe it."""
    import torch

    match task:
        case Classify():
            if len(bias) == 1:  # The one logit of two classes becomes (0, logit), whose softmax is the same.
                weight, bias = (torch.cat([torch.zeros_like(part), part]) for part in (weight, bias))
            return weight, bias, _config(task.classes, problem_type="single_label_classification")
        case Regress():
            config = _config([task.target], problem_type="regression")
            return weight * task.scale, bias * task.scale + task.centre, config  # The output is in the target's units.
        case Multilabel():
            extras = {"problem_type": "multi_label_classification", _THRESHOLDS: task.thresholds}
            return weight, bias, _config(task.classes, **extras)
        case Tag():
            return weight, bias, _config(task.tags)
        case Answer():
            return weight, bias, _config([], **{_CAN_ABSTAIN: task.can_abstain})
    raise ModelError(f"transformers has no head for the task {task.name}. Export it with --format onnx.")
