"""Training span heads on one frozen encoder's cached states: one for each fold and one on all the rows, averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import nn

from addnorm.core.arrays import Array, Floats
from addnorm.core.notices import collect
from addnorm.core.progress import Tick, progress_bar
from addnorm.data.text.word_list import WordList
from addnorm.methods.entities.calibration import Calibration, HeldOut
from addnorm.methods.entities.examples import Example, as_rows, marked_by_list, new_lists, new_sentences, size_of
from addnorm.methods.entities.predictor import HEAD_LR, EntitySpec
from addnorm.methods.entities.problem import FewEntitiesProblem
from addnorm.methods.entities.training import EntityModule
from addnorm.methods.finetune.training import FrozenLayers
from addnorm.methods.neural.frozen import frozen_encoder, runs_in_int8
from addnorm.methods.neural.sizing import frozen_seconds
from addnorm.methods.neural.warm_start import with_output_bias
from addnorm.nn.backbones.base import Backbone
from addnorm.nn.dropout import Dropout
from addnorm.store.bases import Base
from addnorm.tasks.problem.labelled import LabelledRows
from addnorm.tasks.tag import Tag
from addnorm.train.hardware import Hardware
from addnorm.train.loop import Trainer
from addnorm.train.protocol import Callback
from addnorm.train.recipe import Recipe

_SWAPPED_TOKENS, _LISTED_TOKENS = 16_000, 32_000  # Of new sentences, without a word list and with one.
_STEP_TOKENS, _STEP_SECONDS = 400, 0.022
_STEPS_PER_ROOT, _FEWEST_STEPS, _MOST_STEPS = 2.5, 150, 1500  # The steps grow with the square root of the tokens.
_FEW_TOKENS, _MOST_DROPOUT, _LEAST_DROPOUT = 30_000, 0.6, 0.2  # Dropout falls as the marked tokens grow past these.
_MARKED_SHARE = 1 / 3  # Marked rows are repeated until they are about this share of the examples.
_UNSCORED_THRESHOLD = 0.4


class Learnt(NamedTuple):
    network: nn.Module
    calibration: Calibration
    task: Tag  # With its threshold.
    uses_unlabelled: bool
    out_of_fold: HeldOut | None = None


class _Folds(NamedTuple):
    """The heads of the folds, and what their candidates for their own folds show."""

    heads: list[nn.Module]
    held_out: HeldOut
    calibration: Calibration
    task: Tag

    @property
    def error(self) -> float:
        predictions = self.calibration.predictions(self.task, self.held_out)
        return self.task.error(self.task.score(predictions, self.held_out.truth))


@dataclass
class _Progress(Callback):
    """Counts the steps of all the heads."""

    tick: Tick
    done: int = 0

    def stepped(self, step: int, loss: float, work: int) -> None:
        self.done += 1
        self.tick(self.done)


def _averaged(network: nn.Module, others: Sequence[nn.Module]) -> nn.Module:
    network.set_submodule("others", nn.ModuleList(one.get_submodule("spans") for one in others))
    return network


@dataclass(frozen=True)
class HeadTrainer:
    problem: FewEntitiesProblem
    spec: EntitySpec
    base: Base
    hardware: Hardware
    int8: bool

    @cached_property
    def _bert(self) -> Backbone:
        layers = self.spec.config.layers
        frozen = frozen_encoder(self.problem, self.base, layers, self.hardware.device, int8=self.int8)
        bert = frozen.encoder.bert.lowest(layers)
        bert.config = self.spec.config
        return bert

    @cached_property
    def folds(self) -> list[int]:
        return [] if (folds := self.problem.scoring_folds) is None else np.unique(folds).tolist()

    @cached_property
    def _others(self) -> list[Example]:
        """The examples beside the marked rows: new sentences and lists, and with no folds texts that terms mark."""
        problem, words = self.problem, self.problem.learning_words
        listed = [marked_by_list(text, words) for text in problem.unlabelled] if words and not self.folds else []
        size = problem.effort * (_LISTED_TOKENS if words and not listed else _SWAPPED_TOKENS)
        made = new_sentences([*problem.examples, *listed], words, int(size), problem.settings.seed)
        return [*listed, *made, *new_lists([*problem.examples, *made], problem.settings.seed)]

    @property
    def _self_trains(self) -> bool:
        return bool(self.folds) and len(self.problem.unlabelled) >= len(self.problem.train.rows)

    @cached_property
    def _tokens(self) -> list[int]:
        """About the tokens that the heads learn from, in the first round and in any round of self-training."""
        first = sum(size_of(one.text) for one in [*self.problem.examples, *self._others])
        return [first, first + sum(map(size_of, self.problem.unlabelled))] if self._self_trains else [first]

    def _steps(self, stage: int) -> int:
        usual = np.clip(_STEPS_PER_ROOT * self._tokens[stage] ** 0.5, _FEWEST_STEPS, _MOST_STEPS)
        return max(1, round(usual * min(1.0, self.problem.effort) ** 0.5))

    @property
    def _all_steps(self) -> int:
        return (len(self.folds) + 1) * sum(map(self._steps, range(len(self._tokens))))

    def seconds(self) -> float:
        """Estimate a CPU's time for `learn`."""
        int8 = self.int8 and runs_in_int8(self.spec.config, self.hardware.device)
        return self._tokens[-1] * frozen_seconds(self.spec.config, int8=int8) + _STEP_SECONDS * self._all_steps

    def _module(self, rows: LabelledRows, held_out: LabelledRows, words: WordList) -> EntityModule:
        on_cpu = self.hardware.device.type == "cpu"  # A GPU computes the states again.
        layers = FrozenLayers(self.base, self.spec.config.layers, True, self.int8) if on_cpu else None
        return EntityModule(
            self.hardware,
            spec=self.spec,
            problem=self.problem,
            rows=rows,
            held_out=held_out,
            words=words,
            frozen_layers=layers,
        )

    def _train(self, progress: _Progress, fold: int | None = None, guessed: Sequence[Example] = ()) -> nn.Module:
        """Return a network whose head has learnt from all but `fold`, and from any texts that another has marked."""
        problem, seed = self.problem, self.problem.settings.seed
        marked, others = ([one for one in part if one.fold != fold] for part in (problem.examples, self._others))
        rows = as_rows([*marked, *others, *guessed], problem.task.text)
        copies = round(_MARKED_SHARE * len(rows.rows) / max(1, len(marked)))
        rows = replace(rows, rows=np.append(rows.rows, np.tile(np.arange(len(marked)), max(0, copies - 1))))
        module, steps = self._module(rows, replace(rows, rows=rows.rows[:1]), WordList()), self._steps(bool(guessed))
        recipe = Recipe(
            steps=steps,
            batch_size=max(2, round(_STEP_TOKENS / module.size.mean_work)),
            lr=HEAD_LR,
            head_lr=HEAD_LR,
            weight_decay=1.0,
            warmup=0.1,
            clip=1.0,
            accumulate=1,
            patience=0,
            validate_every=steps,
            valid_rows=1,
            seed=seed,
        )
        self.hardware.seed(seed)
        head = problem.task.head._replace(bias=module.initial_bias())
        network = with_output_bias(self.spec.add_head(self._bert, head), head).to(self.hardware.device)
        network.get_submodule("bert").requires_grad_(False)
        fewness = _FEW_TOKENS / max(_FEW_TOKENS, sum(size_of(one.text) for one in marked))
        network.set_submodule("spans.input_dropout", Dropout(max(_LEAST_DROPOUT, _MOST_DROPOUT * fewness**0.5)))
        with collect(muted=True):
            return Trainer(network, module, recipe, callbacks=[progress]).run().network

    def held_out(self, network: nn.Module, part: LabelledRows, words: WordList) -> HeldOut:
        return self._module(part, part, words).held_out_candidates(network, len(part.rows), lambda _: None)

    def _cross_validated(self, heads: list[nn.Module]) -> _Folds:
        problem, found = self.problem, dict[int, Floats]()
        for fold, head in zip(self.folds, heads, strict=True):
            rows = np.flatnonzero(problem.scoring_folds == fold)
            own = self.held_out(head, replace(problem.train, rows=rows), problem.learning_words)
            found |= zip(rows.tolist(), own.candidates, strict=True)
        texts, rows = problem.train.whole.texts(problem.task.text), problem.calibration_rows
        held_out = HeldOut([texts[row] for row in rows], [found[int(row)] for row in rows], problem.train.truth[rows])
        return _Folds(heads, held_out, *Calibration(problem.learning_words).fitted(problem.task, held_out))

    def out_of_fold(self) -> tuple[Tag, Array]:
        """Return the task that decides among candidates, and each row's, from a head that did not train on the row."""
        with progress_bar("training", len(self.folds) * self._steps(0), "steps") as tick:
            progress = _Progress(tick)
            folds = self._cross_validated([self._train(progress, fold) for fold in self.folds])
        return folds.task, folds.calibration.predictions(folds.task.doubting(), folds.held_out)

    def _self_trained(self, progress: _Progress, first: _Folds, network: nn.Module) -> Learnt | None:
        """Let each head mark the unlabelled texts for a new head. Return the result, unless the folds score lower."""
        texts, task = self.problem.unlabelled, first.task
        unlabelled = as_rows([Example(text, []) for text in texts], task.text)

        def student(teacher: nn.Module, fold: int | None) -> nn.Module:
            with collect(muted=True):
                each = zip(texts, self.held_out(teacher, unlabelled, first.calibration.words).candidates, strict=True)
            guessed = [Example(text, first.calibration.spans(task, text, found)) for text, found in each]
            return self._train(progress, fold, guessed)

        later = self._cross_validated(list(map(student, first.heads, self.folds)))
        if later.error >= first.error:
            return None
        return Learnt(
            _averaged(student(network, None), later.heads), later.calibration, later.task, True, later.held_out
        )

    def learn(self) -> Learnt:
        problem = self.problem
        with progress_bar("training", self._all_steps, "steps") as tick:
            network = self._train(progress := _Progress(tick))
            if not self.folds:
                task, words = replace(problem.task, threshold=_UNSCORED_THRESHOLD), problem.learning_words
                return Learnt(network, Calibration(words), task, uses_unlabelled=bool(words))
            first = self._cross_validated([self._train(progress, fold) for fold in self.folds])
            later = self._self_trained(progress, first, network) if self._self_trains else None
        return later or Learnt(_averaged(network, first.heads), first.calibration, first.task, False, first.held_out)
