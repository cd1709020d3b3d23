"""The architecture of a forecaster, and the preprocessor that cuts its windows out of a table's series."""

# B windows, W steps of history, H steps ahead

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.messages import Message, message
from addnorm.core.stored import entry, parse
from addnorm.data.io.table import Rows, Table
from addnorm.data.series.calendar import calendar_features
from addnorm.data.series.covariates import Covariates
from addnorm.data.series.layout import Layout
from addnorm.data.series.panel import Panel, Windows
from addnorm.data.series.roles import FIXED, KNOWN, PAST, PLANNED
from addnorm.methods.neural.spec import Feeds, RowPreprocessor, RowSpec
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from addnorm.nn.forecaster import Forecaster
    from addnorm.train.hardware import Hardware

FEEDS = ("history", "calendar", "ahead", "past", "fixed")
_PASS_STEPS = 200_000  # The most steps, over all its windows, in one forward pass.


class Encoded(NamedTuple):
    count: int  # type: ignore[assignment]
    feeds: Callable[[Rows], Feeds]  # Windows overlap, so they are cut out only when a pass needs them.


class EncodedPanel:
    """The values and the features of all the cells of a panel."""

    def __init__(self, inputs: SeriesPreprocessor, layout: Layout, panel: Panel) -> None:
        self._window, self._horizon, covariates = inputs.window, inputs.horizon, inputs.covariates
        self._first = int(panel.first_S.min()) - inputs.window
        steps = np.arange(self._first, panel.end_S.max() + inputs.horizon)
        calendar = calendar_features(layout.frequency, steps, yearly=inputs.yearly, holidays=inputs.holidays)
        self._calendar, self._values = calendar.astype(np.float32), panel.values_T.astype(np.float32)
        self._ahead, self._past = (covariates.changing(panel, layout, *roles) for roles in ((KNOWN, PLANNED), (PAST,)))
        self._fixed = covariates.fixed(panel)
        self.owners = covariates.owners(KNOWN, PLANNED)  # The column of each feature that may be known ahead.
        self.is_planned = np.array([covariates.roles[name] == PLANNED for name in self.owners], bool)

    def feeds(self, windows: Windows, is_hidden: NDArray[np.bool_]) -> Feeds:
        """Return the network's inputs. Only features that may be known ahead are read from the origin on.

        `is_hidden` marks those of them that are not, for all the windows or for each.
        """
        before, after = self._window, self._horizon
        ahead = windows.read(self._ahead, before, after)
        ahead[:, before:] = np.where(np.atleast_2d(is_hidden)[:, None], np.nan, ahead[:, before:])
        calendar = self._calendar[windows.steps(before, after) - self._first]
        history, past = (windows.read(values, before, 0) for values in (self._values, self._past))
        arrays = history, calendar, ahead, past, self._fixed[windows.series_B]
        return {name: one.reshape(len(windows), one[0].size) for name, one in zip(FEEDS, arrays, strict=True)}

    def encoded(self, windows: Windows, *, is_back_test: bool) -> Encoded:
        """A back-test sees the future only of the columns that are always known in advance."""
        return Encoded(len(windows), lambda rows: self.feeds(windows.take(rows), self.is_planned & is_back_test))


@dataclass(frozen=True)
class SeriesPreprocessor(RowPreprocessor):
    """A row, to this preprocessor, is one window of one series."""

    feed_limit = 256

    horizon: int
    window: int
    yearly: bool
    holidays: bool
    calendar_width: int
    covariates: Covariates

    @property
    def features(self) -> list[int]:
        each = (self.covariates.owners(*roles) for roles in ((KNOWN, PLANNED), (PAST,), (FIXED,)))
        return [self.calendar_width, *map(len, each)]

    def encode(self, table: Table) -> Any:
        raise NotImplementedError  # Windows come from an `EncodedPanel`.

    def work(self, encoded: Encoded) -> NDArray[np.int64]:
        return np.ones(encoded.count, np.int64)

    def collate(self, encoded: Encoded, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        import torch

        return tuple(torch.from_numpy(one).to(hardware.device) for one in encoded.feeds(rows).values())

    def feeds(self, encoded: Encoded, rows: Rows) -> Feeds:
        return encoded.feeds(rows)

    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Encoded:
        steps = (self.window + self.horizon,) * 2 + (self.window, 1)
        widths = [self.window, *(count * length for count, length in zip(self.features, steps, strict=True))]
        arrays = {name: rng.random((rows, width), np.float32) for name, width in zip(FEEDS, widths, strict=True)}
        arrays["history"] += rng.choice(np.array([-0.5, 1], np.float32), (rows, 1))
        arrays["history"][2:, : self.window // 3] = arrays["ahead"][2:, -1:] = np.nan  # A stored sample has two rows.
        arrays["history"][3:4, :-1] = np.nan
        return Encoded(rows, lambda some: {name: one[some] for name, one in arrays.items()})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class ForecasterConfig:
    season: int
    look_backs: list[int]  # Each member's, in steps.
    recent: int
    hidden: list[int]
    dropout: float
    never_negative: bool
    spread: float


@dataclass(frozen=True, kw_only=True)
class ForecasterSpec(RowSpec):
    kind = "series"

    preprocessor: SeriesPreprocessor
    config: ForecasterConfig

    def describe(self) -> Message:
        look_backs, widths = self.config.look_backs, ",".join(map(str, self.config.hidden)) or "none"
        return message(
            "network-forecaster", count=len(look_backs), hidden=widths, low=min(look_backs), high=max(look_backs)
        )

    def build(self, head: Head) -> Forecaster:
        from addnorm.nn.forecaster import Forecaster

        inputs = self.preprocessor
        return Forecaster(horizon=inputs.horizon, window=inputs.window, features=inputs.features, **asdict(self.config))

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return max(16, _PASS_STEPS // (self.preprocessor.window + self.preprocessor.horizon))

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "network": asdict(self.config)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        return cls(preprocessor=parse(saved, SeriesPreprocessor), config=entry(saved, "network", ForecasterConfig))
