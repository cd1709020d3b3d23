"""Fine-tuning BERT, or training a new one, with a head on the pooled vector of one or more texts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np

from addnorm.core.config import FEW_LABELS, NEW_BERT, Settings, given_or
from addnorm.core.errors import listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.shapes import BertConfig
from addnorm.core.stored import entry
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.ngram_features import text_columns
from addnorm.data.text.stats import CorpusStats
from addnorm.data.text.vocabulary import learn_vocabulary
from addnorm.methods.base import Fitted
from addnorm.methods.finetune.choosing import Candidate, choose_candidate
from addnorm.methods.finetune.predictor import FineTunedPredictor
from addnorm.methods.finetune.presets import (
    CACHED_PAIR_PRESETS,
    CASCADE_PRESETS,
    PAIR_PRESETS,
    TEXT_PRESETS,
    FineTuneOptions,
    FineTuningPreset,
    Presets,
)
from addnorm.methods.neural.method import Budget, LabelledNetworkMethod
from addnorm.methods.neural.sizing import base_config, new_bert_config
from addnorm.methods.neural.text import TextSpec, with_dropout
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.methods.neural.tokens import base_tokenizer, texts_of
from addnorm.methods.runtime import Runtime
from addnorm.store.bases import Base
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Head
from addnorm.tasks.problem.earlier import WarmStart
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.train.schedule import DataSize, Defaults, full_recipe, schedule_by_epoch

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.finetune.training import BertModule, FrozenLayers
    from addnorm.train.hardware import Hardware
    from addnorm.train.run import Run


_BASES = {
    "Chinese": "google-bert/bert-base-chinese",
    "English": "google-bert/bert-base-uncased",
    "other": "google-bert/bert-base-multilingual-cased",
}
_SMALL_BASES = {"English": "intfloat/e5-small-v2"}  # A quarter of BERT-base's FLOPs.
# If n-grams leave BERT more than this share of the rows, several texts are taken to need comparing, as a pair's do.
_PAIR_SHARE = 2 / 3


def default_base(language: str, full_size: bool, cased: bool) -> str:
    if cased and language == "English":
        return "google-bert/bert-base-cased"
    return _BASES[language] if full_size else (_BASES | _SMALL_BASES)[language]


@dataclass(frozen=True, kw_only=True)
class FineTuneMethod(LabelledNetworkMethod[TextSpec]):
    kind = TextSpec.kind
    Options = FineTuneOptions
    Spec: ClassVar[type[TextSpec]] = TextSpec
    Predictor: ClassVar[type[TextPredictor]] = FineTunedPredictor
    training_fields: ClassVar[tuple[str, ...]] = ("training_rows", "int8")
    warm_start = WarmStart.HEAD
    suits_cascade = True
    unused_note = "text"

    options: FineTuneOptions
    base_name: str | None = None  # None if the shape and the vocabulary are new too.
    base: Base | None = None  # Opened by `set_up`. With `pretrained=false`, it supplies no weights.
    training_rows: Rows | None = None  # The rows that BERT trains on, if a cascade leaves some out.
    in_cascade: bool = False  # If so, a validation keeps the network's outputs in place of its predictions.
    int8: bool = False  # Whether frozen layers, and any others that lose nothing by it, may run in int8.
    # Only planning uses the fields below.
    training_share: float = 1.0  # The share of the training rows that are in `training_rows`.
    quality: str = "best"  # The user's `--quality`, or else the default for the device.
    epochs: int = 3

    @classmethod
    def propose(cls, problem: LabelledProblem, options: FineTuneOptions) -> Self:
        quality = options.quality or ("balanced" if problem.source.plans_for_cpu else "best")
        usual = default_base(str(problem.language), full_size=quality == "best", cased=problem.task.needs_case)
        if problem.earlier and options.layers is None:  # The head reads the top layer.
            options = replace(options, layers=problem.earlier.saved.inputs["network"]["layers"])
        base_name = None if options.size or options.width else options.base or usual
        return cls(options=options, base_name=base_name, quality=quality, int8=options.precision == "auto")

    def reads(self) -> set[str]:
        unread = {*NEW_BERT, "activation"} if self.base_name else {"pretrained", "quality"}
        return (super().reads() | {"ngrams", "ngram_rows"}) - unread

    def note_unread(self, names: Sequence[str]) -> None:
        if for_probe := [name for name in names if name in FEW_LABELS]:
            notify(message("unused-settings-fine-tuning", settings=listing(for_probe)))
        if others := [name for name in names if name not in for_probe]:
            super().note_unread(others)

    def facts(self, problem: LabelledProblem) -> dict[str, Any]:
        return super().facts(problem) | {"base": self.base_name}

    def set_up(self, problem: LabelledProblem) -> Self:
        method = replace(self, base=self._open_base(problem, self.base_name) if self.base_name else None)
        if self.network is None:
            method = method._with_new_spec(problem)
        return LabelledNetworkMethod.set_up(method, problem)

    def _open_base(self, problem: LabelledProblem, name: str) -> Base:
        return problem.source.open_base(name, with_weights=self.options.pretrained is not False)

    def _sample(self, problem: LabelledProblem) -> Table:
        """Return the texts that the vocabulary and the maximum length are chosen by."""
        return problem.train.table

    def _with_new_spec(self, problem: LabelledProblem) -> Self:
        train, base, options = self._sample(problem), self.base, self.options
        if base is None:
            stats = CorpusStats.of(text for name in problem.text_columns for text in texts_of(train, name))
            tokenizer = learn_vocabulary(stats, options.vocab_size, given_or(options.lowercase, True))
            config = new_bert_config(options, tokenizer.size)
        else:
            config, tokenizer = base_config(base, options), base_tokenizer(base, options.max_length)
        longest = base.trained_length if base else config.max_positions
        preprocessor = self.Spec.preprocessor_class.fit(
            train, problem.columns, tokenizer, longest, config.segments, options.max_length, options.truncate
        )
        config = with_dropout(config, options.dropout)
        base_name = base.name if base and options.pretrained is not False else None
        return self._with_text_spec(problem, TextSpec(preprocessor=preprocessor, config=config, base_name=base_name))

    def _with_text_spec(self, problem: LabelledProblem, text: TextSpec) -> Self:
        return replace(self, network=self.Spec(**vars(text)))

    @property
    def _pretrained(self) -> Base | None:
        return self.base if self.spec.base_name else None

    def _frozen_layers(self, module: BertModule) -> FrozenLayers | None:
        from addnorm.methods.finetune.training import FrozenLayers
        from addnorm.methods.neural.frozen import runs_in_int8

        base, depth = self._pretrained, self.options.freeze
        if not (self.int8 and base and depth and runs_in_int8(base.config, module.hardware.device)):
            return None
        return FrozenLayers(base, depth, self.schedule is not None and module.size.epochs(self.recipe) > 1)

    def module(self, problem: LabelledProblem, hardware: Hardware) -> BertModule:
        module = self._module(problem, hardware)
        return replace(module, frozen_layers=self._frozen_layers(module))

    def _module(self, problem: LabelledProblem, hardware: Hardware) -> BertModule:
        from addnorm.methods.finetune.training import TextModule

        return TextModule(hardware, self.spec, problem, self.training_rows, self.in_cascade)

    def start_network(self, problem: LabelledProblem, module: Any) -> nn.Module:
        network = super().start_network(problem, module)
        module.give_frozen_layers(network.bert)
        return network

    def fit(self, problem: LabelledProblem, run: Run) -> Fitted:
        """Train, and then let the trained layers predict in int8 too if the validation rows lose nothing by it."""
        from addnorm.methods.neural.frozen import runs_in_int8, sample_batch

        fitted, config, rows = super().fit(problem, run), self.spec.config, self.recipe.valid_rows
        if not (run.context.is_main and self.int8 and runs_in_int8(config, run.hardware.device)):
            return fitted
        module, network = self.module(problem, run.hardware), cast(TextPredictor, fitted.predictor).network
        best = next(entry for entry in fitted.history if entry["step"] == fitted.results["best_step"])
        sample = sample_batch(self.spec.preprocessor.tokenizer, config, problem.language)
        if found := module.validate_in_int8(network, sample, rows, best):
            fitted = self.with_validation(fitted, module, found.predictions)
        layers = config.layers if found else module.frozen_layers.depth if module.frozen_layers else 0
        return replace(fitted, results=fitted.results | {"int8_layers": layers})

    def initialise(self, problem: LabelledProblem, head: Head) -> nn.Module:
        from addnorm.methods.neural.warm_start import load_earlier, with_output_bias
        from addnorm.nn.backbones import build_backbone
        from addnorm.store.pretrained import load_encoder

        base, config, earlier = self._pretrained, self.spec.config, problem.earlier
        bert = load_encoder(base, config, keeps_head=earlier is not None) if base else build_backbone(config)
        bert.freeze(self.options.freeze or 0)
        network = with_output_bias(self.spec.add_head(bert, head), head)
        if earlier:
            load_earlier(network, earlier, problem.task)
        return network

    def _batch_size(self, size: DataSize) -> int:
        return 32 if size.examples >= 2000 else 16

    def defaults(self, size: DataSize) -> Defaults:
        batch_size = self._batch_size(size)
        lr = 4e-5 * 768 / self.spec.config.width  # Narrower networks get a higher learning rate.
        lr *= self._pretrained.lr_factor if self._pretrained else 1
        return Defaults(
            epochs=int(np.clip(100 * batch_size / size.examples, self.epochs, 10)),  # A small file needs more epochs.
            batch_size=batch_size,
            lr=float(f"{min(1e-3, lr):.2g}"),
            head_lr=self.options.head_lr,
            head_lr_factor=10.0,
            weight_decay=0.01,
            warmup=0.1,
            patience=3,
        )

    def may_skip_rows(self, quality: str | None) -> bool:
        """Return whether a cascade may keep rows from the network, in training and in prediction."""
        return quality != "best"

    @property
    def compares_texts(self) -> bool:
        return len(text_columns(self.spec.preprocessor.columns)) > 1 and self.training_share > _PAIR_SHARE

    @property
    def presets(self) -> Presets:
        from addnorm.nn.int8 import has_int8_kernel, is_wide_enough

        if self.compares_texts:
            is_cached = self.int8 and has_int8_kernel() and is_wide_enough(self.spec.config)
            return CACHED_PAIR_PRESETS if is_cached else PAIR_PRESETS
        return TEXT_PRESETS if self.training_rows is None else CASCADE_PRESETS

    def _candidate(self, preset: FineTuningPreset, base: BertConfig, size: DataSize) -> Candidate:
        """Apply one fine-tuning preset to this network and these rows."""
        method = replace(self, epochs=preset.epochs)
        defaults = method.defaults(size)
        epochs = size.epochs(full_recipe(size, defaults, self.options))
        options = replace(preset.resolved(base, self.options, defaults.lr, epochs), quality=self.quality)
        assert options.layers
        config = with_dropout(replace(self.spec.config, layers=options.layers), options.dropout)
        method = replace(method, options=options, network=replace(self.spec, config=config))
        method = method.with_recipe(full_recipe(size, defaults, options))
        return Candidate(method, options.layers, preset.epochs, preset.cost(base, self.options))

    def without_time_limit(self, size: DataSize) -> Self:
        if self.base is None:
            return super().without_time_limit(size)
        base, presets = self.base.config, self.presets
        return cast(Self, self._candidate(presets.all[presets.index(self.quality, base)], base, size).method)

    def within_budget(self, size: DataSize, budget: Budget) -> Self:
        if self.base is None:
            return super().within_budget(size, budget)
        base, presets = self.base.config, self.presets
        fast, start = presets.index("fast", base), presets.index(self.quality, base)
        candidates = [self._candidate(preset, base, size) for preset in presets.all[fast:]]
        may_deepen = self.training_rows is None  # A file so large that rows are left out gains little from more layers.
        chosen, left = choose_candidate(candidates, start - fast, self.options, budget, may_deepen=may_deepen)
        return replace(chosen, schedule=schedule_by_epoch(left, chosen.recipe, self.defaults(size)))

    def recipe_facts(self) -> dict[str, Any]:
        return {"layers": self.spec.config.layers, "freeze": self.options.freeze or 0}

    def plan_facts(self, problem: LabelledProblem, run: Run) -> dict[str, Any]:
        facts = super().plan_facts(problem, run)
        if self.base is None:
            return facts
        quality = self.presets.quality_of(self.base.config, self.spec.config.layers, self.options.freeze or 0)
        return facts | {"quality": quality, "base_layers": self.base.config.layers}

    def fingerprint(self) -> Any:
        return self._pretrained and self._pretrained.tokenizer.vocab

    @classmethod
    def from_plan(cls, plan: Mapping[str, Any], settings: Settings) -> Self:
        method = super().from_plan(plan, settings)
        return replace(method, base_name=method.spec.base_name)

    @classmethod
    def load(cls, task: Any, saved: Saved, runtime: Runtime) -> TextPredictor:
        predictor = cast(TextPredictor, super().load(task, saved, runtime))
        return replace(predictor, is_imported=entry(saved.inputs, "imported", bool, False))
