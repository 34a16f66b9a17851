"""Agents as plain data, to compare, copy, send and save. No save overwrites another's file."""

import enum
import functools
import itertools
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

import impala.agents
from impala.agents.devices import CPU
from impala.agents.settings import encode
from impala.config.paths import unused
from impala.errors import UserError
from impala.storage.files import (
    DAMAGE,
    read_archive,
    read_description,
    refuse_later_format,
    write_archive,
)

logger = logging.getLogger("impala")

AGENT_FORMAT_VERSION = 2

FilePath = str | os.PathLike
FileVersion = tuple[int, ...]
Arrays = dict[str, np.ndarray]

# The former names of hash functions, which saved agents hold, and their present ones.
_MOVED = dict.fromkeys(
    (f"impala.environments.games.rock_paper_scissors{dot}number_state" for dot in ":."),
    "impala.agents.rock_paper_scissors:number_state",
)
_CLASSES: dict[str, type["Saveable"]] = {}


def version_of(path: FilePath) -> FileVersion:
    """Returns a value that changes whenever the file is rewritten or replaced."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size


class OwnFiles(set[FileVersion]):
    """The files that one object has written or was loaded from, which it alone may replace."""

    def has(self, path: FilePath) -> bool:
        return os.path.exists(path) and version_of(path) in self

    def record(self, path: FilePath) -> None:
        self.add(version_of(path))

    def claim(self, stem: str, suffix: str = "") -> str:
        """Returns the first of the `numbered` paths that is its own or free, and reserves it."""
        Path(stem).parent.mkdir(parents=True, exist_ok=True)
        paths = numbered(stem, suffix)
        while not self.has(path := next(paths)):
            try:
                Path(path).touch(exist_ok=False)  # Another process may be choosing too.
            except FileExistsError:
                continue
            self.record(path)
            if path != stem + suffix:
                logger.warning("%s%s is taken, so this one is %s.", stem, suffix, path)
            break
        return path


def numbered(stem: str, suffix: str = "") -> Iterator[str]:
    """Yields `stem`, `stem_2`, `stem_3` and so on, each with the suffix."""
    yield stem + suffix
    yield from (f"{stem}_{number}{suffix}" for number in itertools.count(2))


def set_aside(files: Iterable[Path], folder: Path) -> None:
    """Moves files of `folder` into a new folder inside it: `earlier`, `earlier-2` and so on."""
    earlier = unused(folder / "earlier")
    earlier.mkdir()
    for file in files:
        file.rename(earlier / file.name)
    logger.warning("What was saved in %s before is now in %s.", folder, earlier)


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
    """Everything that a saved agent's file holds."""

    kind: str  # The name of the class.
    settings: dict[str, Any]  # JSON: what the constructor needs.
    facts: dict[str, Any]  # JSON: progress, such as the history and the current epsilon.
    arrays: Arrays
    random: dict[str, Any]  # The generator's state, which equality leaves out.
    source: FileVersion | None = None  # The file that it was read from.

    def equals(self, other: "AgentData") -> bool:
        return _as_text(self[:3]) == _as_text(other[:3]) and same_arrays(self.arrays, other.arrays)

    def build(self, on_cpu: bool = False) -> Any:
        found = _CLASSES.get(self.kind) or getattr(impala.agents, str(self.kind), None)
        if not (isinstance(found, type) and issubclass(found, Saveable)):
            raise UserError(f"This agent is a {self.kind}. Import that class before loading it.")
        agent = found.from_data(self, CPU if on_cpu else None)
        agent._own_files.update([self.source] if self.source else ())
        return agent

    def write(self, path: FilePath, own_files: OwnFiles | None = None) -> None:
        """Overwrites only `own_files`. Another agent's file is renamed, and any other refused."""
        own_files = OwnFiles() if own_files is None else own_files
        if os.path.exists(path) and os.path.getsize(path) and not own_files.has(path):
            if not _is_saved_agent(path):
                raise UserError(f"{path} exists, and is not a saved agent. Pass another path.")
            os.rename(path, earlier := unused(Path(f"{path}.earlier")))
            logger.warning("The agent that was in %s is now in %s.", path, earlier)
        description = {**self._asdict(), "format_version": AGENT_FORMAT_VERSION}
        del description["source"]
        write_archive(Path(path), description, self.arrays, has_other_writers=True)
        own_files.record(path)

    @classmethod
    def read(cls, path: FilePath) -> "AgentData":
        if not os.path.isfile(path):
            raise UserError(f"There is no saved agent at {path}. Check the path.")
        source = version_of(path)
        try:
            description, arrays = read_archive(Path(path))
            version, _ = description.pop("format_version"), description["kind"]
        except (*DAMAGE, TypeError):
            raise UserError(f"{path} is damaged, or is not a saved agent.") from None
        refuse_later_format(path, version, AGENT_FORMAT_VERSION)
        if (name := description["settings"].get("hash_function")) in _MOVED:
            description["settings"]["hash_function"] = _MOVED[name]
        return cls(**{**description, "arrays": arrays, "source": source})


