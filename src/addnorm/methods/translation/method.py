"""Training an encoder-decoder Transformer on sentence pairs, sized to the data and the time budget."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.config import Settings, given_or
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.shapes import TRANSLATION_SIZES, Seq2SeqConfig
from addnorm.core.stored import DamagedFile, entry
from addnorm.methods.base import Baseline, Fitted
from addnorm.methods.neural.method import Budget, NetworkMethod
from addnorm.methods.neural.predictor import NetworkPredictor
from addnorm.methods.neural.sizing import TransformerOptions, check_parameters, resized, training_rate
from addnorm.methods.runtime import Runtime
from addnorm.methods.translation.baselines import nearest_targets
from addnorm.methods.translation.predictor import TranslationPredictor
from addnorm.methods.translation.problem import PairProblem, Pairs
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.methods.translation.vocabularies import PairPreprocessor
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import DataFormat, Head, Task
from addnorm.tasks.bleu import translation_scores
from addnorm.tasks.problem.earlier import WarmStart
from addnorm.tasks.problem.source import Source
from addnorm.train.schedule import MOST_SCORED, DataSize, Defaults, Schedule, schedule_evenly

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.translation.training import TranslateModule
    from addnorm.train.hardware import Hardware
    from addnorm.train.run import Run


# A size is chosen only if, per parameter in its layers, the data has this many tokens and the run trains on this many.
_DATA_PER_WEIGHT, _TRAINED_PER_WEIGHT = 0.1, 1.0
_TRAINING_SHARE = 0.7  # The share of the time budget left after the optimiser, validation and the safety margin.
_EPOCHS, _MIN_STEPS = 40, 300
_SHARE_TO_GO_ON = 1 / 3  # Of the learning rate and of the epochs, for a network that is already trained.
_FEW_PAIRS = 5000  # With more pairs and separate vocabularies, training finds a better alignment than `align` gives.


@dataclass(frozen=True, kw_only=True)
class TranslationOptions(TransformerOptions):
    decoder_layers: int | None
    pre_norm: bool | None
    label_smoothing: float | None
    optimizer: str | None


def _new_spec(inputs: PairPreprocessor, options: TranslationOptions) -> Seq2SeqSpec:
    """Return the spec for the named size `options.size`, with the user's overrides applied."""
    layers, width, heads, inner_width = TRANSLATION_SIZES[str(options.size)]
    usual = Seq2SeqConfig(
        source_vocab_size=None if inputs.is_shared else len(inputs.source_tokenizer),
        target_vocab_size=len(inputs.target_tokenizer),
        layers=layers,
        decoder_layers=options.decoder_layers or options.layers or layers,
        width=width,
        heads=heads,
        inner_width=inner_width,
        max_positions=inputs.max_length,
        positions=options.positions or "sinusoidal",
        pre_norm=bool(options.pre_norm),
    )
    spec = Seq2SeqSpec(preprocessor=inputs, config=resized(usual, options))
    check_parameters(spec.parameter_count)
    return spec


def _step_size(pairs: int, tokens: int, width: int) -> tuple[float, int]:
    """Return the usual tokens of a step, and its batch size. Long pairs thus get smaller batches."""
    step_tokens = float(np.clip(tokens / 100, 512, 16 * max(128, width)))
    return step_tokens, int(np.clip(step_tokens * pairs / tokens, 4, pairs))


def _can_train(spec: Seq2SeqSpec, train: Pairs, options: TranslationOptions, on_cpu: bool) -> bool:
    """Return whether these pairs, and the time that the options allow, can train this network well."""
    config, (sources, targets) = spec.config, train.lengths.sum(axis=1).tolist()
    (encoder, decoder), epochs = spec.layer_parameter_counts, given_or(options.epochs, _EPOCHS)
    tokens, weights = sources + targets, encoder + decoder
    if options.steps is not None:
        batch_size = given_or(options.batch_size, _step_size(len(train), tokens, config.width)[1])
        epochs = options.steps * (batch_size * options.accumulate) / len(train)
    if on_cpu and (budget := options.budget(on_cpu)):
        products = sources * encoder + targets * (decoder + config.width * config.target_vocab_size)
        affordable = _TRAINING_SHARE * budget / (6 * products / training_rate(config.width))
        if options.has_length and affordable < epochs:
            return False
        epochs = min(epochs, affordable)
    return tokens >= _DATA_PER_WEIGHT * weights and epochs * tokens >= _TRAINED_PER_WEIGHT * weights


def choose_size(problem: PairProblem, options: TranslationOptions) -> str:
    """Return the name of the largest size that the data and the time budget can train well."""
    smallest, *larger = TRANSLATION_SIZES
    for size in reversed(larger):
        spec = _new_spec(problem.preprocessor, TranslationOptions.of(Settings(size=size)))
        if _can_train(spec, problem.train, options, problem.source.plans_for_cpu):
            return size
    return smallest


