"""The ladder's second rung: frozen encoders read a sample of the rows, which doubles for as long as that pays.

A linear head has few weights, so a few thousand well-chosen rows teach it nearly all that it can learn.
"""

# N rows, F features, O outputs, D width

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from addnorm.core.arrays import Array, Floats, split_by_tokens
from addnorm.core.progress import progress_bar
from addnorm.data.io.table import Rows
from addnorm.methods.blending import Targets
from addnorm.methods.ladder.fitting import ONLY_SCORED, Sample, Trial, calibrate, reading_order
from addnorm.methods.ladder.head import FIRST_ROWS, Candidate, SolvedHead
from addnorm.methods.ladder.runtime import plain_pooler
from addnorm.methods.neural.spec import encoded_table
from addnorm.methods.probe.runtime import depth_vectors, open_frozen, token_seconds
from addnorm.tasks.problem.labelled import LabelledProblem, LabelledRows
from addnorm.train.run import Run

_FOLDS = 5
_DEPTH_SHARES = (1 / 2, 3 / 4, 1)
# Shares of the held-out loss: what fewer layers may add to it, and what a second encoder must take off it.
_DEPTH_TOLERANCE, _SECOND_GAIN = 0.005, 0.04
# More rows are read if they are expected to take this much off a row's loss for each second that they take.
# The owner of a file of more rows than `_USUAL_ROWS` is taken to wait longer, in proportion.
_GAIN_PER_SECOND, _USUAL_ROWS = 0.0007, 10_000
# The head has stalled if it takes less than this share off the n-gram model's loss, or alone has this many times that
# loss. Neither matters once the two have left less than `_SOLVED` of a constant prediction's loss.
_LEAST_GAIN, _FAR_BEHIND, _SOLVED = 0.03, 1.5, 0.03
_FEWEST_ROWS, _VALID_SHARE, _CHUNK_TOKENS = 100, 0.35, 2000  # Under a time limit.
# Fitting takes these seconds for each row, feature and output. The ridge fits cost as much as this many outputs.
_CELL_SECONDS, _RIDGE_OUTPUTS = 1e-8, 30


