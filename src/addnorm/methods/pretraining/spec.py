"""BERT with its masked LM and next-sentence heads, for pre-training on a corpus."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.config import DEFAULT_CPU_SECONDS, Settings, given_or
from addnorm.core.messages import Message, lookup, message
from addnorm.core.notices import notify
from addnorm.core.shapes import BertConfig
from addnorm.core.stored import entry
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.neural.sizing import describe_shape, layer_parameters, training_rate
from addnorm.methods.neural.spec import Candidate, Head, Measure, NetworkSpec, Preprocessor
from addnorm.methods.neural.text import tokens_per_pass, with_dropout
from addnorm.methods.neural.tokens import stored_tokenizer
from addnorm.store.folder import TOKENIZER
from addnorm.train.schedule import DataSize, Defaults, Schedule, schedule_evenly

if TYPE_CHECKING:
    from addnorm.nn import Backbone, BertPretrainer
    from addnorm.train.hardware import Hardware

_WIDEST_FOR_MUON = 512  # Muon's cost per step grows with the cube of the width.


@dataclass(frozen=True)
class CorpusPreprocessor(Preprocessor):
    tokenizer: Tokenizer
    trained_length: int  # The longest sequence trained on. Later positions are untrained.

    def to_json(self) -> dict[str, Any]:
        return {"trained_length": self.trained_length}

    def tokenizer_files(self) -> dict[str, str]:
        return {TOKENIZER: self.tokenizer.to_text()}


@dataclass(frozen=True, kw_only=True)
class PretrainingSpec(NetworkSpec):
    kind = "corpus"
    training_fields = ("base_name", "short_share")

    preprocessor: CorpusPreprocessor
    config: BertConfig  # `config.dropout` is for later fine-tuning; `initialise` sets pre-training's own.
    short_share: float = 0.0  # The share of the run, from its start, that trains on short sequences.

    @classmethod
    def of(cls, config: BertConfig, tokenizer: Tokenizer, trained_length: int, **more: Any) -> Self:
        return cls(preprocessor=CorpusPreprocessor({"text": "text"}, tokenizer, trained_length), config=config, **more)

    def describe(self) -> Message:
        id = "network-bert-from-base" if self.base_name else "network-bert-from-scratch"
        return message(id, family=self.config.family_name, base=self.base_name, size=describe_shape(self.config))

    def _add_heads(self, bert: Backbone, head: Head) -> BertPretrainer:
        import torch

        from addnorm.nn import BertPretrainer

        network = BertPretrainer(bert, mlm="mlm" in head.objectives, nsp="nsp" in head.objectives)
        if network.mlm is not None and head.bias is not None:  # The embedding table can have spare rows.
            network.mlm.bias.detach().fill_(head.bias.min())[: len(head.bias)] = torch.from_numpy(head.bias)
        return network

    def build(self, head: Head) -> BertPretrainer:
        from addnorm.nn.backbones import build_backbone

        return self._add_heads(build_backbone(self.config), head)

    def initialise(self, head: Head, settings: Settings) -> BertPretrainer:
        """Build the network from the base model, or from scratch if there is none."""
        from addnorm.nn.backbones import build_backbone
        from addnorm.nn.pretraining_init import grow_vocabulary, init_pretraining
        from addnorm.store.pretrained import HEADS, load_pretrainer, warn_if_untrained

        # Dropout is off by default, since fresh masks already keep a model from memorising its text.
        config, base = with_dropout(self.config, settings.dropout or 0.0), self.base
        if base is None:
            init_pretraining(network := self._add_heads(build_backbone(config), head))
            return network
        old = load_pretrainer(base, replace(config, vocab_size=base.config.vocab_size))
        if config.vocab_size > base.config.vocab_size:
            tokenizer = self.preprocessor.tokenizer
            grow_vocabulary(old, config.vocab_size, like=given_or(tokenizer.unk_id, tokenizer.sep_id))
        network = self._add_heads(old.bert, head)
        for name in HEADS:
            is_wanted, theirs = name in head.objectives, getattr(old, name)
            if is_wanted and theirs is not None:
                warn_if_untrained(old, name, base.name)
                setattr(network, name, theirs)
            elif is_wanted:
                notify(message("head-new", name=base.name, head=lookup("head-name", name)))
            elif theirs is not None:
                notify(message("head-dropped", name=base.name, head=lookup("head-name", name)))
        network.bert.freeze(settings.freeze or 0)
        return network

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return min(8192, tokens_per_pass(self.config.width, hardware))  # 8192 bounds the vocabulary-sized logits.

    def defaults(self, size: DataSize, settings: Settings) -> Defaults:
        width, is_new = self.config.width, self.base_name is None
        optimizer = settings.optimizer or ("muon" if is_new and width <= _WIDEST_FOR_MUON else "adamw")
        step_tokens = min(16 * max(width, 128), 8192) if is_new else 1024
        if not is_new:
            lr = min(1e-3, 1e-4 * 768 / width)
        else:
            lr = 5e-3 * min(1, 128 / width) ** 0.5 if optimizer == "muon" else 1.5e-3 * min(1, 128 / width)
        return Defaults(
            epochs=40 if is_new else 3,
            batch_size=int(np.clip(2 ** round(np.log2(step_tokens / size.mean_work)), 2, 512)),
            optimizer=optimizer,
            lr=float(f"{lr:.2g}"),
            weight_decay=0.1 if optimizer == "muon" else 0.01,
            warmup=0.03 if is_new else 0.06,
            lean_order=True,
        )

    def forward_seconds(self, weights: int) -> float:
        config = self.config
        return 2 * (weights + 0.15 * config.width * config.vocab_size) / training_rate(config.width)

    def fit_to_budget(self, size: DataSize, settings: Settings, measure: Measure) -> tuple[Candidate, Schedule]:
        chosen = self.candidate(size, settings)
        return chosen, schedule_evenly(measure(chosen), chosen.recipe, scored_first=True)

    def rough_schedule(self, size: DataSize, max_length: int, mlm: bool, settings: Settings) -> dict[str, float]:
        """Estimate the epochs and the time from a count of the multiplications, for `inspect`, which has no torch."""
        config, width, chosen = self.config, self.config.width, 0.15 * mlm
        layer = layer_parameters(config) + 2 * width * max_length
        per_token = (config.layers - 1 + chosen) * layer + 2 * width**2 + chosen * width * config.vocab_size
        epoch = 6 * per_token * size.examples * size.mean_work / training_rate(width)
        defaults = self.defaults(size, settings)
        epochs = given_or(settings.epochs, defaults.epochs)
        if settings.steps is not None:
            rows = given_or(settings.batch_size, defaults.batch_size) * settings.accumulate
            epochs = settings.steps * min(1, rows / size.examples)
        elif settings.epochs is None:
            epochs = min(epochs, 0.85 * (settings.time or DEFAULT_CPU_SECONDS) / epoch)  # 15% is for validation.
        return {"epoch_seconds": epoch, "epochs": float(f"{epochs:.2g}"), "estimated_seconds": epochs * epoch / 0.85}

    def plan_facts(self, settings: Settings) -> dict[str, Any]:
        recipe = {"layers": self.config.layers, "freeze": settings.freeze or 0, "short_share": self.short_share}
        return {**super().plan_facts(settings), "recipe": recipe}

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "network": asdict(self.config)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        config = entry(saved, "network", BertConfig)
        return cls.of(config, stored_tokenizer(tokenizers, config), entry(saved, "trained_length", int))
