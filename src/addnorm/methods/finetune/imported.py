"""The spec and summary of a Hugging Face model that was fine-tuned elsewhere. Nothing here imports torch."""

from typing import Any

from addnorm.core.files import read_json
from addnorm.core.messages import message
from addnorm.core.stored import entry
from addnorm.methods.finetune.windows import TaggerSpec
from addnorm.methods.neural.sizing import describe_shape
from addnorm.methods.neural.text import TextSpec
from addnorm.store.bases import Base
from addnorm.tasks.base.labelled import LabelledTask


def imported_spec(base: Base, task: LabelledTask) -> TextSpec:
    """Return an imported model's spec. The tokenizer keeps the settings that the model was trained with."""
    file = base.source.first("tokenizer_config.json", optional=True)
    stated = entry(read_json(file) if file else {}, "model_max_length", float | None, None) or base.trained_length
    kind = TaggerSpec if task.names_its_inputs else TextSpec
    columns = dict.fromkeys(task.schema.inputs or ["text"], "text")
    limit, segments = int(min(stated, base.trained_length)), base.config.segments
    preprocessor = kind.preprocessor_class(columns, base.tokenizer, limit, "head", segments)
    return kind(preprocessor=preprocessor, config=base.config, base_name=base.name)


def describe_imported(base: Base, task: LabelledTask) -> dict[str, Any]:
    network = message("network-bert-with", family=base.config.family_name, size=describe_shape(base.config))
    return {"task": task.name, "imported": base.name, "network": network, "predicts": task.describe()}
