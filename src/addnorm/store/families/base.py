"""`Family`: the two-way tables between addnorm's and Hugging Face's names for an encoder's settings and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.shapes import BertConfig

Json = Mapping[str, Any]
# Where several Hugging Face modules map to one addnorm module, their weights are concatenated in the listed order.
Modules = Mapping[str, list[str]]

# The kinds of fine-tuned head, as the ends of the names of transformers' classes.
SEQUENCES, TOKENS, ANSWERS = "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"


@dataclass(frozen=True, kw_only=True)
class Family:
    class_prefix: str  # The start of the names of transformers' classes.
    weight_prefix: str  # What comes before the encoder's weights, in a model with a head.
    settings: Mapping[str, str]  # The config.json key of each `BertConfig` field.
    supported: Mapping[str, tuple[Any, ...]]  # The values that addnorm implements, for some config.json keys.
    implied: Json = field(default_factory=dict)  # The `BertConfig` values that hold unless config.json gives others.
    modules: Modules  # The encoder's modules outside its layers.
    layers: str  # What comes before a layer's number.
    layer_modules: Modules
    heads: Mapping[str, str]  # The modules outside the encoder.
    classifier: Mapping[str, str]  # The modules of a sequence classifier. These names win over the others.
    answer_head: str = "qa_outputs"
    decoder: str  # The masked LM's output layer, which addnorm always ties to the embeddings.
    pools_by_mean: bool = False  # Whether transformers' sequence classifier can read the mean of the states.

    def read_settings(self, hf_config: Json, source: str) -> dict[str, Any]:
        """Return the `BertConfig` values of a config.json."""
        for key, values in self.supported.items():
            if hf_config.get(key) not in (None, *values):
                raise unsupported(source, key, hf_config[key])
        return {**self.implied, **{ours: hf_config[key] for ours, key in self.settings.items() if key in hf_config}}

    def write_settings(self, config: BertConfig) -> dict[str, Any]:
        """Return a config.json's entries. Sinusoidal positions need none: they are exported as weights."""
        return {"model_type": config.family, **{key: getattr(config, ours) for ours, key in self.settings.items()}}

    def weight_names(self, name: str, head: str = "") -> list[str]:
        """Return the Hugging Face weights that make up an addnorm weight, or [] if the model has no place for it.

        `name` is such as `bert.pooler.bias`. `head` is the kind of fine-tuned head, if the model has one.
        """
        module, leaf = name.removeprefix("bert.").rsplit(".", 1)
        fine_tuned = {SEQUENCES: self.classifier, TOKENS: {"head": "classifier"}, ANSWERS: {"head": self.answer_head}}
        outside = {**self.heads, **fine_tuned.get(head, {})}
        if module in outside:
            return [f"{outside[module]}.{leaf}"]
        if module.startswith("encoder.layers."):
            _, _, layer, module = module.split(".", 3)
            return [f"{self.weight_prefix}{self.layers}.{layer}.{one}.{leaf}" for one in self.layer_modules[module]]
        return [f"{self.weight_prefix}{one}.{leaf}" for one in self.modules.get(module, [])]

    def normalise(self, name: str) -> str:
        """Normalise a stored weight's name: add the prefix that a bare encoder lacks, and rename gamma and beta."""
        roots = {one.partition(".")[0] for names in ([self.layers], *self.modules.values()) for one in names}
        name = name.removeprefix("bert.")  # Early ERNIE checkpoints use BERT's prefix.
        name = self.weight_prefix + name if name.partition(".")[0] in roots else name
        return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def unsupported(source: str, key: str, value: object) -> ModelError:
    return ModelError(message("base-unsupported", source=source, key=key, value=repr(value)))
