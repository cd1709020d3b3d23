"""Pre-training BERT on a corpus, from scratch or from a base model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.config import DEFAULT_CPU_SECONDS, given_or
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.methods.base import Fitted
from addnorm.methods.neural.method import Budget, NetworkMethod
from addnorm.methods.neural.sizing import TransformerOptions, layer_parameters, training_rate
from addnorm.methods.neural.text import with_dropout
from addnorm.methods.pretraining.predictor import PretrainedPredictor
from addnorm.methods.pretraining.problem import CorpusProblem, corpus_size, starting_config
from addnorm.methods.pretraining.spec import PretrainingSpec
from addnorm.store.bases import Base
from addnorm.tasks.base.task import DataFormat, Head, Task
from addnorm.tasks.metrics import Metrics
from addnorm.tasks.problem.source import Source
from addnorm.train.schedule import DataSize, Defaults, schedule_evenly

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.pretraining.training import PretrainModule
    from addnorm.train.hardware import Hardware
    from addnorm.train.run import Run


_WIDEST_FOR_MUON = 512  # Muon's cost per step grows with the cube of the width.


@dataclass(frozen=True, kw_only=True)
class PretrainingOptions(TransformerOptions):
    optimizer: str | None
    short_share: float | None
    bag_of_words: float | None


@dataclass(frozen=True, kw_only=True)
class PretrainingMethod(NetworkMethod[CorpusProblem, PretrainingSpec]):
    kind = PretrainingSpec.kind
    Options, Problem, Spec, Predictor = PretrainingOptions, CorpusProblem, PretrainingSpec, PretrainedPredictor
    training_fields = ("base_name", "short_share", "bag_of_words")
    unused_note = "pretraining"

    options: PretrainingOptions
    base_name: str | None = None
    base: Base | None = None  # Opened by `set_up`.
    short_share: float = 0.0  # The share of the run, from its start, that trains on short sequences.
    bag_of_words: float | None = None  # The weight of that loss. A plan from before format 7 has none.

    @classmethod
    def suits(cls, source: Source, task: type[Task]) -> bool:
        return task.data_format == DataFormat.CORPUS

    @classmethod
    def propose(cls, problem: CorpusProblem, options: PretrainingOptions) -> Self:
        base, cache = problem.base, problem.train.cache
        config, name = starting_config(base, options), base.name if base else None
        config = replace(config, vocab_size=max(config.vocab_size, cache.tokenizer.size))
        length = max(cache.segmentation.max_length, base.trained_length if base else 0)
        return cls(
            options=options,
            network=PretrainingSpec.of(config, cache.tokenizer, length, base_name=name),
            base_name=name,
            short_share=given_or(options.short_share, 0.0 if base else 0.5),
            bag_of_words=given_or(options.bag_of_words, 0.0 if base else 1.0) * ("mlm" in problem.task.heads),
        )

    def reads(self) -> set[str]:
        return super().reads() - ({"activation"} if self.base_name else set())

    def preview(self, problem: CorpusProblem) -> dict[str, Any]:
        max_length = problem.train.cache.segmentation.max_length
        return self.facts(problem) | self._rough_schedule(
            corpus_size(problem.train, problem.valid), max_length, "mlm" in problem.task.heads
        )

    def _rough_schedule(self, size: DataSize, max_length: int, mlm: bool) -> dict[str, float]:
        """Estimate the epochs and the time from a count of the multiplications, for `inspect`, which has no torch."""
        config, width, chosen = self.spec.config, self.spec.config.width, 0.15 * mlm
        layer = layer_parameters(config) + 2 * width * max_length
        per_token = (config.layers - 1 + chosen) * layer + 2 * width**2 + chosen * width * config.vocab_size
        epoch = 6 * per_token * size.examples * size.mean_work / training_rate(width)
        defaults = self.defaults(size)
        epochs = given_or(self.options.epochs, defaults.epochs)
        if self.options.steps is not None:
            rows = given_or(self.options.batch_size, defaults.batch_size) * self.options.accumulate
            epochs = self.options.steps * min(1, rows / size.examples)
        elif self.options.epochs is None:
            epochs = min(epochs, 0.85 * (self.options.time or DEFAULT_CPU_SECONDS) / epoch)  # 15% is for validation.
        return {"epoch_seconds": epoch, "epochs": float(f"{epochs:.2g}"), "estimated_seconds": epochs * epoch / 0.85}

    def set_up(self, problem: CorpusProblem) -> Self:
        return replace(
            self, base=problem.source.open_base(self.base_name, with_weights=True) if self.base_name else None
        )

    def module(self, problem: CorpusProblem, hardware: Hardware) -> PretrainModule:
        from addnorm.methods.pretraining.training import PretrainModule

        data = problem.task, problem.train, problem.valid
        return PretrainModule(hardware, self.spec, *data, self.short_share, self.bag_of_words or 0.0)

    def initialise(self, problem: CorpusProblem, head: Head) -> nn.Module:
        """Build the network from the base model, or from scratch if there is none."""
        from addnorm.nn.backbones import build_backbone
        from addnorm.nn.pretraining_init import grow_vocabulary, init_pretraining
        from addnorm.store.pretrained import HEADS, load_pretrainer, warn_if_untrained

        # Dropout is off by default, since fresh masks already keep a model from memorising its text.
        config, base = with_dropout(self.spec.config, self.options.dropout or 0.0), self.base
        if base is None:
            init_pretraining(network := self.spec.add_heads(build_backbone(config), head))
            return network
        old = load_pretrainer(base, replace(config, vocab_size=base.config.vocab_size))
        if config.vocab_size > base.config.vocab_size:
            tokenizer = self.spec.preprocessor.tokenizer
            grow_vocabulary(old, config.vocab_size, like=given_or(tokenizer.unk_id, tokenizer.sep_id))
        network = self.spec.add_heads(old.bert, head)
        for name in HEADS:
            is_wanted, theirs = name in head.objectives, getattr(old, name)
            if is_wanted and theirs is not None:
                warn_if_untrained(old, name, base.name)
                setattr(network, name, theirs)
            elif is_wanted:
                notify(message("head-new", name=base.name, head=lookup("head-name", name)))
            elif theirs is not None:
                notify(message("head-dropped", name=base.name, head=lookup("head-name", name)))
        network.bert.freeze(self.options.freeze or 0)
        return network

    def defaults(self, size: DataSize) -> Defaults:
        width, is_new = self.spec.config.width, self.base_name is None
        optimizer = self.options.optimizer or ("muon" if is_new and width <= _WIDEST_FOR_MUON else "adamw")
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

    def within_budget(self, size: DataSize, budget: Budget) -> Self:
        chosen = self.without_time_limit(size)
        return replace(chosen, schedule=schedule_evenly(budget(chosen), chosen.recipe, scored_first=True))

    def recipe_facts(self) -> dict[str, Any]:
        shares = {"short_share": self.short_share, "bag_of_words": self.bag_of_words or 0.0}
        return {"layers": self.spec.config.layers, "freeze": self.options.freeze or 0, **shares}

    def repeat_settings(self, problem: CorpusProblem) -> dict[str, Any]:
        return super().repeat_settings(problem) | ({"bag_of_words": 0} if self.bag_of_words is None else {})

    def fit(self, problem: CorpusProblem, run: Run) -> Fitted:
        from addnorm.methods.neural.runtime import build_stored

        network = self.start_network(problem, module := self.module(problem, run.hardware))
        initial = module.validate_initial(network, self.recipe.valid_rows, self.base) if run.context.is_main else None
        fitted = self.trained(problem.task, state := run.train(network, module, self.recipe))
        if initial is None:
            return fitted
        # The saved network has the dropout that fine-tuning expects.
        forward = build_stored(self.spec, problem.task.head, state.network.state_dict(), run.hardware.device)
        scores = {"valid_loss": initial.loss, "valid_error": initial.error, "metrics": initial.metrics}
        theirs = module.against_baselines(self.recipe.valid_rows, message("baseline-unigram"))
        is_worse = self.base is not None and state.progress.best["valid_loss"] >= initial.loss
        return replace(
            fitted,
            predictor=PretrainedPredictor(task=problem.task, spec=self.spec, forward=forward),
            history=[{"step": 0, "epoch": 0.0, "seconds": 0.0, "train_loss": None, **scores}, *fitted.history],
            results=fitted.results | theirs | {"before": initial.metrics, "not_beaten": ["start"] * is_worse},
        )

    def score(self, problem: CorpusProblem, fitted: Fitted) -> Fitted:
        results = fitted.results
        failed = _not_beaten(results["metrics"], results["baselines"]["unigram"]["metrics"], results["pairs"])
        return replace(fitted, results=results | {"not_beaten": failed + results["not_beaten"]})

    def fingerprint(self) -> Any:
        return self.base and self.base.tokenizer.vocab


def _not_beaten(metrics: Metrics, unigram: Metrics, pairs: int) -> list[str]:
    """Return the names of the baselines that the model fails to beat."""
    failed = []
    # Copying the 10% of chosen tokens that stay unchanged can beat the unigram loss, so check accuracy at [MASK] too.
    if "mlm_loss" in unigram and (
        metrics["mlm_loss"] >= unigram["mlm_loss"] or metrics.get("mask_accuracy", 0) <= unigram["mlm_accuracy"] + 0.01
    ):
        failed.append("unigram")
    if metrics.get("nsp_accuracy", 2) <= 0.5 + max(1, pairs) ** -0.5:  # Two standard errors.
        failed.append("coin")
    return failed