class Saveable:
    """An agent or team that converts to `AgentData`. Two are equal if their data is."""

    agent_type: ClassVar[AgentType] = AgentType.OTHER
    has_networks: ClassVar[bool] = False
    name: str
    device: str | None = None
    _random: np.random.Generator

    def __init_subclass__(cls) -> None:
        _CLASSES[cls.__name__] = cls

    @functools.cached_property
    def _own_files(self) -> OwnFiles:
        return OwnFiles()

    def to_data(self) -> AgentData:
        raise NotImplementedError

    def _as_data(
        self, settings: dict[str, Any], facts: dict[str, Any], arrays: Arrays
    ) -> AgentData:
        random = dict(self._random.bit_generator.state)
        return AgentData(type(self).__name__, settings, facts, arrays, random)

    @classmethod
    def on_device(cls, device: str | None, /, *arguments: Any, **settings: Any) -> Self:
        """Builds an agent whose networks are on `device` or, if None, where `use_cuda` says."""
        agent = cls.__new__(cls)
        agent.device = device
        cls.__init__(agent, *arguments, **settings)
        return agent

    @classmethod
    def from_data(cls, data: AgentData, device: str | None) -> Self:
        raise NotImplementedError

    @classmethod
    def load(cls, path: FilePath, **settings: Any) -> Self:
        """`settings` take the place of the saved ones, as when a wrapper has a new name."""
        data, given = AgentData.read(path), {k: encode(x) for k, x in settings.items()}
        agent = data._replace(settings=data.settings | given).build()
        if not isinstance(agent, cls):
            raise UserError(f"{path} holds a {type(agent).__name__}. Load it with that class.")
        return agent

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Saveable) and self.to_data().equals(other.to_data())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_data, (self.to_data(), self.device)


def same_arrays(some: Mapping[str, np.ndarray], others: Mapping[str, np.ndarray]) -> bool:
    return some.keys() == others.keys() and all(
        np.array_equal(array, others[name], equal_nan=array.dtype.kind == "f")
        for name, array in some.items()
    )


def flatten_groups(groups: Mapping[Any, Mapping[str, Any]]) -> Arrays:
    """Returns a copy of each array or variable, under the name `group/name`."""
    return {
        f"{group}/{name}": np.asarray(array).copy()
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }


def as_file_name(text: str) -> str:
    return text.replace(os.sep, "-").replace(":", "-")


def _is_saved_agent(path: FilePath) -> bool:
    try:
        return "kind" in read_description(Path(path))
    except (*DAMAGE, TypeError):
        return False


def _as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=lambda number: number.tolist())


class AgentHook:
    """A copy of `agent` as it is now, which can be pickled.

    Attributes:
        agent: That copy, with its networks on the CPU. A hook with a `save_path` has none.
    """

    def __init__(self, agent: Saveable, save_path: FilePath | None = None) -> None:
        if not isinstance(agent, Saveable):
            raise UserError(f"AgentHook takes an agent of impala.agents, not {type(agent)}.")
        self._hold(agent, agent.to_data(), save_path)

    @classmethod
    def frozen(cls, agent: Any, save_path: FilePath | None = None) -> "AgentHook":
        """Returns a hook of a copy that plays but does not learn."""
        hook = cls.__new__(cls)
        hook._hold(agent, agent.frozen_data(), save_path)
        return hook

    def __getattr__(self, name: str) -> Any:
        if name != "agent" or self._data is None:
            raise AttributeError(f"This hook has no {name}. Use AgentHook.unhook(hook).")
        self.agent = self._data.build(on_cpu=True)
        return self.agent

    def data(self) -> AgentData:
        if "agent" in vars(self):  # The caller may have changed it.
            return self.agent.to_data()
        return self._data or AgentData.read(self.save_path or "")

    def unhook(self, use_cuda: bool | None = None) -> Any:
        """Returns a new agent. `use_cuda` replaces that setting, if the agent has networks."""
        data = self.data()
        if use_cuda is not None and self._has_networks:
            data = data._replace(settings={**data.settings, "use_cuda": use_cuda})
        return data.build()

    def _hold(self, agent: Saveable, data: AgentData, save_path: FilePath | None) -> None:
        self.name, self.type, self.save_path = agent.name, agent.agent_type, save_path
        self._has_networks = agent.has_networks
        self._data = None if save_path else data
        if save_path:
            data.write(save_path, agent._own_files)


def load_population_from_path(
    path: FilePath, file_extension: str = "pt", sort_fn: Callable[[str], Any] | None = None
) -> list[Any]:
    """Returns a folder's agents, in the order of the numbers in their names or of `sort_fn`."""
    if not Path(path).is_dir():
        raise UserError(f"{path} is not a folder. Check the path.")
    ending = f".{file_extension.lstrip('.')}"
    files = [str(file) for file in Path(path).iterdir() if file.name.endswith(ending)]
    return [AgentData.read(file).build() for file in sorted(files, key=sort_fn or _by_numbers)]


def _by_numbers(name: str) -> list[Any]:
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", name))]
