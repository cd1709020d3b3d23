"""The shortcuts that fine-tuning may take, from the quickest to none."""

import math
from dataclasses import dataclass, replace

from addnorm.config import QUALITIES, Settings, given_or
from addnorm.shapes import BertConfig
from addnorm.tasks.sizing import efficiency, layer_parameters

_BERT_BASE = BertConfig(vocab_size=1)
_HURRIED_LR = 2.5  # Times the usual rate.


@dataclass(frozen=True)
class FineTuningPreset:
    kept: float  # The share of the base's layers, from the bottom; of a shallower base, as many as of BERT-base.
    frozen: float  # The share of those that is not trained. Any at all freezes the embeddings too.
    epochs: int

    def depths(self, layers: int, settings: Settings) -> tuple[int, int]:
        """The layers kept and frozen. What the user gave stays, and the other follows it."""
        kept = given_or(settings.layers, min(layers, math.ceil(self.kept * max(layers, _BERT_BASE.layers))))
        frozen = 0 if settings.pretrained is False else int(self.frozen * kept)
        if settings.freeze is None:
            return kept, frozen
        return given_or(settings.layers, min(layers, max(kept, settings.freeze + kept - frozen))), settings.freeze

    def cost(self, config: BertConfig, settings: Settings) -> float:
        """What a step's time is in proportion to. A trained layer takes three times as long as a frozen one."""
        kept, frozen = self.depths(config.layers, settings)
        return (3 * kept - 2 * frozen) * layer_parameters(config) / efficiency(config.width)

    def spelt_out(self, config: BertConfig, settings: Settings, usual_lr: float, epochs: float) -> Settings:
        """With all of it as settings, so that a run can be resumed and repeated without the clock."""
        kept, frozen = self.depths(config.layers, settings)
        is_hurried = frozen > 0 and epochs < 2  # Too short a run to overfit, and with no lower layers to upset.
        lr = float(f"{min(1e-3, _HURRIED_LR * usual_lr):.2g}") if is_hurried else usual_lr
        dropout = given_or(settings.dropout, 0.0 if is_hurried else config.dropout or _BERT_BASE.dropout)
        return replace(settings, layers=kept, freeze=frozen, lr=given_or(settings.lr, lr), dropout=dropout)


_BALANCED = FineTuningPreset(2 / 3, 1 / 2, 1)
PRESETS = (
    FineTuningPreset(1 / 3, 1 / 4, 1),
    _BALANCED,
    FineTuningPreset(1, 1 / 3, 1),
    FineTuningPreset(1, 1 / 6, 2),
    FineTuningPreset(1, 0, 3),
)


def preset_index(quality: str, config: BertConfig) -> int:
    """A place in PRESETS. A smaller base than BERT-base starts as high as the same time allows."""
    costs = [one.epochs * one.cost(config, Settings()) for one in PRESETS]
    allowed = _BALANCED.cost(_BERT_BASE, Settings())
    balanced = max(place for place, one in enumerate(PRESETS) if one is _BALANCED or costs[place] <= allowed)
    return {"fast": balanced - 1, "balanced": balanced, "best": len(PRESETS) - 1}[quality]


def quality_of(config: BertConfig, layers: int, frozen: int) -> str | None:
    """The quality that keeps and freezes these layers, if one does."""
    depths = {name: PRESETS[preset_index(name, config)].depths(config.layers, Settings()) for name in QUALITIES}
    return next((name for name in reversed(QUALITIES) if depths[name] == (layers, frozen)), None)
