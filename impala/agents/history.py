"""The rewards and lengths of an agent's training episodes, and plots of them."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from impala.errors import UserError


class EpisodeReport(NamedTuple):
    frames: int
    time_taken: float
    total_reward: float
    epsilon_used: float | None = None

    def __str__(self) -> str:
        epsilon = "" if self.epsilon_used is None else f", epsilon {self.epsilon_used:.3f}"
        played = f"{self.frames} frames and {self.time_taken:.2f} s"
        return f"reward {self.total_reward:g} in {played}{epsilon}"


@dataclasses.dataclass
class TrainingHistory:
    plotting_on: bool = False
    plot_every: int = 50
    rolling_average: int = 10
    agent_name: str = "Agent"
    history: list[EpisodeReport] = dataclasses.field(default_factory=list, init=False, repr=False)

    @property
    def total_frames(self) -> int:
        return sum(self.get_metric("frames"))

    @property
    def current_performance(self) -> float:
        """The mean reward of the last `rolling_average` episodes; NaN before the first."""
        recent = [report.total_reward for report in self.history[-self.rolling_average :]]
        return statistics.fmean(recent) if recent else math.nan

    def append(self, report: EpisodeReport) -> None:
        self.history.append(report)

    def get_metric(self, name: str = "total_reward") -> list[Any]:
        if name not in EpisodeReport._fields:
            raise UserError(f"The metrics are {', '.join(EpisodeReport._fields)}, not {name!r}.")
        return [getattr(report, name) for report in self.history]

    def plot(self, metrics: Sequence[str] | str = ("total_reward", "frames")) -> Any:
        """Returns a Matplotlib figure, and shows it without waiting if there is a display."""
        from matplotlib import pyplot

        names = [metrics] if isinstance(metrics, str) else metrics
        figure = pyplot.figure(self.agent_name, clear=True, layout="constrained")
        panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
        for axes, name in zip(panels, names, strict=True):
            values = np.array(self.get_metric(name), float)
            axes.plot(values, color="C0", alpha=0.3, label="Each episode")
            window = self.rolling_average
            axes.plot(trailing_means(values, window), color="C0", label=f"Mean of {window}")
            axes.set_ylabel(name.replace("_", " ").capitalize())
        panels[0].set_title(self.agent_name, loc="left", parse_math=False)
        panels[0].legend(frameon=False)
        panels[-1].set_xlabel("Episode")
        if figure.canvas.required_interactive_framework:
            pyplot.pause(0.001)
        return figure


def trailing_means(values: np.ndarray, window: int) -> np.ndarray:
    totals, ends = np.append(0, np.cumsum(values)), np.arange(1, len(values) + 1)
    starts = np.maximum(0, ends - window)
    return (totals[ends] - totals[starts]) / (ends - starts)
