"""The settings that agents take as objects, and the JSON form in which all settings are saved."""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from impala.agents.history import TrainingHistory
from impala.config import user_code
from impala.errors import UserError
from impala.specs.spaces import Spaces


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
