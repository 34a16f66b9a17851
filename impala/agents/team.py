"""The base class of teams: several agents that learn together and are saved as one."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import gymnasium
import numpy as np

from impala.agents.devices import device_for
from impala.agents.settings import encode
from impala.agents.stored import AgentData, Arrays, FilePath, Saveable
from impala.environments.level_checks import require_known_keys
from impala.errors import UserError
from impala.specs.spaces import Spaces

_OLDER_NAMES = {
    "state_size": "obs_space",
    "action_size": "action_space",
    "agent_number": "num_agents",
}
_SHARED = {"agent_names": None, "device": None, "use_cuda": True, "seed": None}


class Team(Saveable):
    """Agents that `act`, take their transitions in `step`, and learn at `commit`.

    Each of `obs_space` and `action_space` is one space or size for all agents, a list with one for
    each, or a mapping from their names. Without names, agents are numbered as they first act.
    """

    has_networks = True
    defaults: ClassVar[Mapping[str, Any]]

    def __init__(
        self,
        obs_space: Any = None,
        action_space: Any = None,
        num_agents: int | None = None,
        **config: Any,
    ) -> None:
        given = {"obs_space": obs_space, "action_space": action_space, "num_agents": num_agents}
        given |= {new: config.pop(old) for old, new in _OLDER_NAMES.items() if old in config}
        require_known_keys(config, [*self.defaults, *_SHARED], type(self).__name__)
        self.config = config = {**self.defaults, **_SHARED, **config}
        observations, actions = given["obs_space"], given["action_space"]
        names = config.pop("agent_names") or (observations if type(observations) is dict else ())
        self._names: list[Any] = list(names)
        self.num_agents: int = given["num_agents"] or len(self._names)
        if not self.num_agents or len(self._names) > self.num_agents:
            raise UserError("Pass num_agents, and a name for each in agent_names or for none.")
        self.spaces = [
            Spaces(_box(observation, np.inf), self._action_space(action), False)
            for observation, action in zip(*map(self._each, (observations, actions)), strict=True)
        ]
        if (device := config.pop("device")) is not None:
            config["use_cuda"] = "cpu" not in str(device).lower()
        self.device = self.device or device_for(config["use_cuda"])
        config["seed"] = secrets.randbelow(2**30) if config["seed"] is None else config["seed"]
        self.iteration = 0
        self.loss: dict[str, float] = {}
        self._random = np.random.default_rng(config["seed"])
        self._learners = self._build()

    @property
    def agents(self) -> dict[Any, Any]:
        unnamed = (f"agent_{seat}" for seat in range(len(self._names), self.num_agents))
        return dict(zip([*self._names, *unnamed], self._learners, strict=True))

    def seed(self, seed: int) -> None:
        """Seeds exploration and sampling. A team that has not played draws its weights again."""
        self._random = np.random.default_rng(seed)
        if not self.iteration:
            self.config["seed"] = seed
            self._learners = self._build()

    def log_metrics(self, data_logger: Any, step: int, full_log: bool = False) -> None:
        for name, value in self.loss.items():
            tag = "loss/critic" if name == "critic" else f"{name}/loss"
            data_logger.log_value(tag, value, step)

    def save_state(self, path: FilePath) -> None:
        self.to_data().write(path, self._own_files)

    def load_state(self, path: FilePath) -> None:
        data, own = AgentData.read(path), self.to_data()
        if data.kind != own.kind or _shapes(data.arrays) != _shapes(own.arrays):
            raise UserError(f"{path} holds other networks. Use another state_dir, or force_new.")
        self._restore_data(data)
        self._own_files.record(path)

    def to_data(self) -> AgentData:
        settings = {name: encode(value) for name, value in self.config.items()}
        settings["spaces"] = [own.to_json() for own in self.spaces]
        facts = {"iteration": self.iteration, "names": list(self._names), "loss": dict(self.loss)}
        return self._as_data(settings, facts, self._arrays())

    @classmethod
    def from_data(cls, data: AgentData, device: str | None) -> Self:
        settings = dict(data.settings)
        observations, actions, _ = zip(*map(Spaces.from_json, settings.pop("spaces")), strict=True)
        team = cls.on_device(device, list(observations), list(actions), len(actions), **settings)
        team._restore_data(data)
        return team

    def _restore_data(self, data: AgentData) -> None:
        self.iteration, self._names = data.facts["iteration"], list(data.facts["names"])
        self.loss = dict(data.facts["loss"])
        self._random.bit_generator.state = data.random
        self._restore(data.arrays)

    def _seat_of(self, name: Any) -> int:
        if name not in self._names:
            if len(self._names) == self.num_agents:
                raise UserError(f"{name} is not one of the agents {self._names}. Check num_agents.")
            self._names.append(name)
        return self._names.index(name)

    def _is_update_due(self, stored: int) -> bool:
        config = self.config
        is_warm = self.iteration >= config["warm_up"] and stored > config["batch_size"]
        return is_warm and self.iteration % config["update_freq"] == 0

    def _each(self, spaces: Any) -> Sequence[Any]:
        if type(spaces) is dict:
            spaces = [spaces[name] for name in self._names]
        if not isinstance(spaces, list):
            spaces = [spaces] * self.num_agents
        if len(spaces) != self.num_agents or any(space is None for space in spaces):
            raise UserError(f"Pass one space for all, or one for each of {self.num_agents} agents.")
        return spaces

    def _action_space(self, given: Any) -> gymnasium.Space:
        return _box(given, 1.0)

    def _build(self) -> list[Any]:
        raise NotImplementedError

    def _arrays(self) -> Arrays:
        raise NotImplementedError

    def _restore(self, arrays: Arrays) -> None:
        raise NotImplementedError


def _box(given: Any, bound: float) -> gymnasium.Space:
    if isinstance(given, gymnasium.Space):
        return given
    return gymnasium.spaces.Box(-bound, bound, np.atleast_1d(given).tolist())


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items() if "replay/" not in name}
