"""Carries an agent to another process, in memory or through a file."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from impala.agents.stored import AgentData, FilePath, Saveable
from impala.errors import UserError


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