@dataclass
class _Reader:
    """One frozen encoder, with its vectors for the rows read so far at each depth that may still be chosen."""

    problem: LabelledProblem
    candidate: Candidate
    device: torch.device
    depths: list[int]
    kept_depth: int  # The depth at which fine-tuning would want the hidden states, or 0.
    vectors: dict[int, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        spec, base = self.candidate
        self.frozen = open_frozen(self.problem, spec.with_layers(max(self.depths)), base, self.device)

    def encoded(self, part: LabelledRows) -> Any:
        return encoded_table(self.problem, self.candidate.spec.preprocessor, part)[0]

    def read(self, part: LabelledRows, rows: Rows, tick: Any) -> None:
        found = depth_vectors(self.frozen, self.encoded(part), rows, self.depths, tick, self.kept_depth)
        for depth, new in zip(self.depths, found, strict=True):
            self.vectors[depth] = torch.cat([self.vectors.get(depth, new[:0]), new])

    def seconds(self, rows: Rows) -> float:
        config = replace(self.candidate.spec.config, layers=max(self.depths))
        return token_seconds(self.problem, config) * int(self.encoded(self.problem.train).lengths[rows].sum())

    def blocks(self, depth: int) -> list[Tensor]:
        """Return the sentence vectors, and the vectors at any masks, as a `LinearProbe`'s head reads them."""
        return [nn.functional.normalize(one) for one in self.vectors[depth].split(self.candidate.spec.config.width, 1)]

    def pooled(self, depth: int) -> list[Tensor]:
        """Return the sentence vectors as a `BertClassifier`'s head reads them."""
        bert = plain_pooler(self.frozen.encoder.bert.lowest(1))
        return [bert.pool_sentences(self.vectors[depth].to(self.device)).cpu()]


def _features(chosen: Sequence[tuple[_Reader, int]]) -> tuple[Array, list[int]]:
    """Return what a head reads of these encoders at these depths, and the widths of its parts."""
    view = _Reader.blocks if len(chosen) > 1 else _Reader.pooled
    blocks = [block for one in chosen for block in view(*one)]
    return torch.cat(blocks, dim=1).numpy(), [one.shape[1] for one in blocks]


@dataclass(kw_only=True)
class HeadSearch:
    """Chooses a head's encoders, their depths and its number of rows, by held-out rows, and fits that head."""

    problem: LabelledProblem
    run: Run
    candidates: Sequence[Candidate]
    ngram_outputs: tuple[Floats, Floats]  # For the validation rows, and out of fold for the training rows.
    seed: int
    is_fast: bool  # If so, half of the first encoder's layers read the first rows, and no more.
    kept_depth: int
    fixed_rows: int | None
    valid_rows: int
    deadline: float  # By the run's clock, or infinite.
    most_seconds: float  # A limit by estimate, which needs no clock.
    reads_on: bool  # Whether time has no better use, so that any gain justifies more rows.

    @cached_property
    def _order(self) -> Rows:
        return reading_order(self.problem.row_task.uncertainty(self.ngram_outputs[1]), self.seed)[: self.fixed_rows]

    @cached_property
    def _folds(self) -> list[Rows]:
        """The folds of the validation rows, and those of the training rows.

        The validation rows must be read anyway, so the head learns from them too, and they are scored out of fold.
        Those of a file of their own are only scored. So are the latest rows, which must be scored by earlier ones.
        """
        problem, valid = self.problem, self.problem.valid.rows
        if problem.is_one_table and "by_time" not in problem.facts:
            return np.split(problem.folds(np.concatenate([valid, problem.train.rows]), _FOLDS, self.seed), [len(valid)])
        return [np.full(len(valid), ONLY_SCORED), problem.folds(problem.train.rows, _FOLDS, self.seed)]

    def _depths(self, candidate: Candidate) -> list[int]:
        shares = _DEPTH_SHARES[:1] if self.is_fast else _DEPTH_SHARES
        return sorted({math.ceil(share * candidate.spec.config.layers) for share in shares})

    def _read(self, readers: Sequence[_Reader], part: LabelledRows, rows: Rows, until: float, fewest: int = 0) -> int:
        """Read these rows, or the first of them if the clock reaches `until`. Return how many were read."""
        chunks = [rows] if math.isinf(until) else split_by_tokens(rows, readers[0].encoded(part).lengths, _CHUNK_TOKENS)
        done = 0
        with progress_bar("embedding", len(rows), "texts") as tick:

            def advance(place: int, count: int, own: int) -> None:
                tick(done + (place * count + own) // len(readers))

            for chunk in chunks:
                if done >= fewest and self.run.clock.seconds > until:
                    break
                for place, reader in enumerate(readers):
                    reader.read(part, chunk, partial(advance, place, len(chunk)))
                done += len(chunk)
        return done

    def _sample(self, valid: int, count: int) -> Sample:
        problem, places = self.problem, self._order[:count]
        rows = problem.train.rows[places]
        truth = np.concatenate([problem.valid_truth(valid), problem.train.truth[rows]])
        weights = np.concatenate([problem.valid_weights(valid), problem.train_weights(rows)])
        return Sample(
            Targets(problem.row_task, truth, weights),
            np.concatenate([self._folds[0][:valid], self._folds[1][places]]),
            np.vstack([self.ngram_outputs[0][:valid], self.ngram_outputs[1][places]]),
            problem.task.initial_bias(problem.train.truth[problem.train.rows]),
        )

    def _choose(self, sample: Sample, readers: Sequence[_Reader]) -> tuple[list[tuple[_Reader, int]], Trial]:
        """Return the encoders to keep, each with the fewest layers that lose next to nothing, and their head."""
        chosen: list[tuple[_Reader, int]] = []
        kept: Trial | None = None
        for reader in readers:
            deepest = sample.trial(*_features([*chosen, (reader, reader.depths[-1])]), None)
            trials = {
                depth: sample.trial(*_features([*chosen, (reader, depth)]), deepest.penalty)
                for depth in reader.depths[:-1]
            }
            trials[reader.depths[-1]] = deepest
            least = min(one.loss for one in trials.values())
            depth = next(depth for depth, one in trials.items() if one.loss <= (1 + _DEPTH_TOLERANCE) * least)
            if kept is None or trials[depth].loss <= (1 - _SECOND_GAIN) * kept.loss:
                chosen, kept, reader.depths = [*chosen, (reader, depth)], trials[depth], [depth]
        assert kept
        return chosen, kept

    def _pays(self, sample: Sample, chosen: Sequence[tuple[_Reader, int]], trial: Trial, count: int) -> bool:
        """Return whether to read as many training rows again, judging by what half of the sample is worth."""
        rows = self.problem.train.rows[self._order]
        done, more = rows[:count], rows[count : 2 * count]
        spent, seconds = (sum(reader.seconds(part) for reader, _ in chosen) for part in (done, more))
        doublings = math.log2(1 + len(more) / (sample.folds_N != ONLY_SCORED).sum())
        half = sample.trial(*_features(chosen), trial.penalty, every=2)
        labels = trial.scores_NO.shape[1] if sample.targets.truth.ndim > 1 else 1  # Their loss is a mean over labels.
        gain = doublings * labels * (half.loss - trial.loss)
        needed = 0.0 if self.reads_on else _GAIN_PER_SECOND * seconds * min(1.0, _USUAL_ROWS / len(rows))
        return gain > needed and spent + seconds <= self.most_seconds

    def solve(self) -> SolvedHead:
        with threadpool_limits(1, user_api="blas"):  # NumPy's idle threads would spin on the cores that torch needs.
            return self._solve()

    def _solve(self) -> SolvedHead:
        problem, rows, clock = self.problem, self.problem.train.rows[self._order], self.run.clock
        readers = [
            _Reader(problem, one, self.run.hardware.device, self._depths(one), self.kept_depth * (place == 0))
            for place, one in enumerate(self.candidates)
        ]
        until = clock.seconds + _VALID_SHARE * (self.deadline - clock.seconds)
        valid = self._read(readers, problem.valid, problem.valid.rows[: self.valid_rows], until, _FEWEST_ROWS)
        count = self._read(readers, problem.train, rows[:FIRST_ROWS], self.deadline, _FEWEST_ROWS)
        chosen, trial = self._choose(sample := self._sample(valid, count), readers)
        readers = [reader for reader, _ in chosen]
        while FIRST_ROWS <= count < len(rows):
            if self.fixed_rows is None and (self.is_fast or not self._pays(sample, chosen, trial, count)):
                break
            cells = (valid + 2 * count) * len(trial.weight_FO) * (trial.weight_FO.shape[1] + _RIDGE_OUTPUTS)
            until = self.deadline - _CELL_SECONDS * cells
            if not (more := self._read(readers, problem.train, rows[count : 2 * count], until)):
                break
            sample = self._sample(valid, count := count + more)
            trial = sample.trial(*_features(chosen), trial.penalty)
        if sample.targets.truth.ndim == 1 and problem.task.head.outputs > 1:
            trial = min(sample.by_log_loss(*_features(chosen), trial.penalty), trial, key=lambda one: one.loss)
        trial = sample.calibrated(trial)
        return SolvedHead(
            layers=[depth for _, depth in chosen],
            rows=self._order[:count],
            weight=trial.weight_FO,
            bias=trial.bias_O,
            valid_outputs=trial.scores_NO[:valid],
            training_outputs=trial.scores_NO[valid:],
            has_stalled=_has_stalled(sample, trial),
        )


def _has_stalled(sample: Sample, trial: Trial) -> bool:
    constant, alone = (
        calibrate(sample.targets, sample.prior_O, [scores]).loss
        for scores in (np.zeros_like(trial.scores_NO), trial.scores_NO - sample.prior_O)
    )
    ngrams = sample.loss()
    return trial.loss > _SOLVED * constant and (trial.loss > (1 - _LEAST_GAIN) * ngrams or alone > _FAR_BEHIND * ngrams)
