"""The plot of training and validation losses for `compare`: one panel per variant, with a shared loss axis."""

import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from addnorm.core.errors import ConfigError
from addnorm.core.files import atomic_write
from addnorm.core.messages import message
from addnorm.data.io.outputs import Output

if TYPE_CHECKING:
    from matplotlib.axes import Axes

History = Sequence[Mapping[str, Any]]

_SERIES = {"train_loss": ("training", "#0072b2", "--"), "valid_loss": ("validation", "#d55e00", "-")}
_CHINESE_FONTS = ("Microsoft YaHei", "PingFang SC", "Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei")


def claim_picture(path: Path, overwrite: bool) -> Output:
    if path.suffix.lower() not in (".png", ".svg") or path.is_dir():
        raise ConfigError(message("setting-curves-suffix", path=path))
    return Output.claim(path, "compare", overwrite)


def _panel(axes: "Axes", histories: Sequence[History]) -> None:
    """Plot the mean loss over the seeds, with a min-max band, up to the length of the shortest history."""
    length = min(map(len, histories))
    epochs = [entry["epoch"] for entry in histories[0][:length]]
    for key, (label, colour, style) in _SERIES.items():
        losses = np.array([[entry[key] for entry in history[:length]] for history in histories])
        axes.fill_between(epochs, losses.min(axis=0), losses.max(axis=0), color=colour, alpha=0.2, linewidth=0)
        axes.plot(epochs, losses.mean(axis=0), style, color=colour, label=label, marker="." if length < 15 else "")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def draw_curves(panels: Mapping[str, Sequence[History]], loss: str, path: Path, columns: int | None = None) -> None:
    """Write the plot to `path`. `panels` maps each title to one history per seed, and `loss` labels the y axis."""
    import matplotlib
    from matplotlib import font_manager
    from matplotlib.figure import Figure

    columns = columns or min(len(panels), max(3, math.ceil(math.sqrt(len(panels)))))
    rows = math.ceil(len(panels) / columns)
    installed = font_manager.get_font_names()
    fonts = ["DejaVu Sans", *(name for name in _CHINESE_FONTS if name in installed)]
    with matplotlib.rc_context({"text.parse_math": False, "font.family": fonts, "font.size": 9}):
        figure = Figure(figsize=(3.1 * columns + 0.5, 2.4 * rows + 0.8), layout="constrained")
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        for axes, (title, histories) in zip(grid, panels.items(), strict=False):
            _panel(axes, histories)
            axes.set_title(textwrap.fill(title, 38, max_lines=4), fontsize=9)
        for axes in grid[len(panels) :]:
            axes.remove()
        losses = [entry[key] for runs in panels.values() for run in runs for entry in run for key in _SERIES]
        lowest, usual = np.quantile(losses, [0, 0.9])  # Limit the axis, so that outliers do not flatten the curves.
        grid[0].set_ylim(top=min(grid[0].get_ylim()[1], lowest + 3 * (usual - lowest)) if usual > lowest else None)
        grid[0].set_ylim(bottom=max(0, lowest - 0.05 * (grid[0].get_ylim()[1] - lowest)))
        figure.supxlabel("epoch (line: mean of the seeds; band: lowest to highest)", fontsize=9)
        figure.supylabel(loss, fontsize=9)
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
        with atomic_write(path) as draft, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(draft, format=path.suffix[1:].lower(), dpi=110)
