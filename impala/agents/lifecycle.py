"""An agent in its own environment: episodes, training and saving."""

import itertools
import os
import time
from typing import TYPE_CHECKING, Any

import gymnasium

from impala.agents import parts
from impala.agents.devices import VirtualGPU
from impala.agents.files import FilePath, numbered
from impala.agents.history import EpisodeReport
from impala.agents.stored import AgentData, as_file_name
from impala.errors import UserError

if TYPE_CHECKING:
    from impala.agents.presets import Preset


class Lifecycle:
    """A part of `Agent`, whose attributes it uses."""

    @property
    def env(self: Any) -> gymnasium.Env:
        if not self.env_spec:
            raise UserError(f"{self.name} was built for a task. Play it with task.run_episode.")
        return self.env_builder.env

    def play_episode(
        self: Any, max_episode_steps: int = 500, training: bool = False, render: bool = True
    ) -> EpisodeReport:
        """The limit takes the place of the environment's own."""
        if max_episode_steps < 1:
            raise UserError(f"max_episode_steps must be at least 1, not {max_episode_steps}.")
        self.check_ready()
        self.reset()
        started, env, total = time.monotonic(), self.env, 0.0
        state, info = env.reset(seed=int(self._random.integers(2**31)))
        for frames in range(1, max_episode_steps + 1):
            mask = info.get("action_mask")
            action = self.get_action(state, training, mask)
            following, reward, done, truncated, info = env.step(action)
            truncated = truncated or frames == max_episode_steps
            masks = mask, info.get("action_mask")
            self.handle_experience(
                state, action, reward, following, done, truncated, masks, training
            )
            state, total = following, total + float(reward)
            if render:
                self.env_builder.render()
            if done or truncated:
                break
        epsilon = self.eps.eps_current if training and hasattr(self, "eps") else None
        return EpisodeReport(frames, time.monotonic() - started, total, epsilon)

    def train(
        self: Any,
        n_episodes: int = 10000,
        max_episode_steps: int = 500,
        verbose: bool = True,
        render: bool = True,
        checkpoint_every: int = 0,
        update_every: int = 1,
    ) -> None:
        """Episodes count from 0. Those whose index `update_every` divides end with an update."""
        history = self.training_history
        for index in range(n_episodes):
            history.append(self.play_episode(max_episode_steps, training=True, render=render))
            if update_every and index % update_every == 0:
                self._after_episode_update()
            if checkpoint_every and index and index % checkpoint_every == 0:
                self.save()
            if verbose:
                print(f"{self.name}, episode {len(history.history)}: {history.history[-1]}")
                if history.plotting_on and len(history.history) % history.plot_every == 0:
                    history.plot()

    def save(self: Any, path: FilePath | None = None) -> str:
        """Writes one file, and returns its path.

        That is by default `<name>_<env_spec>`, with a number after it if the name is taken.
        """
        data = self.to_data()
        path = path or self._own_files.claim(_default_path(self.name, self.env_spec))
        data.write(path, self._own_files)
        return os.fspath(path)

    @classmethod
    def example(
        cls: Any,
        config: "Preset",
        render: bool = True,
        n_episodes: int = 500,
        max_episode_steps: int = 500,
        checkpoint_every: int = 100,
        **train_options: Any,
    ) -> Any:
        """Trains and saves the preset's agent. It goes on from the saved one, if there is one."""
        if cls.has_networks:
            VirtualGPU(config.gpu_memory)
        settings = config.build()
        path = _saved_example(settings)
        agent = cls.load(path) if path else cls(**settings)
        options = {"render": render, "checkpoint_every": checkpoint_every, **train_options}
        agent.train(n_episodes, max_episode_steps, **options)
        agent.save()
        return agent

    def _after_episode_update(self) -> None:
        pass


def _saved_example(settings: dict[str, Any]) -> str | None:
    """Presets that differ only in their wrappers, as Pong's modes do, share a default path."""
    paths = numbered(_default_path(settings["name"], settings["env_spec"]))
    wrappers = parts.encode(settings.get("env_wrappers", ()))
    for path in filter(os.path.getsize, itertools.takewhile(os.path.exists, paths)):
        if AgentData.read(path).settings.get("env_wrappers") == wrappers:
            return path
    return None


def _default_path(name: str, env_spec: str | None) -> str:
    return f"{name}_{as_file_name(env_spec or 'task')}"
