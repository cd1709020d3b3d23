"""A Hugging Face model that was fine-tuned elsewhere. Nothing here imports torch at load."""

from addnorm.core.stored import entry
from addnorm.methods.finetune.hf_heads import CAN_ABSTAIN, THRESHOLDS, USUAL_THRESHOLD, hf_head
from addnorm.methods.finetune.method import FineTuneMethod
from addnorm.methods.finetune.tagger import TaggerMethod
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.methods.runtime import Runtime
from addnorm.store.bases import Base
from addnorm.store.families import FAMILIES, architectures_of
from addnorm.store.families.base import ANSWERS, SEQUENCES, TOKENS
from addnorm.tasks.answer import Answer
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.classify import Classify
from addnorm.tasks.multilabel import Multilabel
from addnorm.tasks.regress import Regress
from addnorm.tasks.tag import Tag, read_tag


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
        return Answer(target="answers", can_abstain=bool(hf_config.get(CAN_ABSTAIN)))
    if SEQUENCES not in heads:
        return None
    if len(set(labels)) < len(labels):
        labels = [f"{label}_{place}" for place, label in enumerate(labels)]
    if hf_config.get("problem_type") == "multi_label_classification":
        return Multilabel(
            target="label", classes=labels, thresholds=hf_config.get(THRESHOLDS, [USUAL_THRESHOLD] * len(labels))
        )
    if len(labels) == 1:
        return Regress(target="label")
    return None if hf_config.get("problem_type") == "regression" else Classify(target="label", classes=labels)


def open_imported(base: Base, task: LabelledTask, runtime: Runtime) -> TextPredictor:
    """Return the checkpoint's predictor. Its tokenizer keeps the settings that the model was trained with."""
    from addnorm.store.pretrained import load_fine_tuned

    tokenizer_config = base.source.optional_json("tokenizer_config.json")
    stated = entry(tokenizer_config, "model_max_length", float | None, None) or base.trained_length
    method = TaggerMethod if task.names_its_inputs else FineTuneMethod
    columns, limit = dict.fromkeys(task.schema.inputs or ["text"], "text"), int(min(stated, base.trained_length))
    preprocessor = method.Spec.preprocessor_class(columns, base.tokenizer, limit, "head", base.config.segments)
    spec = method.Spec(preprocessor=preprocessor, config=base.config, base_name=base.name)
    weights, weight, bias = load_fine_tuned(base, hf_head(task).class_suffix)
    if (len(bias), task.head.outputs) == (2, 1):  # Two classes share one logit.
        weight, bias = weight.diff(dim=0), bias.diff()
    forward = runtime(spec, task.head, weights | {"head.weight": weight, "head.bias": bias})
    return method.Predictor(task=task, spec=spec, forward=forward, is_imported=True)
