"""The encoder families. `BertConfig.family` selects one."""

from collections.abc import Callable

from addnorm.core.shapes import BertConfig
from addnorm.nn.backbones.base import Backbone
from addnorm.nn.backbones.bert import Bert
from addnorm.nn.backbones.distilbert import DistilBert
from addnorm.nn.backbones.modernbert import ModernBert

_CLASSES: dict[str, Callable[[BertConfig], Backbone]] = {
    **dict.fromkeys(("bert", "ernie", "roberta", "xlm-roberta"), Bert),
    "distilbert": DistilBert,
    "modernbert": ModernBert,
}


def build_backbone(config: BertConfig) -> Backbone:
    """Build the encoder of the config's family, with random weights."""
    return _CLASSES[config.family](config)
