"""`ForecastProblem`: a table's series, what its other columns are to them, and the origins of the back-test."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import message
from addnorm.data.series.panel import Panel, Windows
from addnorm.data.series.roles import choose_roles
from addnorm.data.tabular.columns import note_unused
from addnorm.data.tabular.schema import Column, describe_columns, used_columns
from addnorm.data.text.seen import SeenRows, TrainingRecord
from addnorm.tasks.forecast import Forecast
from addnorm.tasks.problem.base import DataChanged, Problem, hash_cells
from addnorm.tasks.problem.source import Source

FEWEST_TRAINING_STEPS = 4
_HELD_OUT_SHARE, _ENOUGH_HORIZONS = 0.2, 200  # The back-test takes up to this share, until it has so many horizons.
_WINDOWS, _FEWEST_ORIGINS, _MOST_ORIGINS = 6000, 3, 200


def back_test_windows(panel: Panel, seed: int) -> Windows:
    """Return windows at several origins near the end of the series. The earliest is where held-out values begin.

    That is one step for all the series, as one series' later values would tell of another's.
    """
    horizon, lengths_S = panel.horizon, panel.lengths_S
    if not len(series := np.flatnonzero(lengths_S >= horizon + FEWEST_TRAINING_STEPS)):
        most = lengths_S.max() - FEWEST_TRAINING_STEPS
        id = "forecast-horizon-too-long" if most > 0 else "forecast-too-short"
        raise DataError(message(id, source=panel.table.source, count=lengths_S.max(), horizon=horizon, most=most))
    end = int(np.quantile(panel.end_S[series], 0.5, method="lower"))
    length = int(np.quantile(end - panel.first_S[series[panel.end_S[series] == end]], 0.75, method="higher"))
    further = min(horizon * _ENOUGH_HORIZONS // len(series), int(_HELD_OUT_SHARE * length) - horizon)
    further = min(max(further, horizon // 3, _FEWEST_ORIGINS - 1), length - horizon - FEWEST_TRAINING_STEPS)
    count = int(np.clip(_WINDOWS // len(series), _FEWEST_ORIGINS, _MOST_ORIGINS))
    earlier = np.unique(np.linspace(0, further, count).round().astype(np.int64))
    rng, every = np.random.default_rng(seed), np.arange(len(panel)).repeat(len(earlier))
    windows = Windows(panel, every, panel.end_S[every] - horizon - np.tile(earlier, len(panel)))
    is_held_out = (windows.origins_B >= end - horizon - further) & (windows.origins_B > panel.first_S[every])
    windows = windows.take(rng.permutation(np.flatnonzero(is_held_out))[:_WINDOWS])
    return windows.take(np.isfinite(windows.truth).any(axis=1))


@dataclass(frozen=True, kw_only=True)
class ForecastProblem(Problem):
    settings_read: ClassVar[tuple[str, ...]] = (
        *("target", "task", "ignore", "types", "day_first", "metric"),
        *("horizon", "date", "series", "known", "frequency", "aggregate", "gaps"),
    )

    task: Forecast
    back_test: Windows

    @classmethod
    def of(cls, source: Source, task: type[Forecast], reason: str) -> Self:
        settings = source.settings
        if source.valid is not None:
            raise ConfigError(message("forecast-with-valid"))
        found, panel = task.find(source.rows, settings)
        back_test, layout = back_test_windows(panel, settings.seed), found.layout
        columns, roles = choose_roles(panel, layout, found.target, settings)
        note_unused(columns)
        target = Column("number", message("column-target", description=message("predicts-number")))
        times = layout.frequency.times(np.array([panel.first_S.min(), panel.end_S.max() - 1]))
        facts = {
            "task": found.name,
            "task_reason": reason,
            "target": found.target,
            "rows": len(source.rows),
            "read_as": dict(panel.table.read_as),
            "columns": describe_columns(panel.table, {**columns, found.target: target}),
            "split": {"train": int(np.isfinite(panel.values_T).sum()), "valid": len(back_test)},
            "horizon": found.horizon,
            "series": {"columns": layout.keys, "count": len(panel)},
            "dates": {
                "columns": layout.dates.names,
                "frequency": layout.frequency.describe(),
                "span": layout.labels(times),
            },
            "origins": int(np.unique(back_test.series_B, return_counts=True)[1].max()),
            "covariates": roles,
        }
        types = used_columns(columns) | {found.target: "number"}
        inputs = {name: types[name] for name in panel.table.columns if name in types}
        return cls(source=source, task=found, columns=inputs, facts=facts, back_test=back_test)

    @classmethod
    def restore(cls, source: Source, task: Forecast, plan: Mapping[str, Any]) -> Self:
        panel, split = task.read(source.rows, source.settings), plan["split"]
        if split["series"].max() >= len(panel):
            raise DataChanged
        back_test = Windows(panel, split["series"], split["origins"])
        return cls(
            source=source, task=task, columns=plan["inputs"]["columns"], facts=plan["facts"], back_test=back_test
        )

    @property
    def panel(self) -> Panel:
        return self.back_test.panel

    @property
    def cut_off(self) -> int:
        """The first step that the back-test's network does not train on."""
        return int(self.back_test.origins_B.min())

    def split(self) -> dict[str, Any]:
        return {"series": self.back_test.series_B, "origins": self.back_test.origins_B}

    def fingerprint(self) -> str:
        return hash_cells([self.panel.table], [name for name in self.columns if self.panel.table.has(name)])

    def record(self) -> TrainingRecord:
        panel, horizon = self.panel, self.task.horizon
        counts = -(-panel.lengths_S // horizon)
        series = np.arange(len(panel)).repeat(counts)
        places = np.arange(len(series)) - (np.cumsum(counts) - counts)[series]
        return TrainingRecord(
            seen=SeenRows.of(Windows(panel, series, panel.first_S[series] + horizon * places).checksums())
        )

    def repeat_settings(self) -> dict[str, Any]:
        return {"target": self.task.target}
