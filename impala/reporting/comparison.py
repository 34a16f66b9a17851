"""Compares experiments over their seeds and levels, in a figure and in a table."""

import collections
import csv
import io
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from impala.config.fields import Scope
from impala.config.schema import FIELDS, Config, settings_with
from impala.environments import suites
from impala.environments.suites import ScoreSettings
from impala.errors import UserError, suggestion
from impala.reporting import curves
from impala.reporting.intervals import CONFIDENCE, estimate
from impala.reporting.series import (
    AXES,
    Series,
    read_episodes,
    read_lines,
    read_summaries,
    read_test,
)
from impala.storage.folder import RunFolder

_GRID_POINTS = 120
_FINAL_SHARE = 0.1
_LEGEND_WIDTH = 85  # Characters that fit the narrowest figure.
# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = {
    *("seed", "summary_seconds", "checkpoint_seconds", "keep_checkpoint_every", "max_seconds"),
    *settings_with(scope=Scope.START),
}
_METRICS = {"return": "Episode return", "length": "Episode length", "test_return": "Test return"}
_STATISTICS = {"iqm": "Interquartile mean", "mean": "Mean", "median": "Median"}

Experiments = dict[str, list[Series]]  # By label, a series for each run.
Levels = Mapping[str, Experiments]


class Row(NamedTuple):
    level: str
    experiment: str
    runs: int
    end: float  # The mean of the positions at which the runs end.
    value: float
    low: float
    high: float


class Comparison:
    """Reads runs, and sorts them into experiments.

    Args:
        metric: One of `_METRICS`, or a key of metrics.jsonl.
        group_by: The settings that tell experiments apart. By default, all that matter do.
    """

    def __init__(
        self,
        folders: Sequence[RunFolder],
        metric: str = "return",
        axis: str = "frames",
        statistic: str = "iqm",
        group_by: Sequence[str] = (),
    ) -> None:
        self._metric, self._axis, self._statistic = metric, axis, statistic
        if metric == "test_return" and axis != "frames":
            raise UserError("A test is placed by its checkpoint's frames. Leave out --axis.")
        configs = {folder.path: _stored_config(folder) for folder in folders}
        labels = _labels(configs, group_by)
        levels: dict[str, Experiments] = collections.defaultdict(dict)
        self.without_data = []
        for folder, config in configs.items():
            if not (found := self._read(folder, config)):
                self.without_data.append(folder)
            for level, series in found.items():
                levels[level].setdefault(labels[folder], []).append(series)
        if not levels and metric != "return":
            known = {key for folder in configs for key in read_summaries(folder, axis)}
            hint = (
                suggestion(metric, known | _METRICS.keys())
                or f" They have {', '.join(sorted(known))}."
            )
            hint = " Run --mode=test first." if metric == "test_return" else hint
            raise UserError(f"None of these runs has logged {metric}.{hint}")
        self._experiments = list(dict.fromkeys(x for own in levels.values() for x in own))
        # A panel is one level, or all the levels that every experiment has played.
        self._panels: dict[str, Levels] = {name: {name: levels[name]} for name in sorted(levels)}
        shared: Levels = {
            name: own for name, own in levels.items() if len(own) == len(self._experiments)
        }
        if len(shared) > 1:
            units = ""
            if metric.endswith("return"):
                shared, units = _normalized(shared, next(iter(configs.values())))
            self._panels[f"{len(shared)} levels{units}"] = shared

    def rows(self) -> list[Row]:
        """Returns each experiment's final score, on each level and then over them."""
        rows = []
        for title, levels in self._panels.items():
            for label, runs in self._by_experiment(levels).items():
                scores = [np.array([[_final(series)] for series in own]) for own in runs]
                ends = [series.positions[-1] for own in runs for series in own]
                figures = (x.item() for x in estimate(scores, self._statistic))
                rows.append(Row(title, label, len(ends), float(np.mean(ends)), *figures))
        return rows

    def table(self, kind: str) -> str:
        """`kind` is csv, which has every digit, or md."""
        end = "end_seconds" if self._axis == "seconds" else "frames"
        if kind == "csv":
            text = io.StringIO()
            header = "level", "experiment", "runs", end, "metric", self._statistic, "low", "high"
            lines = (
                (*row[:4], self._metric, *("" if np.isnan(x) else x for x in row[4:]))
                for row in self.rows()
            )
            csv.writer(text, lineterminator="\n").writerows([header, *lines])
            return text.getvalue()
        name = f"{self._statistic} of {self._metric}"
        cells: list[tuple[str, ...]] = [
            ("level", "experiment", "runs", end, name, f"{CONFIDENCE:.0%} interval")
        ]
        cells.append(("---", "---", *["---:"] * 4))
        for row in self.rows():
            value, low, high = map(_rounded, row[4:])
            bounds = "" if np.isnan(row.low) else f"{low} to {high}"
            cells.append((*row[:2], str(row.runs), f"{row.end:,.0f}", value, bounds))
        escaped = ([cell.replace("|", r"\|") for cell in line] for line in cells)
        return "".join(f"| {' | '.join(line)} |\n" for line in escaped)

    def draw(self, path: Path) -> None:
        figure = curves.new_figure(len(self._panels))
        lines = {}
        counts: dict[str, set[int]] = collections.defaultdict(set)
        panels = curves.add_panels(figure, list(self._panels))
        for axes, levels in zip(panels, self._panels.values(), strict=True):
            for label, runs in self._by_experiment(self._on_one_axis(levels, axes)).items():
                colour = f"C{self._experiments.index(label)}"
                lines[label] = self._draw_experiment(axes, runs, colour)
                counts[label] |= set(map(len, runs))
        if not panels:
            figure.text(0.5, 0.5, "No episode has ended yet.", ha="center")
        figure.supxlabel(AXES[self._axis], fontsize=10)
        figure.supylabel(_METRICS.get(self._metric, self._metric), fontsize=10, parse_math=False)
        if lines:
            names = [_legend_entry(label, counts[label]) for label in lines]
            inches = 0.2 * sum(name.count("\n") + 1 for name in names)
            figure.set_figheight(figure.get_figheight() + inches)
            title = f"{_STATISTICS[self._statistic]} over runs, "
            title += f"with its {CONFIDENCE:.0%} bootstrap interval"
            figure.legend(
                lines.values(), names, loc="outside upper center", title=title, frameon=False
            )
        curves.save(figure, path)

    def _read(self, folder: Path, config: Config) -> dict[str, Series]:
        if self._metric == "test_return":
            return read_test(folder)
        if self._metric in _METRICS:
            return read_episodes(folder, self._metric, self._axis)
        series = read_summaries(folder, self._axis).get(self._metric)
        return {config.level_name: series} if series else {}

    def _by_experiment(self, levels: Levels) -> dict[str, list[list[Series]]]:
        """Returns each experiment's runs, level by level."""
        played = (label for label in self._experiments if label in next(iter(levels.values())))
        return {label: [own[label] for own in levels.values()] for label in played}

    def _on_one_axis(self, levels: Levels, axes: Any) -> Levels:
        """Levels with unlike budgets are joined by the share of each one's that has passed."""
        ends = {
            name: max(series.positions[-1] for runs in own.values() for series in runs) or 1
            for name, own in levels.items()
        }
        if min(ends.values()) >= (1 - _FINAL_SHARE) * max(ends.values()):
            return levels
        axes.set_xlabel(f"Share of each level's {self._axis}", fontsize=9)
        return {
            name: {
                label: [Series(x / ends[name], y) for x, y in runs] for label, runs in own.items()
            }
            for name, own in levels.items()
        }

    def _draw_experiment(self, axes: Any, levels: Sequence[Sequence[Series]], colour: str) -> Any:
        """Covers only what every run has reached, so that no line jumps where one of them ends."""
        smoothed = [[series.smoothed() for series in runs] for runs in levels]
        start = max(series.positions[0] for runs in smoothed for series in runs)
        end = min(series.positions[-1] for runs in smoothed for series in runs)
        grid = np.linspace(start, end, _GRID_POINTS) if start < end else np.array([end])
        scores = [np.array([np.interp(grid, *series) for series in runs]) for runs in smoothed]
        return curves.draw_band(axes, grid, *estimate(scores, self._statistic), colour=colour)