@dataclass(frozen=True, kw_only=True)
class TranslationMethod(NetworkMethod[PairProblem, Seq2SeqSpec]):
    kind = Seq2SeqSpec.kind
    Options, Problem, Spec, Predictor = TranslationOptions, PairProblem, Seq2SeqSpec, TranslationPredictor
    training_fields = ("starts_aligned", "label_smoothing")
    warm_start = WarmStart.NETWORK
    unused_note = "translation"

    options: TranslationOptions
    starts_aligned: bool = False  # Whether cross-attention is initialised to attend to the same source position.
    label_smoothing: float = 0.0
    share: float = 1.0  # Of the usual learning rate and epochs. Only planning uses it.

    @classmethod
    def suits(cls, source: Source, task: type[Task]) -> bool:
        return task.data_format == DataFormat.PAIRS

    @classmethod
    def propose(cls, problem: PairProblem, options: TranslationOptions) -> Self:
        inputs, smoothing = problem.preprocessor, given_or(options.label_smoothing, 0.1)
        if problem.earlier:
            spec = Seq2SeqSpec(
                preprocessor=inputs, config=entry(problem.earlier.saved.inputs, "network", Seq2SeqConfig)
            )
            return cls(options=options, network=spec, label_smoothing=smoothing, share=_SHARE_TO_GO_ON)
        options = replace(options, size=options.size or choose_size(problem, options))
        is_aligned = inputs.is_shared or len(problem.train) < _FEW_PAIRS
        return cls(
            options=options, network=_new_spec(inputs, options), starts_aligned=is_aligned, label_smoothing=smoothing
        )

    def reads(self) -> set[str]:
        return super().reads() - {"max_length"}  # The problem reads it, unless an earlier model brings its own.

    def baselines(self, problem: PairProblem) -> list[Baseline]:
        known, (source, target) = problem.train.table, problem.sides
        new = problem.valid.table.strings(source)[: self.options.valid_rows or MOST_SCORED]
        nearest, searched = nearest_targets(known.strings(source), known.strings(target), new)
        id = "baseline-nearest-in-sample" if searched < len(known) else "baseline-nearest"
        return [
            Baseline("copy", message("baseline-copy"), new.to_numpy()),
            Baseline("nearest", message(id, count=searched), np.array(nearest, dtype=object)),
        ]

    def module(self, problem: PairProblem, hardware: Hardware) -> TranslateModule:
        from addnorm.methods.translation.training import TranslateModule

        return TranslateModule(hardware, self.spec, problem, self.label_smoothing)

    def initialise(self, problem: PairProblem, head: Head) -> nn.Module:
        import torch

        from addnorm.methods.neural.warm_start import load_earlier
        from addnorm.nn.alignment import align

        network = self.spec.build(head)
        if self.starts_aligned:
            align(network)
        network.output_bias.detach().copy_(torch.from_numpy(head.bias))
        if problem.earlier:
            load_earlier(network, problem.earlier, problem.task)
        return network

    def defaults(self, size: DataSize) -> Defaults:
        pairs, width, optimizer = size.examples, self.spec.config.width, self.options.optimizer or "muon"
        step_tokens, batch_size = _step_size(pairs, round(pairs * size.mean_work), width)
        lr = (8e-3 if optimizer == "muon" else 3e-3) * (step_tokens / 2048) ** 0.5 * min(1, 128 / width)
        return Defaults(
            epochs=self.share * max(_EPOCHS, _MIN_STEPS * batch_size / pairs),
            batch_size=batch_size,
            optimizer=optimizer,
            lr=float(f"{lr * self.share:.2g}"),
            weight_decay=0.1 if optimizer == "muon" else 0.01,
            warmup=0.05,
        )

    def with_schedule(self, schedule: Schedule, size: DataSize) -> Self:
        """Also set the dropout: a run of more epochs overfits more, so gets more of it."""
        epochs = round(size.epochs(schedule.recipe), 2)
        dropout = given_or(self.options.dropout, 0.0 if epochs < 4 else 0.1 if epochs < 15 else 0.2)
        spec = replace(self.spec, config=replace(self.spec.config, dropout=dropout))
        return replace(self, network=spec, schedule=schedule)

    def within_budget(self, size: DataSize, budget: Budget) -> Self:
        chosen = self.without_time_limit(size)
        schedule = schedule_evenly(budget(chosen), chosen.recipe)
        if (scored := schedule.recipe.valid_rows) < (held_out := chosen.recipe.valid_rows):
            notify(message("fewer-pairs-scored", count=scored, total=held_out))
        return self.with_schedule(schedule, size)

    def recipe_facts(self) -> dict[str, Any]:
        return {"size": self.options.size, "dropout": self.spec.config.dropout, "label_smoothing": self.label_smoothing}

    def fit(self, problem: PairProblem, run: Run) -> Fitted:
        return self.trained(problem.task, self.train(problem, run))

    def score(self, problem: PairProblem, fitted: Fitted) -> Fitted:
        rows, task, theirs = self.recipe.valid_rows, problem.task, {}
        references, ours = problem.valid_texts(rows)[1], fitted.results["metrics"][task.headline]
        for name, description, outputs, _ in fitted.baselines:
            scored = translation_scores(outputs[:rows].tolist(), references, task.bleu_tokenizer)
            theirs[name] = {"description": description, "metrics": scored["metrics"]}
        scores = {
            "signatures": scored["signatures"],
            "baselines": theirs,
            "headline": task.headline,
            "not_beaten": [name for name, one in theirs.items() if one["metrics"][task.headline] >= ours < 100],
        }
        scored_pairs = problem.valid.table.head(rows)
        return replace(fitted, results=fitted.results | scores, rows=scored_pairs, trained_on=problem.train.whole)

    @classmethod
    def load(cls, task: Any, saved: Saved, runtime: Runtime) -> NetworkPredictor:
        predictor = super().load(task, saved, runtime)
        if not all(np.isfinite(weight).all() for weight in predictor.forward.weights().values()):
            raise DamagedFile(message("stored-weights-not-finite"))  # A search would hide them.
        return predictor
