"""An encoder with a head on its pooled vector, for one or more text columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from addnorm.core.config import Settings, given_or
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.core.shapes import BertConfig
from addnorm.core.stored import entry
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.stats import CorpusStats
from addnorm.data.text.vocabulary import learn_vocabulary
from addnorm.methods.finetune.presets import (
    CASCADE_PRESETS,
    PAIR_PRESETS,
    TEXT_PRESETS,
    FineTuningPreset,
    Option,
    Presets,
    choose_option,
)
from addnorm.methods.neural.sizing import new_bert_config, training_rate
from addnorm.methods.neural.spec import Candidate, Head, Measure, RowSpec
from addnorm.methods.neural.tokens import TextPreprocessor, stored_tokenizer, text_columns, texts_of
from addnorm.store.bases import Base
from addnorm.train.schedule import DataSize, Defaults, Schedule, full_recipe, schedule_by_epoch

if TYPE_CHECKING:
    from torch import nn

    from addnorm.nn import Backbone
    from addnorm.train.hardware import Hardware

_BASES = {
    "Chinese": "google-bert/bert-base-chinese",
    "English": "google-bert/bert-base-uncased",
    "other": "google-bert/bert-base-multilingual-cased",
}
_SMALL_BASES = {"English": "intfloat/e5-small-v2"}  # A quarter of BERT-base's FLOPs.
_CPU_PASS_TOKENS = 1100  # For BERT-base: enough tokens for the matmuls to reach full throughput, in under 1 GB.
_GPU_PASS_TOKENS = 8192
# If n-grams leave BERT more than this share of the rows, several texts are taken to need comparing, as a pair's do.
_PAIR_SHARE = 2 / 3


def default_base(language: str, full_size: bool, cased: bool) -> str:
    if cased and language == "English":
        return "google-bert/bert-base-cased"
    return _BASES[language] if full_size else (_BASES | _SMALL_BASES)[language]


def tokens_per_pass(width: int, hardware: Hardware) -> int:
    if hardware.device.type != "cpu":
        return _GPU_PASS_TOKENS
    return _CPU_PASS_TOKENS * max(1, 768 // width) * (2 if hardware.precision == "bf16" else 1)


def with_dropout(config: BertConfig, dropout: float | None) -> BertConfig:
    return config if dropout is None else replace(config, dropout=dropout, attention_dropout=dropout)


@dataclass(frozen=True, kw_only=True)
class TextSpec(RowSpec):
    """The spec of a BERT for text. If `pretrained=false`, `base` supplies no weights and `base_name` is None."""

    kind = "text"
    best_by_score = True  # BERT grows overconfident, and its loss rises, while its accuracy still improves.
    training_fields: ClassVar[tuple[str, ...]] = ("training_rows",)
    preprocessor_class: ClassVar[type[TextPreprocessor]] = TextPreprocessor

    preprocessor: TextPreprocessor
    config: BertConfig
    training_rows: Rows | None = None  # The rows that BERT trains on, if a cascade leaves some out.
    # Only planning uses the fields below.
    training_share: float = 1.0  # The share of the training rows that are in `training_rows`.
    quality: str = "best"  # The user's `--quality`, or else the default for the device.
    epochs: int = 3

    @classmethod
    def fit(cls, train: Table, columns: dict[str, str], settings: Settings, base: Base | None, quality: str) -> Self:
        texts = text_columns(columns)
        if base is None:
            stats = CorpusStats.of(text for name in texts for text in texts_of(train, name))
            tokenizer = learn_vocabulary(stats, settings.vocab_size, given_or(settings.lowercase, True))
            config = new_bert_config(settings, tokenizer.size)
        else:
            config, tokenizer = base.config_for(settings), base.tokenizer.lowercased_if_needed(base.name)
            if (settings.max_length or 0) > base.trained_length:
                notify(message("base-shorter", name=base.name, limit=base.trained_length))
        longest = base.trained_length if base else config.max_positions
        return cls(
            preprocessor=cls.preprocessor_class.fit(train, columns, tokenizer, longest, config.segments, settings),
            config=with_dropout(config, settings.dropout),
            base_name=base.name if base and settings.pretrained is not False else None,
            base=base,
            quality=quality,
        )

    def describe(self) -> Message:
        id = "network-bert-from-base" if self.base_name else "network-bert-random"
        return message(id, family=self.config.family_name, base=self.base_name, size=self._describe_size())

    def _describe_size(self) -> Message:
        config = self.config
        return message("network-size", count=config.layers, width=config.width, limit=self.preprocessor.max_length)

    def _add_head(self, bert: Backbone, head: Head) -> nn.Module:
        from addnorm.nn import BertClassifier

        return BertClassifier(bert, head.outputs, output_activation=head.activation)

    def build(self, head: Head) -> nn.Module:
        from addnorm.nn.backbones import build_backbone

        return self._add_head(build_backbone(self.config), head)

    def _starting_network(self, head: Head, settings: Settings) -> nn.Module:
        from addnorm.nn.backbones import build_backbone
        from addnorm.store.pretrained import load_encoder

        base = self.base if self.base_name else None
        bert = load_encoder(base, self.config, keeps_head=self.continues) if base else build_backbone(self.config)
        bert.freeze(settings.freeze or 0)
        return self._add_head(bert, head)

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return tokens_per_pass(self.config.width, hardware)

    def forward_seconds(self, weights: int) -> float:
        return 2 * weights / training_rate(self.config.width)

    def _batch_size(self, size: DataSize) -> int:
        return 32 if size.examples >= 2000 else 16

    def defaults(self, size: DataSize, settings: Settings) -> Defaults:
        batch_size = self._batch_size(size)
        lr = 4e-5 * 768 / self.config.width  # Narrower networks get a higher learning rate.
        lr *= self.base.lr_factor if self.base and self.base_name else 1
        return Defaults(
            epochs=int(np.clip(100 * batch_size / size.examples, self.epochs, 10)),  # A small file needs more epochs.
            batch_size=batch_size,
            lr=float(f"{min(1e-3, lr):.2g}"),
            head_lr_factor=10.0,
            weight_decay=0.01,
            warmup=0.1,
            patience=3,
        )

    def may_skip_rows(self, quality: str | None) -> bool:
        """Return whether a cascade may keep rows from the network, in training and in prediction."""
        return quality != "best"

    @property
    def presets(self) -> Presets:
        if len(text_columns(self.preprocessor.columns)) > 1 and self.training_share > _PAIR_SHARE:
            return PAIR_PRESETS
        return TEXT_PRESETS if self.training_rows is None else CASCADE_PRESETS

    def _option(self, preset: FineTuningPreset, base: BertConfig, size: DataSize, settings: Settings) -> Option:
        """Apply one fine-tuning preset to this network and these rows."""
        spec = replace(self, epochs=preset.epochs)
        defaults = spec.defaults(size, settings)
        epochs = size.epochs(full_recipe(size, defaults, settings))
        resolved = replace(preset.resolve_settings(base, settings, defaults.lr, epochs), quality=self.quality)
        assert resolved.layers
        spec = replace(spec, config=with_dropout(replace(self.config, layers=resolved.layers), resolved.dropout))
        candidate = Candidate(spec, resolved, full_recipe(size, defaults, resolved))
        return Option(candidate, preset, preset.cost(base, settings))

    def candidate(self, size: DataSize, settings: Settings) -> Candidate:
        if self.base is None:
            return super().candidate(size, settings)
        base, presets = self.base.config, self.presets
        return self._option(presets.all[presets.index(self.quality, base)], base, size, settings).candidate

    def fit_to_budget(self, size: DataSize, settings: Settings, measure: Measure) -> tuple[Candidate, Schedule]:
        if self.base is None:
            return super().fit_to_budget(size, settings, measure)
        base, presets = self.base.config, self.presets
        fast, start = presets.index("fast", base), presets.index(self.quality, base)
        options = [self._option(preset, base, size, settings) for preset in presets.all[fast:]]
        # A file so large that the cascade leaves rows out gains little from more layers.
        chosen, budget = choose_option(options, start - fast, settings, measure, may_deepen=self.training_rows is None)
        return chosen, schedule_by_epoch(budget, chosen.recipe, self.defaults(size, settings))

    def plan_facts(self, settings: Settings) -> dict[str, Any]:
        layers, frozen = self.config.layers, settings.freeze or 0
        facts = {**super().plan_facts(settings), "recipe": {"layers": layers, "freeze": frozen}}
        if self.base:
            base = self.base.config
            facts |= {"quality": self.presets.quality_of(base, layers, frozen), "base_layers": base.layers}
        return facts

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "base": self.base_name, "network": asdict(self.config)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        config, columns = entry(saved, "network", BertConfig), entry(saved, "columns", dict[str, str])
        limit, truncate = entry(saved, "max_length", int), entry(saved, "truncate", str)
        tokenizer = stored_tokenizer(tokenizers, config)
        preprocessor = cls.preprocessor_class(columns, tokenizer, limit, truncate, config.segments)
        return cls(preprocessor=preprocessor, config=config, base_name=entry(saved, "base", str | None))
