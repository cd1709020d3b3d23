"""Charts as inline SVG. They hold only numbers and units, so that the page labels them in its language and fonts."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from addnorm.report.wording import Unit

_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#888888"
_UNIT_MARK, _LONGEST_UNIT = "¤¤¤¤", 2
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "addnorm", "font.size": 9, "font.family": "sans-serif"}


def _short(unit: Unit) -> str:
    """Return as much of a unit as a tick has room for: all of it, or only its multiplier."""
    return unit["suffix"] if len(unit["suffix"]) <= _LONGEST_UNIT else unit["suffix"][: unit["scale"] != 1]


@contextmanager
def _chart(drawn: list[Markup], ticks: str = ",.10g", unit: Unit | None = None) -> Iterator[Axes]:
    """Yield the axes of a new chart, and on exit append the chart's SVG to `drawn`.

    The axes that are given to `_in_unit` show the `unit`.
    """
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.4, 2.8), layout="tight")
        axes = figure.add_subplot()
        for axis in (axes.xaxis, axes.yaxis):  # In full: a multiplier in the corner is easily missed.
            axis.set_major_formatter(lambda value, _: format(round(value, 12) + 0.0, ticks))
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
        axes.grid(alpha=0.25)
        yield axes
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = text.getvalue()[text.getvalue().index("<svg") :]
    drawn.append(Markup(svg.replace(_UNIT_MARK, escape(_short(unit))) if unit else svg))


def _in_unit(axis: Axis, unit: Unit | None) -> None:
    """Label an axis of the target. Matplotlib may have no font for the unit, so it lays out a mark in its place."""
    if unit and unit["suffix"]:
        axis.set_major_formatter(lambda value, _: f"{round(value / unit['scale'], 12) + 0.0:,.10g}{_UNIT_MARK}")


def curves(history: Sequence[Mapping[str, Any]], summary: Mapping[str, Any], headline: str) -> list[Markup]:
    """Return a chart of the losses and, if there was more than one validation, a chart of the metric `headline`."""
    drawn: list[Markup] = []
    coarse = [[entry["step"], entry["train_loss"]] for entry in history]
    training = summary["loss_curve"] if len(summary.get("loss_curve", [])) > len(coarse) else coarse
    losses = {_BLUE: training, _ORANGE: [[entry["step"], entry["valid_loss"]] for entry in history]}
    scores = {_ORANGE: [[entry["step"], entry["metrics"].get(headline)] for entry in history]}
    for series in [losses, scores][: len(history)]:
        with _chart(drawn) as axes:
            for colour, points in series.items():
                axes.plot(*np.array(points, float).T, color=colour, marker="o" * (len(points) < 15), markersize=4)
            axes.axvline(summary["best_step"], color=_GREY, linestyle=":")
            axes.set_xlim(left=0)
    return drawn


def residuals(points: Sequence[Sequence[float]], unit: Unit | None) -> list[Markup]:
    drawn: list[Markup] = []
    truth, predicted = np.array(points, float).T
    for x, y, slope in ((truth, predicted, 1), (predicted, truth - predicted, 0)):
        with _chart(drawn, unit=unit) as axes:
            _in_unit(axes.xaxis, unit)
            _in_unit(axes.yaxis, unit)
            axes.locator_params("x", nbins=4)
            axes.plot(x, y, ".", color=_BLUE, alpha=0.4, markersize=5)
            axes.axline((x[0], slope * x[0]), slope=slope, color=_GREY, linewidth=1)
    return drawn


def histogram(spread: Mapping[str, Any], unit: Unit | None) -> Markup:
    drawn: list[Markup] = []
    with _chart(drawn, unit=unit) as axes:
        _in_unit(axes.xaxis, unit)
        axes.locator_params("x", nbins=4)
        axes.locator_params("y", integer=True)
        axes.stairs(spread["counts"], spread["edges"], color=_BLUE, fill=True)
    return drawn[0]


def calibration(bins: Sequence[Sequence[float]]) -> Markup:
    drawn: list[Markup] = []
    confidence, accuracy, _ = np.array(bins, float).T
    with _chart(drawn, ".0%") as axes:
        lowest = max(0, min(confidence.min(), accuracy.min()) - 0.05)
        axes.plot([lowest, 1], [lowest, 1], color=_GREY, linewidth=1)
        axes.plot(confidence, accuracy, "o-", color=_BLUE, markersize=4)
    return drawn[0]


def gains(deciles: Sequence[Mapping[str, float]]) -> Markup:
    """Return the cumulative gains curve: the share of the positives found, against the share of the rows taken."""
    drawn: list[Markup] = []
    taken = np.cumsum([0, *(one["rows"] for one in deciles)])
    with _chart(drawn, ".0%") as axes:
        axes.plot([0, 1], [0, 1], color=_GREY, linewidth=1)
        axes.plot(taken / taken[-1], [0, *(one["recall"] for one in deciles)], "o-", color=_BLUE, markersize=4)
    return drawn[0]


def forecast(plot: Mapping[str, Any]) -> Markup:
    """Return a series' values, with its forecast and any interval over its last steps."""
    drawn: list[Markup] = []
    steps, dates = np.arange(len(plot["values"])), plot["dates"]
    ahead = steps[-len(plot["predicted"]) :]
    with _chart(drawn) as axes:
        axes.plot(steps, np.array(plot["values"], float), ".-", color=_GREY, linewidth=1, markersize=2)
        if plot["interval"]:
            edges = ahead if ahead[1:].size else ahead + np.array([-0.3, 0.3])
            lower, upper = (np.resize(end, len(edges)) for end in plot["interval"])
            axes.fill_between(edges, lower, upper, color=_BLUE, alpha=0.2, linewidth=0)
        axes.plot(ahead, plot["predicted"], ".-", color=_BLUE, linewidth=1.5, markersize=3)
        ticks = np.unique(np.linspace(0, steps[-1], 3).astype(int))
        axes.set_xticks(ticks, [dates[tick].replace(" ", "\n") for tick in ticks], parse_math=False)
    return drawn[0]
