"""Draws curves: a run's own picture, and the panels that comparisons use too."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from impala.reporting.series import AXES, Series, read_episodes, read_summaries
from impala.storage.files import atomic_write
from impala.storage.folder import RunFolder

_SIGNATURE = {"Software": "impala"}
_SIGNALS = {
    "explained_variance": "Explained variance",
    "mean_q": "Mean action value",
    "entropy": "Entropy",
    "epsilon": "Epsilon",
    "rewarded_share": "Steps with a reward",
    "policy_lag": "Policy lag",
}
_SIGNAL_INCHES = 1.7


def draw_run(folder: RunFolder, path: Path) -> None:
    """Draws each level's returns with their spread, above the signals that explain them."""
    levels = read_episodes(folder.path, "return", "frames", samples=True)
    summaries = read_summaries(folder.path, "frames")
    signals = {title: summaries[key] for key, title in _SIGNALS.items() if key in summaries}
    figure = new_figure(len(levels), more_inches=_SIGNAL_INCHES)
    heights = figure.get_figheight() - _SIGNAL_INCHES, _SIGNAL_INCHES
    top, bottom = figure.subfigures(2, height_ratios=heights)
    for axes, level in zip(add_panels(top, sorted(levels)), sorted(levels), strict=True):
        positions, means = levels[level].smoothed()
        low, high = np.array([np.percentile(x.values, (10, 90)) for x in levels[level].bins()]).T
        draw_band(axes, positions, means, low, high, "C0")
    if not levels:
        top.text(0.5, 0.5, "No episode has ended yet.", ha="center")
    top.supylabel("Episode return: mean, and 10th to 90th percentile", fontsize=9)
    panels = add_panels(bottom, list(signals), columns=len(signals))
    for axes, (title, series) in zip(panels, signals.items(), strict=True):
        _draw_signal(axes, series, lowest=-1 if title == _SIGNALS["explained_variance"] else None)
    bottom.supxlabel(AXES["frames"], fontsize=10)
    save(figure, path)


def _draw_signal(axes: Any, series: Series, lowest: float | None) -> None:
    positions, values = series.smoothed()
    # A value is a mean since the summary before. The explained variance has no lower bound.
    axes.plot(
        positions,
        np.clip(values, lowest, None),
        color="0.3",
        drawstyle="steps-pre",
        marker=".",
        ms=3,
    )
    axes.update_datalim([(0, 0), (0, 1 if lowest else 0)])
    axes.autoscale_view()
    axes.locator_params(nbins=3)
    axes.tick_params(labelsize=8)


def new_figure(panels: int, more_inches: float = 0.0) -> Any:
    from matplotlib.figure import Figure  # Slow to import.

    columns = _columns(panels)
    height = max(4.2, 2.4 * math.ceil(panels / columns)) + more_inches
    return Figure((max(8, 3.4 * columns), height), layout="constrained")


def add_panels(figure: Any, titles: list[str], columns: int = 0) -> list[Any]:
    from matplotlib.ticker import EngFormatter

    columns, panels = columns or _columns(len(titles)), []
    for index, title in enumerate(titles, start=1):
        axes = figure.add_subplot(math.ceil(len(titles) / columns), columns, index)
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="0.92")
        axes.set_axisbelow(True)
        axes.xaxis.set_major_formatter(lambda x, _: EngFormatter(sep="")(x) if x >= 1 else f"{x:g}")
        panels.append(axes)
    return panels


def draw_band(
    axes: Any,
    positions: np.ndarray,
    line: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    colour: str,
) -> Any:
    """Returns the line. A single position is drawn as a point with a bar."""
    if len(positions) == 1:
        axes.vlines(positions, low, high, color=colour, alpha=0.5, linewidth=3)
    else:
        axes.fill_between(positions, low, high, color=colour, alpha=0.2, linewidth=0)
    return axes.plot(positions, line, color=colour, marker="o" if len(positions) == 1 else "")[0]


def save(figure: Any, path: Path) -> None:
    with atomic_write(path) as file:
        kind = path.suffix[1:].lower()
        figure.savefig(file, format=kind, dpi=120, metadata=_SIGNATURE if kind == "png" else None)


def is_own_picture(path: Path) -> bool:
    """Returns whether `save` wrote this PNG file, so that it may be replaced."""
    from PIL import Image

    try:
        with Image.open(path) as picture:
            return picture.info.items() >= _SIGNATURE.items()
    except OSError:
        return False


def _columns(panels: int) -> int:
    return math.ceil(math.sqrt(panels)) or 1
