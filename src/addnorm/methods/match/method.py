"""Training a sentence encoder on pairs, and then keeping whichever of it and its base does better on held-out rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import polars as pl

from addnorm.core.arrays import Array
from addnorm.core.config import given_or
from addnorm.core.errors import ConfigError
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Table
from addnorm.methods.base import Baseline, Fitted
from addnorm.methods.match.fitting import best_of, fit_threshold, fit_weight
from addnorm.methods.match.predictor import MatchPredictor, MatchSpec
from addnorm.methods.match.problem import MatchProblem
from addnorm.methods.neural.embedding import MULTILINGUAL_ENCODER
from addnorm.methods.neural.method import NetworkMethod
from addnorm.methods.neural.retrieval import Ranking, ngram_baseline, scores_beside, threshold_facts
from addnorm.methods.neural.search import Blend
from addnorm.methods.neural.text import with_dropout
from addnorm.methods.neural.tokens import base_tokenizer
from addnorm.methods.runtime import Runtime
from addnorm.store.bases import Base
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import DataFormat, Head, Task
from addnorm.tasks.problem.source import Source
from addnorm.train.hardware import choose_device
from addnorm.train.schedule import DataSize, Defaults, TrainingOptions

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.match.training import MatchModule
    from addnorm.train.hardware import Hardware
    from addnorm.train.run import Run

_ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_TRAINED_LAYERS = {"fast": 2, "balanced": 4}  # From the top. `best` trains all the layers.
_LONGEST = 512
_STEP_TOKENS = 6000  # A batch is one pass, as its texts are each other's negatives. Long texts get a smaller one.


@dataclass(frozen=True, kw_only=True)
class MatchOptions(TrainingOptions):
    base: str | None
    quality: str | None
    layers: int | None
    freeze: int | None
    max_length: int | None
    truncate: str | None
    ngrams: bool | None


def _untrained(problem: MatchProblem, base: Base, spec: MatchSpec) -> MatchPredictor:
    """Return the model before training: the base, with all its layers."""
    from addnorm.methods.neural.runtime import TorchForward
    from addnorm.store.pretrained import load_encoder

    spec = replace(spec, config=replace(spec.config, layers=base.config.layers))
    network = spec.add_head(load_encoder(base, spec.config), Head()).to(choose_device(problem.settings.device))
    return MatchPredictor(task=problem.task, spec=spec, forward=TorchForward(network.eval(), spec))


def _held_out_vectors(problem: MatchProblem, base: Base, spec: MatchSpec) -> Array:
    return _untrained(problem, base, spec).embed(problem.held_out.texts, None)


@dataclass(frozen=True, kw_only=True)
class MatchMethod(NetworkMethod[MatchProblem, MatchSpec]):
    kind = MatchSpec.kind
    Options, Problem, Spec, Predictor = MatchOptions, MatchProblem, MatchSpec, MatchPredictor

    options: MatchOptions
    base: Base | None = None  # Opened by `set_up`.

    @classmethod
    def suits(cls, source: Source, task: type[Task]) -> bool:
        return task.data_format == DataFormat.MATCHES

    @classmethod
    def propose(cls, problem: MatchProblem, options: MatchOptions) -> Self:
        base = options.base or (_ENGLISH_ENCODER if problem.language == "English" else MULTILINGUAL_ENCODER)
        return cls(options=replace(options, base=base, valid_rows=problem.most_scored))

    def facts(self, problem: MatchProblem) -> dict[str, Any]:
        network = self.spec.describe() if self.network else Message("BERT")
        return {"network": network, "base": self.options.base, "candidates": len(problem.held_out.candidates)}

    def set_up(self, problem: MatchProblem) -> Self:
        options, base = self.options, problem.source.open_base(str(self.options.base), with_weights=True)
        if self.network:
            return replace(self, base=base)
        config = base.config_for(layers=options.layers, max_length=options.max_length, freeze=options.freeze)
        config = replace(with_dropout(config, options.dropout or 0.0).for_vectors(), sentence_encoder=True)
        quality = options.quality or ("balanced" if problem.source.plans_for_cpu else "best")
        freeze = given_or(options.freeze, max(0, config.layers - _TRAINED_LAYERS.get(quality, config.layers)))
        if freeze == config.layers:
            raise ConfigError(message("match-all-frozen", freeze=freeze))
        texts = pl.DataFrame(dict.fromkeys(problem.columns, problem.held_out.texts))
        inputs = MatchSpec.preprocessor_class.fit(
            Table("", texts, np.arange(len(texts))),
            problem.columns,
            base_tokenizer(base, options.max_length),
            base.trained_length,
            config.segments,
            options.max_length or min(base.trained_length, _LONGEST),
            options.truncate or "head",
        )
        spec = MatchSpec(preprocessor=inputs, config=replace(config, unit_length=True), base_name=base.name)
        return replace(self, options=replace(options, freeze=freeze), network=spec, base=base)

    def module(self, problem: MatchProblem, hardware: Hardware) -> MatchModule:
        from addnorm.methods.match.training import MatchModule

        assert self.base
        is_int8, blend = self.options.precision == "auto", self._blend_to_fit(problem)
        return MatchModule(hardware, self.spec, problem, self.base, self.options.freeze or 0, is_int8, blend)

    def initialise(self, problem: MatchProblem, head: Head) -> nn.Module:
        from addnorm.store.pretrained import load_encoder

        assert self.base
        bert = load_encoder(self.base, self.spec.config)
        bert.freeze(self.options.freeze or 0)
        return self.spec.add_head(bert, head)

    def start_network(self, problem: MatchProblem, module: Any) -> nn.Module:
        network = super().start_network(problem, module)
        module.give_frozen_layers(network.bert)
        return network

    def defaults(self, size: DataSize) -> Defaults:
        batch_size = int(np.clip(min(size.examples / 8, _STEP_TOKENS / size.mean_work), 8, 64))
        trained = self.spec.config.layers - (self.options.freeze or 0)
        # A few narrow layers take a high rate, which would make a whole base forget what it knows.
        lr = 6e-4 * (384 / self.spec.config.width) * min(1.4, 4 / trained) * (batch_size / 64) ** 0.5
        return Defaults(
            epochs=int(np.clip(100 * batch_size / size.examples, 2, 10)),  # A small file needs more epochs.
            batch_size=batch_size,
            lr=float(f"{min(1e-3, lr):.2g}"),
            weight_decay=0.01,
            warmup=0.1,
            patience=3,
        )

    def recipe_facts(self) -> dict[str, Any]:
        return {"layers": self.spec.config.layers, "freeze": self.options.freeze}

    def fingerprint(self) -> Any:
        return self.base and self.base.tokenizer.vocab

    def _untrained_vectors(self, problem: MatchProblem) -> Array:
        return problem.once(_held_out_vectors, problem, self.base, self.spec)

    def _blend_to_fit(self, problem: MatchProblem) -> Blend:
        return Blend(0.0) if self.options.ngrams is False else Blend(tfidf=problem.tfidf)

    def _start_and_ngrams(self, problem: MatchProblem) -> list[Ranking]:
        """Search as `similar` does with the base, and with n-grams alone."""
        blend = (Blend.load(problem.earlier.saved) if problem.earlier else Blend()).with_settings(problem.settings)
        return problem.held_out.rankings(self._untrained_vectors(problem), blend, [1.0])

    def baselines(self, problem: MatchProblem) -> list[Baseline]:
        start, ngrams = self._start_and_ngrams(problem)
        return [ngram_baseline(ngrams), Baseline("untrained", message("baseline-untrained"), start.ranks)]

    def fit(self, problem: MatchProblem, run: Run) -> Fitted:
        fitted = self.trained(problem.task, state := self.train(problem, run))
        if not run.context.is_main:
            return fitted
        held_out, predictor = problem.held_out, cast(MatchPredictor, fitted.predictor)
        vectors, base_vectors = state.best_predictions.numpy(), self._untrained_vectors(problem)
        blend = self._blend_to_fit(problem)
        trained, untrained = (fit_weight(held_out, one, blend) for one in (vectors, base_vectors))
        best, results = best_of(self._start_and_ngrams(problem)[0], [untrained, trained]), dict(fitted.results)
        if best is not trained:
            notify(message("match-base-kept"))
            predictor, vectors = _untrained(problem, cast(Base, self.base), self.spec), base_vectors
            results |= {"best_step": 0, "network": predictor.spec.describe()}
        with collect(muted=True):
            scores = held_out.threshold_scores(best, partial(predictor.embed, pooling=None))
        blend = replace(best.blend, threshold=fit_threshold(*scores))
        _, encoder, ngrams = (problem.task.score(one.ranks) for one in held_out.rankings(vectors, blend, [0.0, 1.0]))
        results["parts"] = {
            "encoder": {"weight": round(1 - (blend.weight or 0), 2), "metrics": encoder},
            "ngrams": {"weight": blend.weight, "metrics": ngrams},
        }
        results |= {"metrics": problem.task.score(best.ranks), **threshold_facts(blend.threshold, *scores)}
        predictor = replace(predictor, blend=blend)
        return replace(fitted, predictor=predictor, results=results, predictions=held_out.mistakes(best))

    def score(self, problem: MatchProblem, fitted: Fitted) -> Fitted:
        scores = scores_beside(fitted.results["metrics"], fitted.baselines)
        rows, whole = problem.held_out.table, problem.train.whole
        return replace(fitted, results=fitted.results | scores, rows=rows, trained_on=whole)

    @classmethod
    def load(cls, task: Any, saved: Saved, runtime: Runtime) -> MatchPredictor:
        spec = MatchSpec.from_json(saved.inputs, saved.tokenizers)
        forward = runtime(spec, task.head, saved.weights)
        return MatchPredictor(task=task, spec=spec, forward=forward, blend=Blend.load(saved))
