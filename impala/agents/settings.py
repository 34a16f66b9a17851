"""The objects that agents take as settings, and the JSON form in which settings are saved."""

import dataclasses
import math
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from impala.config import user_code
from impala.errors import UserError
from impala.specs.spaces import Spaces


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


@dataclasses.dataclass
class EpsilonGreedy:
    """Takes a random action with a probability, epsilon, that falls with each training action.

    It falls by the fraction `decay` or, on the linear schedule, by that amount. After every
    `perturb_increase_every` actions, it rises by `perturb_increase_mag`.
    """

    eps_initial: float = 0.2
    decay: float = 0.0001
    decay_schedule: str = "compound"
    eps_min: float = 0.01
    perturb_increase_every: int = 0
    perturb_increase_mag: float = 0.0
    eps_current: float = dataclasses.field(init=False)
    steps: int = dataclasses.field(default=0, init=False)

    def __post_init__(self) -> None:
        if self.decay_schedule not in ("compound", "linear"):
            raise UserError(f"decay_schedule is compound or linear, not {self.decay_schedule!r}.")
        self.eps_current = self.eps_initial

    def select(
        self,
        greedy_option: Callable[[], Any],
        random_option: Callable[[], Any],
        training: bool = False,
        random: np.random.Generator | None = None,
    ) -> Any:
        if not training:
            return greedy_option()
        self.steps += 1
        fall = self.decay * (self.eps_current if self.decay_schedule == "compound" else 1)
        self.eps_current = max(self.eps_min, self.eps_current - fall)
        if self.perturb_increase_every and self.steps % self.perturb_increase_every == 0:
            self.eps_current += self.perturb_increase_mag
        explores = (random or np.random).random() < self.eps_current
        return random_option() if explores else greedy_option()


@dataclasses.dataclass
class ModelArchitecture:
    """An agent's network and learning rate.

    `torso` and `stacked_images` are the trainer's settings of those names. The torso `auto` is the
    Nature DQN network for images, and otherwise an MLP of `hidden_layers`.
    """

    hidden_layers: Sequence[int] = (128,)
    learning_rate: float = 0.001
    dueling: bool = False
    torso: str = "auto"
    activation: str = "relu"
    stacked_images: bool = True  # As the trainer's setting.


_SETTINGS_CLASSES = {
    cls.__name__: cls for cls in (EpsilonGreedy, ModelArchitecture, TrainingHistory)
}


def settings_of(holder: Any) -> dict[str, Any]:
    fields = (field.name for field in dataclasses.fields(holder) if field.init)
    return {name: encode(getattr(holder, name)) for name in fields}


def encode(value: Any) -> Any:
    """Returns a setting as JSON. An object is tagged with its class, under the key `part`."""
    if type(value) in _SETTINGS_CLASSES.values():
        return {"part": type(value).__name__, "settings": settings_of(value)}
    if isinstance(value, Spaces):
        return {"part": "Spaces", "settings": value.to_json()}
    if isinstance(value, Mapping):
        return {"part": "dict", "settings": {key: encode(item) for key, item in value.items()}}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(encode, value))
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    return _import_name(value)


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(decode, value))
    if not isinstance(value, dict):
        return value
    if value["part"] == "Spaces":
        return Spaces.from_json(value["settings"])
    settings = {name: decode(item) for name, item in value["settings"].items()}
    if value["part"] == ModelArchitecture.__name__:
        settings.setdefault("stacked_images", False)  # Format 1 flattened such images.
    return settings if value["part"] == "dict" else _SETTINGS_CLASSES[value["part"]](**settings)


def as_function(given: Callable[..., Any] | str, setting: str) -> Callable[..., Any]:
    """Returns a function, given it or its name. One that `load` would refuse is refused here."""
    if isinstance(given, str):
        name = given if ":" in given else ":".join(given.rsplit(".", 1))
        return user_code.resolve(name, setting, allow_main=True)
    if given.__module__ in sys.modules:  # A library's is, unlike code that was given to `exec`.
        user_code.check_callable(given, _import_name(given), setting)
    return given


def _import_name(function: Any) -> str:
    name = getattr(function, "__qualname__", "<")
    if "<" in name or hasattr(function, "__self__"):
        raise UserError(
            f"{function!r} cannot be saved with an agent. Settings are numbers, text, lists and "
            "mappings, or functions and classes defined at the top of a module."
        )
    return f"{function.__module__}:{name}"
