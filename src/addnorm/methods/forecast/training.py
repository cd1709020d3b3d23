"""Training two forecasters side by side: one for the back-test, which never sees its values, and one on all values."""

# K members, B windows, W steps of history, H steps ahead, S series

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, Floats
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.data.series.panel import Panel, Windows
from addnorm.methods.forecast.problem import ForecastProblem
from addnorm.methods.forecast.spec import EncodedPanel, ForecasterSpec
from addnorm.methods.neural.runtime import run_network
from addnorm.methods.neural.training import NetworkModule
from addnorm.nn.forecaster import Forecaster
from addnorm.tasks.forecast import Actuals
from addnorm.train.protocol import Batch, StepContext, Validation

_MOST_EXAMPLES = 1_000_000
_HIDDEN_KNOWN, _HIDDEN_PLANNED = 0.15, 0.5  # The share of windows that train without a column's future.
_PRIOR_STEPS = 0.3  # The weight of a whole series in the usual change of one of its windows.
_SHORTENED = 0.05  # The share of windows that train with only their latest values, as a new series has.


class BothForecasters(nn.Module):
    muon_rounds = 3

    def __init__(self, back_test: Forecaster, final: Forecaster) -> None:
        super().__init__()
        self.back_test, self.final = back_test, final

    def forward(self, earlier: tuple[Tensor, ...], every: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        return self.back_test(*earlier), self.final(*every)


class _Pool(NamedTuple):
    """The values that one forecaster trains on."""

    ends_S: Rows
    chances_S: Floats  # Cumulative.
    changes_S: Floats  # The mean change over a season, by which a series' absolute errors are divided.
    squares_S: Floats  # The mean squared change, for its squared errors.

    @classmethod
    def of(cls, panel: Panel, ends_S: Rows, season: int) -> "_Pool":
        ends_S = np.maximum(ends_S, panel.first_S)
        whole, origins_S = Windows(panel, np.arange(len(panel)), ends_S), (ends_S - panel.first_S - 1).clip(0)
        changes_S, squares_S = (
            np.nan_to_num(np.fmax(whole.naive_errors(season, power), whole.naive_errors(1, power) / 10**power))
            for power in (1, 2)
        )
        chances_S = np.cumsum(origins_S.clip(max=np.median(origins_S[origins_S > 0])))
        return cls(ends_S, chances_S / chances_S[-1], changes_S, squares_S)


@dataclass(frozen=True)
class ForecastModule(NetworkModule):
    work_unit = "rows"

    spec: ForecasterSpec
    problem: ForecastProblem
    encoded: EncodedPanel

    @property
    def shown_metrics(self) -> list[str]:
        return [self.problem.task.metric]

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        return np.ones(min(int(self.problem.panel.lengths_S.sum()), _MOST_EXAMPLES), np.int64)

    @property
    def valid_work(self) -> NDArray[np.int64]:
        return np.ones(len(self.problem.back_test), np.int64)

    @cached_property
    def _pools(self) -> list[_Pool]:
        panel = self.problem.panel
        ends = np.minimum(panel.end_S, self.problem.cut_off), panel.end_S
        return [_Pool.of(panel, ends_S, self.problem.task.season) for ends_S in ends]

    def initial_bias(self) -> Array:
        return np.zeros(0)

    def _usual_changes(self, history_BW: Array, of_series_B: Floats) -> Floats:
        """Return each window's mean change over a season. The early windows of a series that has grown count too."""
        config = self.spec.config
        season, recent_BW = min(config.season, self.problem.task.season), history_BW[:, -max(config.look_backs) :]
        changes_BW = np.abs(recent_BW[:, season:] - recent_BW[:, :-season])
        total_B = np.nansum(changes_BW, axis=1) + _PRIOR_STEPS * of_series_B
        return total_B / (np.isfinite(changes_BW).sum(axis=1) + _PRIOR_STEPS)

    def _sample(self, pool: _Pool, count: int, step: StepContext) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Return the inputs of random windows, and their truth with the weights of its absolute and squared errors."""
        rng, panel, encoded = step.rng, self.problem.panel, self.encoded
        series_B = np.searchsorted(pool.chances_S, rng.random(count), side="right")
        first_B, ends_B = panel.first_S[series_B], pool.ends_S[series_B]
        earliest_B = first_B + np.clip((ends_B - first_B) // 4, 1, self.spec.config.season + 2)
        windows = Windows(panel, series_B, rng.integers(earliest_B, ends_B))
        columns = np.unique(encoded.owners, return_inverse=True)[1]
        shares = np.where(encoded.is_planned, _HIDDEN_PLANNED, _HIDDEN_KNOWN)
        is_hidden = rng.random((count, len(columns)))[:, columns] < shares
        is_hidden |= encoded.is_planned & (rng.random((count, 1)) < _HIDDEN_PLANNED)
        feeds, window = encoded.feeds(windows, is_hidden), self.spec.preprocessor.window
        kept_B1 = np.where(rng.random((count, 1)) < _SHORTENED, np.ceil(window ** rng.random((count, 1))), window)
        feeds["history"][np.arange(window, 0, -1) > kept_B1] = np.nan

        truth_BH = windows.truth
        is_known_BH = np.isfinite(truth_BH) & (windows.steps(0, panel.horizon) < ends_B[:, None])
        by_mean_B = self.problem.task.aims_at_mean(feeds["history"])
        changes_B = self._usual_changes(feeds["history"], pool.changes_S[series_B])
        units_B1 = np.where(by_mean_B, np.sqrt(pool.squares_S[series_B]), changes_B)[:, None]
        weights_BH = is_known_BH * (units_B1 > 0) / np.where(units_B1 > 0, units_B1, 1)
        targets = np.where(is_known_BH, truth_BH, 0), weights_BH, by_mean_B[:, None]

        def tensors(arrays: tuple[Array, ...]) -> tuple[Tensor, ...]:
            return tuple(torch.from_numpy(one[step.shard]).to(self.hardware.device, torch.float32) for one in arrays)

        return tensors(tuple(feeds.values())), tensors(targets)

    def batches(self, rows: Rows, step_context: StepContext) -> list[Batch]:
        if not (count := len(rows[step_context.shard])):
            return []
        inputs, targets = zip(*(self._sample(pool, len(rows), step_context) for pool in self._pools), strict=True)
        return [Batch(inputs=inputs, targets=targets, counts={"rows": count}, work=count)]

    def loss(self, outputs: tuple[Tensor, Tensor], batch: Batch) -> dict[str, Tensor]:
        def total(each_KBH: Tensor, truth_BH: Tensor, weights_BH: Tensor, by_mean_B1: Tensor) -> Tensor:
            errors_KBH = ((each_KBH.float() - truth_BH) * weights_BH).abs()
            return (errors_KBH * (1 + by_mean_B1 * (errors_KBH - 1))).mean(dim=(0, 2)).sum()

        each = [total(own, *targets) for own, targets in zip(outputs, batch.targets, strict=True)]
        return {"rows": torch.stack(each).mean()}

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        task, windows = self.problem.task, self.problem.back_test.take(slice(rows))
        encoded = self.encoded.encoded(windows, is_back_test=True)
        outputs = run_network(
            network.get_submodule("back_test"), self.spec, encoded, np.arange(rows), self.hardware.device, tick
        )
        if not np.isfinite(outputs).all():
            return Validation(np.nan, np.nan, {}, outputs)
        metrics = Actuals.of(windows, task.season).score(outputs[:, : task.horizon])
        return Validation(metrics.get(task.headline, 0.0), metrics[task.main_metric(metrics)], metrics, outputs)
