"""Agents as data: to compare, copy, send and save them. No file holds a pickle."""

import enum
import functools
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

import impala.agents
from impala.agents import parts
from impala.agents.devices import CPU
from impala.agents.files import FilePath, OwnFiles, Stamp, stamp_of, unused
from impala.errors import UserError
from impala.storage.files import DAMAGE, read_archive, refuse_later_format, write_archive

logger = logging.getLogger("impala")

AGENT_FORMAT_VERSION = 2

Arrays = dict[str, np.ndarray]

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
    source: Stamp | None = None  # The file that it was read from.

    def equals(self, other: "AgentData") -> bool:
        return _as_text(self[:3]) == _as_text(other[:3]) and same_arrays(self.arrays, other.arrays)

    def build(self, on_cpu: bool = False) -> Any:
        found = _CLASSES.get(self.kind) or getattr(impala.agents, self.kind, None)
        if not (isinstance(found, type) and issubclass(found, Stored)):
            raise UserError(f"This agent is a {self.kind}. Import that class before loading it.")
        agent = found.from_data(self, CPU if on_cpu else None)
        agent._own_files.update([self.source] if self.source else ())
        return agent

    def write(self, path: FilePath, own_files: OwnFiles | None = None) -> None:
        """Replaces only `own_files`. It moves another agent aside, and refuses any other file."""
        own_files = OwnFiles() if own_files is None else own_files
        if os.path.exists(path) and os.path.getsize(path) and not own_files.has(path):
            if not _is_saved_agent(path):
                raise UserError(f"{path} exists, and is not a saved agent. Pass another path.")
            os.rename(path, earlier := unused(f"{path}.earlier"))
            logger.warning("The agent that was in %s is now in %s.", path, earlier)
        description = {**self._asdict(), "format_version": AGENT_FORMAT_VERSION}
        del description["source"]
        write_archive(Path(path), description, self.arrays, has_other_writers=True)
        own_files.record(path)

    @classmethod
    def read(cls, path: FilePath) -> "AgentData":
        if not os.path.isfile(path):
            raise UserError(f"There is no saved agent at {path}. Check the path.")
        source = stamp_of(path)
        try:
            description, arrays = read_archive(Path(path))
            version, _ = description.pop("format_version"), description["kind"]
        except (*DAMAGE, TypeError):
            raise UserError(f"{path} is damaged, or is not a saved agent.") from None
        refuse_later_format(path, version, AGENT_FORMAT_VERSION)
        return cls(**{**description, "arrays": arrays, "source": source})


class Stored:
    """Two agents are equal if their settings, weights, memories and histories are."""

    agent_type: ClassVar[AgentType] = AgentType.OTHER
    has_networks: ClassVar[bool] = False
    name: str
    device: str | None = None

    def __init_subclass__(cls) -> None:
        _CLASSES[cls.__name__] = cls

    @functools.cached_property
    def _own_files(self) -> OwnFiles:
        return OwnFiles()

    def to_data(self) -> AgentData:
        raise NotImplementedError

    @classmethod
    def from_data(cls, data: AgentData, device: str | None) -> Self:
        """With no `device`, networks go where the setting `use_cuda` says."""
        raise NotImplementedError

    @classmethod
    def load(cls, path: FilePath, **settings: Any) -> Self:
        """`settings` take the place of the saved ones, as when a wrapper has a new name."""
        data, given = AgentData.read(path), {k: parts.encode(x) for k, x in settings.items()}
        agent = data._replace(settings=data.settings | given).build()
        if not isinstance(agent, cls):
            raise UserError(f"{path} holds a {type(agent).__name__}. Load it with that class.")
        return agent

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stored) and self.to_data().equals(other.to_data())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_data, (self.to_data(), self.device)


def same_arrays(some: Mapping[str, np.ndarray], others: Mapping[str, np.ndarray]) -> bool:
    return some.keys() == others.keys() and all(
        np.array_equal(array, others[name], equal_nan=array.dtype.kind == "f")
        for name, array in some.items()
    )


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """Copies arrays or variables."""
    return {f"{prefix}/{name}": np.asarray(array).copy() for name, array in arrays.items()}


def as_file_name(text: str) -> str:
    return text.replace(os.sep, "-").replace(":", "-")


def _is_saved_agent(path: FilePath) -> bool:
    try:
        return "kind" in read_archive(Path(path))[0]
    except (*DAMAGE, TypeError):
        return False


def _as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=lambda number: number.tolist())