def _stored_config(folder: RunFolder) -> Config:
    if (settings := folder.stored_settings()) is None:
        raise UserError(f"{folder.path} is not a run folder: it has no config.yaml.")
    return Config(**settings)


def _labels(configs: Mapping[Path, Config], group_by: Sequence[str]) -> dict[Path, str]:
    """Names each run by the settings in which the runs of one level differ."""
    for name in set(group_by) - FIELDS.keys():
        raise UserError(f"--group_by takes settings, and {name} is none.{suggestion(name, FIELDS)}")

    def label(config: Config, names: Sequence[str]) -> str:
        return ", ".join(f"{name}={getattr(config, name)}" for name in names) or "all runs"

    def count(names: Sequence[str]) -> int:
        return len({(config.level_name, label(config, names)) for config in configs.values()})

    if not group_by:
        group_by = [
            name for name in FIELDS if name not in _INCIDENTAL and count([name]) > count([])
        ]
        # What follows from a preset would give one experiment another name on each level.
        starts = (line for folder in configs for line in read_lines(folder / "starts.jsonl"))
        given = {name for start in starts for name in start.get("settings", ())}
        if count(chosen := [name for name in group_by if name in given]) == count(group_by):
            group_by = chosen
    return {folder: label(config, group_by) for folder, config in configs.items()}


def _normalized(levels: Levels, config: Config) -> tuple[Levels, str]:
    """Puts the levels' returns on one scale, and names it."""
    settings = config.select(ScoreSettings)
    zero, one = (suites.level_scores(dict.fromkeys(levels, (x,)), settings) for x in (0.0, 1.0))
    is_human = zero.keys() == levels.keys()
    result = {}
    for name, own in levels.items():
        if is_human:
            scale, shift = one[name] - zero[name], zero[name]
        else:
            seen = np.concatenate([x.smoothed().values for runs in own.values() for x in runs])
            scale = 1 / (np.ptp(seen) or 1)
            shift = -scale * seen.min()
        result[name] = {
            label: [Series(x, scale * y + shift) for x, y in runs] for label, runs in own.items()
        }
    return result, ", human-normalised" if is_human else ", min-max normalised"


def _final(series: Series) -> float:
    return series.values[series.positions >= (1 - _FINAL_SHARE) * series.positions[-1]].mean()


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _legend_entry(label: str, counts: set[int]) -> str:
    runs = " to ".join(map(str, sorted({min(counts), max(counts)})))
    name = f"{label} (n={runs})".replace("$", r"\$")
    return textwrap.fill(name, _LEGEND_WIDTH, break_long_words=False)
