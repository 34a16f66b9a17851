"""Trains several agents of one preset, each in its own process, and compares them."""

import dataclasses
import json
import logging
import math
import os
import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import loky
import numpy as np

from impala.agents.base import Agent
from impala.agents.devices import VirtualGPU, accelerator
from impala.agents.settings import trailing_means
from impala.agents.stored import FilePath, OwnFiles, as_file_name, set_aside
from impala.errors import RunError, UserError
from impala.storage.files import refuse_later_format, write_json

logger = logging.getLogger("impala")

EXPERIMENT_FORMAT_VERSION = 2

_OPTIONS = {"n_episodes": 500, "max_episode_steps": 500, "render": False, "verbose": False}


@dataclasses.dataclass
class AgentExperiment:
    """Trains `n_reps` agents with the settings that `agent_config.build()` returns.

    Attributes:
        agents: Those that finished, each also saved as `<name>_<run>_<repeat>_<env_spec>`.
        failures: The error of each repeat that did not. Once loaded, a `RunError` with its text.
    """

    agent_class: type[Agent]
    agent_config: Any
    name: str = "unnamed_experiment"
    n_reps: int = 5
    n_jobs: int = 1
    training_options: Mapping[str, Any] | None = None
    gpu_memory_per_agent: int = 512

    def __post_init__(self) -> None:
        if self.n_reps < 1 or self.n_jobs < 1:
            raise UserError("n_reps and n_jobs must be at least 1.")
        self.training_options = {**_OPTIONS, **(self.training_options or {})}
        self.agents: list[Agent] = []
        self.failures: dict[int, BaseException] = {}
        self._own_files = OwnFiles()

    @property
    def agent_scores(self) -> list[float]:
        return [agent.training_history.current_performance for agent in self._finished()]

    @property
    def best_agent(self) -> Agent:
        return self._finished()[np.argmax(self.agent_scores)]

    @property
    def worst_agent(self) -> Agent:
        return self._finished()[np.argmin(self.agent_scores)]

    def run(self) -> None:
        """A repeat whose process dies is tried once more, alone."""
        run = secrets.token_hex(3)
        Path(self.name).parent.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(self.n_jobs) as threads:
            outcomes = list(threads.map(lambda rep: self._try(run, rep), range(self.n_reps)))
        self.agents, self.failures, self._own_files = [], {}, OwnFiles()
        for rep, outcome in enumerate(outcomes):
            if isinstance(outcome, loky.BrokenProcessPool):
                outcome = self._try(run, rep)
            if isinstance(outcome, BaseException):
                logger.warning("Repeat %d of %s failed: %r", rep, self.name, outcome)
                self.failures[rep] = outcome
            else:
                self.agents.append(self.agent_class.load(outcome))
                self.agents[-1].unready()
        if not self.agents:
            raise RunError(f"Every repeat failed: {self.failures[0]!r}") from self.failures[0]
        self.plot()
        self.best_agent.save(self._own_files.claim(f"{self._stem()}_best"))

    def plot(self, err: str = "range") -> Any:
        """Writes `<name>_<env_spec>.png`, with a number if that name is taken.

        The band spans the agents' range or, for any other `err`, one standard deviation.
        """
        from matplotlib.figure import Figure

        rewards = np.array([agent.training_history.get_metric() for agent in self._finished()])
        mean, deviation = rewards.mean(0), rewards.std(0)
        band = rewards.min(0), rewards.max(0), "Lowest to highest"
        if err != "range":
            band = mean - deviation, mean + deviation, "One standard deviation"
        figure = Figure((8, 4.5), layout="constrained")
        axes, window = figure.add_subplot(), math.ceil(0.05 * len(mean))
        axes.fill_between(range(len(mean)), *band[:2], alpha=0.2, linewidth=0, label=band[2])
        axes.plot(mean, linewidth=1, label=f"Mean of {len(rewards)} agents")
        for label, pick in ("Best", np.argmax), ("Worst", np.argmin):
            smooth = trailing_means(rewards[pick(self.agent_scores)], window)
            axes.plot(smooth, linestyle="--", label=f"{label}, over {window} episodes")
        axes.set(xlabel="Episode", ylabel="Total reward")
        axes.set_title(Path(self._stem()).name, loc="left", parse_math=False)
        figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
        figure.savefig(path := self._own_files.claim(self._stem(), ".png"), dpi=120)
        self._own_files.record(path)
        return figure

    def save(self, fn: FilePath) -> None:
        """Writes the folder `fn`, which holds the agents, their scores and the failures.

        Another experiment that is there moves to a folder inside it.
        """
        scores, folder, file = self.agent_scores, Path(fn), Path(fn, "experiment.json")
        if file.exists() and not self._own_files.has(file):
            set_aside([file, *filter(Path.exists, _read(folder)[1])], folder)
        for index, agent in enumerate(self.agents):
            agent.save(folder / f"agent_{index}")
        kept = "name", "n_reps", "n_jobs", "training_options", "gpu_memory_per_agent"
        description = {
            "format_version": EXPERIMENT_FORMAT_VERSION,
            "settings": {name: getattr(self, name) for name in kept},
            "agent_scores": scores,
            "failures": {rep: _as_text(error) for rep, error in self.failures.items()},
        }
        write_json(file, description)
        self._own_files.record(file)

    @classmethod
    def load(cls, fn: FilePath, agent_config: Any = None) -> "AgentExperiment":
        """Returns the saved results. To `run` again, it needs `agent_config`."""
        description, files = _read(fn)
        agents = list(map(Agent.load, files))
        experiment = cls(type(agents[0]), agent_config, **description["settings"])
        failures = description.get("failures")
        if failures is None:  # Format 1 shows only which repeats have no agent.
            finished = {agent.name.rpartition("_")[2] for agent in agents}
            missing = (rep for rep in range(experiment.n_reps) if str(rep) not in finished)
            failures = dict.fromkeys(missing, "Its error was not saved.")
        experiment.agents = agents
        experiment.failures = {int(rep): RunError(text) for rep, text in failures.items()}
        experiment._own_files.record(Path(fn, "experiment.json"))
        return experiment

    def _try(self, run: str, rep: int) -> str | BaseException:
        settings = self.agent_config.build() | {"name": f"{self.name}_{run}_{rep}"}
        if settings.get("seed") is not None:
            settings["seed"] += rep
        arguments = self.agent_class, settings, self.training_options, self.gpu_memory_per_agent
        # A pool for each, since one dead process breaks a whole pool.
        with loky.ProcessPoolExecutor(1) as pool:
            future = pool.submit(_train, *arguments)
            return future.exception() or future.result()

    def _finished(self) -> list[Agent]:
        if not self.agents:
            raise UserError(f"{self.name} has no results yet. Call run() first.")
        return self.agents

    def _stem(self) -> str:
        return f"{self.name}_{as_file_name(self._finished()[0].env_spec or '')}"


def _read(folder: FilePath) -> tuple[dict[str, Any], list[Path]]:
    """Returns a saved experiment's description, and the paths of its agents."""
    try:
        description = json.loads(Path(folder, "experiment.json").read_bytes())
        refuse_later_format(folder, description["format_version"], EXPERIMENT_FORMAT_VERSION)
        count = len(description["agent_scores"])
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder} holds no saved experiment in experiment.json: {_as_text(error)}. Pass "
            "another folder."
        ) from None
    return description, [Path(folder, f"agent_{index}") for index in range(count)]


def _as_text(error: BaseException) -> str:
    return str(error) if isinstance(error, RunError) else f"{type(error).__name__}: {error}"


def _train(
    agent_class: type[Agent], settings: dict[str, Any], options: dict[str, Any], gpu_memory: int
) -> str:
    if agent_class.has_networks and accelerator():
        VirtualGPU(gpu_memory)
    agent = agent_class(**settings)
    agent.train(**options)
    return os.path.abspath(agent.save())
