"""The encoder families that addnorm reads from and writes to Hugging Face's format."""

from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.shapes import FAMILY_NAMES, BertConfig
from addnorm.core.stored import entry, parse
from addnorm.store.families.base import Family, Json
from addnorm.store.families.bert import BERT, ERNIE, ROBERTA, XLM_ROBERTA
from addnorm.store.families.distilbert import DISTILBERT
from addnorm.store.families.modernbert import MODERNBERT

FAMILIES: dict[str, Family] = {
    "bert": BERT,
    "ernie": ERNIE,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "distilbert": DISTILBERT,
    "modernbert": MODERNBERT,
}
TRAINED_LENGTH = "addnorm_trained_length"  # A key that addnorm adds to an exported config.json.


def architectures_of(hf_config: Json) -> list[str]:
    return entry(hf_config, "architectures", list[str] | None, None) or []


def config_from_hf(hf_config: Json, source: str) -> BertConfig:
    """Convert a Hugging Face config.json, refusing unsupported models by its content and never by their name."""
    architectures = architectures_of(hf_config)
    kind = entry(hf_config, "model_type", str | None, None)
    kind = kind or next((name for name in architectures if not name.startswith("Bert")), "bert")
    if kind not in FAMILIES or FAMILIES[kind].settings["width"] not in hf_config:
        id = "base-not-its-family" if kind in FAMILIES else "base-other-family"
        named, architecture = FAMILY_NAMES.get(kind, kind), "".join(f" ({name})" for name in architectures[:1])
        families = ", ".join(FAMILY_NAMES.values())
        raise ModelError(message(id, source=source, kind=named, architecture=architecture, families=families))
    return parse({**FAMILIES[kind].read_settings(hf_config, source), "family": kind}, BertConfig)
