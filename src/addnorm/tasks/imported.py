"""The task and the inputs of a Hugging Face BERT that was fine-tuned elsewhere, from its config.json."""

from dataclasses import asdict
from typing import Any

from addnorm.files import read_json
from addnorm.store.bases import Base
from addnorm.tasks.answer import CAN_ABSTAIN, Answer
from addnorm.tasks.base import Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.multilabel import THRESHOLDS, Multilabel
from addnorm.tasks.new_bert import describe_shape
from addnorm.tasks.regress import Regress
from addnorm.tasks.tag import Tag, read_tag
from addnorm.tasks.text_inputs import TextInputs
from addnorm.tasks.window_inputs import WindowInputs


def imported_task(base: Base) -> Task | None:
    """None if it has no head that addnorm runs."""
    theirs, architectures = base.theirs, base.theirs.get("architectures") or []
    names = theirs.get("id2label") or {str(place): f"LABEL_{place}" for place in range(theirs.get("num_labels", 2))}
    labels = [str(names[str(place)]) for place in range(len(names))]
    if Tag.hf_architecture in architectures:
        types = list(dict.fromkeys(kind for _, kind in map(read_tag, labels) if kind))
        return Tag(target="label", types=types, their_tags=labels)
    if Answer.hf_architecture in architectures:
        return Answer(target="answers", can_abstain=bool(theirs.get(CAN_ABSTAIN)))
    if Classify.hf_architecture not in architectures:
        return None
    if len(set(labels)) < len(labels):
        labels = [f"{label}_{place}" for place, label in enumerate(labels)]
    if theirs.get("problem_type") == "multi_label_classification":
        return Multilabel(target="label", classes=labels, thresholds=theirs.get(THRESHOLDS, [0.5] * len(labels)))
    if len(labels) == 1:
        return Regress(target="label")
    return None if theirs.get("problem_type") == "regression" else Classify(target="label", classes=labels)


def imported_inputs(base: Base, task: Task) -> TextInputs:
    """With the tokenizer's own settings, which are those it was trained with."""
    file = base.source.first("tokenizer_config.json")
    stated = (read_json(file) if file else {}).get("model_max_length") or base.trained_length
    kind, columns = WindowInputs if task.roles else TextInputs, dict.fromkeys(task.roles or ["text"], "text")
    return kind(columns, base.tokenizer, asdict(base.config), int(min(stated, base.trained_length)), "head", base.name)


def describe_imported(base: Base, task: Task) -> dict[str, Any]:
    network = f"BERT with {describe_shape(base.config)}"
    return {"task": task.name, "imported": base.name, "network": network, "predicts": task.describe()}
