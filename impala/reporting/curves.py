"""Draws learning curves from run folders."""

import collections
import contextlib
import json
import math
import os
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from impala.config.schema import FIELDS, Config
from impala.errors import UserError
from impala.storage.files import atomic_write
from impala.storage.folder import RunFolder

_POINTS = 60
_LARGEST_READ_BYTES = 2**23  # A longer log is sampled evenly.
_PIECES = 1024
_LEGEND_WIDTH = 75  # Characters that fit the narrowest figure.
# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = ("logdir", "seed", "summary_seconds", "checkpoint_seconds", "max_seconds", "profile")
_SIGNATURE = {"Software": "impala"}
_AXES = {"frames": "Frames", "seconds": "Seconds of training"}


class _Curve(NamedTuple):
    positions: np.ndarray
    returns: np.ndarray


def draw(folders: Sequence[RunFolder], path: Path, axis: str = "frames") -> None:
    """Draws a panel for each level, and in it a line for each experiment, banded over its seeds."""
    from matplotlib.figure import Figure  # Slow to import.

    panels: dict[str, dict[str, list[_Curve]]] = collections.defaultdict(dict)
    labels = _labels(folders)
    for folder, label in zip(folders, labels, strict=True):
        for level, curve in _read_curves(folder, axis).items():
            panels[level].setdefault(label, []).append(curve)
    columns = math.ceil(math.sqrt(len(panels))) or 1
    rows = math.ceil(len(panels) / columns) or 1
    figure = Figure((max(7, 3.4 * columns), max(4.2, 2.4 * rows)), layout="constrained")
    colours = {label: f"C{index}" for index, label in enumerate(dict.fromkeys(labels))}
    lines = {}
    for index, (level, experiments) in enumerate(sorted(panels.items()), start=1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set_title(level, loc="left", fontsize=10, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="0.92")
        for label, curves in experiments.items():
            lines[label] = _draw_experiment(axes, curves, colours[label])
    if not panels:
        figure.text(0.5, 0.5, "No episode has ended yet.", ha="center")
    figure.supxlabel(_AXES[axis], fontsize=10)
    figure.supylabel("Mean episode return", fontsize=10)
    if len(folders) > 1 and lines:
        names = [f"{label} (n={labels.count(label)})".replace("$", r"\$") for label in lines]
        names = [textwrap.fill(name, _LEGEND_WIDTH, break_long_words=False) for name in names]
        legend_inches = 0.2 * sum(name.count("\n") + 1 for name in names)
        figure.set_figheight(figure.get_figheight() + legend_inches)
        title = "Mean over seeds, shaded from the lowest to the highest"
        figure.legend(lines.values(), names, loc="outside upper center", title=title, frameon=False)
    with atomic_write(path) as file:
        kind = path.suffix[1:].lower()
        figure.savefig(file, format=kind, dpi=120, metadata=_SIGNATURE if kind == "png" else None)


def is_own_picture(path: Path) -> bool:
    """Returns whether `draw` wrote this PNG file, so that it may be replaced."""
    from PIL import Image

    try:
        with Image.open(path) as picture:
            return picture.info.items() >= _SIGNATURE.items()
    except OSError:
        return False


def _draw_experiment(axes: Any, curves: Sequence[_Curve], colour: str) -> Any:
    """Covers only what every seed has reached, so that no line jumps where one of them ends."""
    start, end = max(c.positions[0] for c in curves), min(c.positions[-1] for c in curves)
    grid = np.linspace(min(start, end), end, 4 * _POINTS)
    returns = np.array([np.interp(grid, *curve) for curve in curves])
    axes.fill_between(grid, returns.min(0), returns.max(0), color=colour, alpha=0.2, linewidth=0)
    return axes.plot(grid, returns.mean(0), color=colour, marker="o" if start >= end else "")[0]


def _labels(folders: Sequence[RunFolder]) -> list[str]:
    """Names each run by the settings in which the runs of its level differ."""
    configs = []
    for folder in folders:
        if (settings := folder.stored_settings()) is None:
            raise UserError(f"{folder.path} is not a run folder: it has no config.yaml.")
        configs.append(Config(**settings))

    def label(config: Config) -> str:
        rivals = [other for other in configs if other.level_name == config.level_name]
        own = {name: getattr(config, name) for name in FIELDS if name not in _INCIDENTAL}
        varied = [name for name in own if any(getattr(c, name) != own[name] for c in rivals)]
        return ", ".join(f"{name}={own[name]}" for name in varied) or config.level_name

    return list(map(label, configs))


def _read_curves(folder: RunFolder, axis: str) -> dict[str, _Curve]:
    episodes = collections.defaultdict(list)
    for line in _sample_lines(folder.path / "episodes.jsonl"):
        if isinstance(line, dict) and line.get("return") is not None:
            against = f" against {line['opponent']}" if "opponent" in line else ""
            episodes[line["level"] + against].append((line[axis], line["return"]))
    curves = {}
    for level, pairs in episodes.items():
        positions, returns = np.array(pairs, float).T
        bins = (positions * (_POINTS / (positions.max() or 1))).astype(int)
        counts = np.bincount(bins)
        sums = (np.bincount(bins, values)[counts > 0] for values in (positions, returns))
        curves[level] = _Curve(*(total / counts[counts > 0] for total in sums))
    return curves


def _sample_lines(path: Path) -> Iterator[dict[str, Any]]:
    if not path.exists():
        return
    with path.open("rb") as log:
        size = os.fstat(log.fileno()).st_size
        pieces = 1 if size <= _LARGEST_READ_BYTES else _PIECES
        for piece in range(pieces):
            log.seek(piece * size // pieces)
            # The first line may begin before the piece, and the last may be half written.
            lines = log.read(_LARGEST_READ_BYTES // pieces).split(b"\n")[bool(piece) : -1]
            for line in lines:
                with contextlib.suppress(ValueError):  # A crash may have cut it short.
                    yield json.loads(line)
