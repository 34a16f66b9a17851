"""Agents as data: to compare, copy, send and save them. No file holds a pickle."""

import enum
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

import impala.agents
from impala.agents.devices import CPU
from impala.errors import UserError
from impala.runs.archives import DAMAGE, read_archive, write_archive
from impala.runs.folder import refuse_later_format

AGENT_FORMAT_VERSION = 1

Arrays = dict[str, np.ndarray]
FilePath = str | os.PathLike

_CLASSES: dict[str, type["Stored"]] = {}


class AgentType(enum.Enum):
    TQL = "tabular Q"
    DQN = "DQN"
    PPO = "PPO"
    MixedStrategyAgent = "mixed strategy"
    RANDOM = "random"
    LINEAR_Q = "linear Q"
    REINFORCE = "REINFORCE"
    ACTOR_CRITIC = "actor-critic"
    MADDPG = "MADDPG"
    IQL = "IQL"
    OTHER = "other"


class AgentData(NamedTuple):
    kind: str  # The name of the class.
    settings: dict[str, Any]  # JSON: what the constructor needs.
    facts: dict[str, Any]  # JSON: what has changed since.
    arrays: Arrays
    random: dict[str, Any]  # The generator's state, which equality leaves out.

    def equals(self, other: "AgentData") -> bool:
        return _as_text(self[:3]) == _as_text(other[:3]) and same_arrays(self.arrays, other.arrays)

    def build(self, on_cpu: bool = False) -> Any:
        found = _CLASSES.get(self.kind) or getattr(impala.agents, self.kind, None)
        if not (isinstance(found, type) and issubclass(found, Stored)):
            raise UserError(f"This agent is a {self.kind}. Import that class before loading it.")
        return found.from_data(self, CPU if on_cpu else None)

    def write(self, path: FilePath) -> None:
        description = {**self._asdict(), "format_version": AGENT_FORMAT_VERSION}
        write_archive(Path(path), description, self.arrays, has_other_writers=True)

    @classmethod
    def read(cls, path: FilePath) -> "AgentData":
        if not os.path.isfile(path):
            raise UserError(f"There is no saved agent at {path}. Check the path.")
        try:
            description, arrays = read_archive(Path(path))
            version, _ = description.pop("format_version"), description["kind"]
        except (*DAMAGE, TypeError):
            raise UserError(f"{path} is damaged, or is not a saved agent.") from None
        refuse_later_format(path, version, AGENT_FORMAT_VERSION)
        return cls(**{**description, "arrays": arrays})


class Stored:
    """Two agents are equal if their settings, weights, memories and histories are."""

    agent_type: ClassVar[AgentType] = AgentType.OTHER
    has_networks: ClassVar[bool] = False
    name: str
    device: str | None = None

    def __init_subclass__(cls) -> None:
        _CLASSES[cls.__name__] = cls

    def to_data(self) -> AgentData:
        raise NotImplementedError

    @classmethod
    def from_data(cls, data: AgentData, device: str | None) -> Self:
        """With no `device`, networks go where the setting `use_cuda` says."""
        raise NotImplementedError

    @classmethod
    def load(cls, path: FilePath) -> Self:
        agent = AgentData.read(path).build()
        if not isinstance(agent, cls):
            raise UserError(f"{path} holds a {type(agent).__name__}. Load it with that class.")
        return agent

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stored) and self.to_data().equals(other.to_data())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_data, (self.to_data(), self.device)


def same_arrays(some: Mapping[str, np.ndarray], others: Mapping[str, np.ndarray]) -> bool:
    return some.keys() == others.keys() and all(np.array_equal(some[k], others[k]) for k in some)


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """Copies arrays or variables."""
    return {f"{prefix}/{name}": np.asarray(array).copy() for name, array in arrays.items()}


def as_file_name(text: str) -> str:
    return text.replace(os.sep, "-").replace(":", "-")


def _as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=lambda number: number.tolist())
