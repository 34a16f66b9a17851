"""Trains a team on a PettingZoo game, in cycles: rounds in which each agent acts once."""

import collections
import dataclasses
import json
import logging
import os
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from impala.agents.devices import import_tensorflow
from impala.agents.stored import FilePath, OwnFiles, as_file_name, set_aside
from impala.environments.level_checks import require_extra
from impala.environments.window import Window
from impala.errors import UserError
from impala.specs.trajectory import Nest
from impala.storage.files import refuse_later_format, write_json

STATE_FORMAT_VERSION = 1

_CYCLES_PER_SECOND = 45

Scores = dict[Any, float]


class CycleStep(NamedTuple):
    """One agent's action in a cycle, and its outcome as known at the end of that cycle."""

    action: Nest
    reward: float
    done: bool


class _Turn(NamedTuple):
    observation: Nest
    mask: Nest
    action: Nest = None


class PettingZooTask:
    """A PettingZoo game for a team.

    `state_size` and `action_size` are the first agent's observation shape and action space.
    """

    def __init__(self, env: Any) -> None:
        require_extra("pettingzoo", "pettingzoo")
        import pettingzoo.utils

        if isinstance(env, pettingzoo.ParallelEnv):
            env = pettingzoo.utils.parallel_to_aec(env)
        if not isinstance(env, pettingzoo.AECEnv):
            raise UserError(f"PettingZooTask takes a PettingZoo environment, not {env!r}.")
        self.env, self.agents = env, list(env.possible_agents)
        self.name = env.metadata.get("name", type(env.unwrapped).__name__)
        self.num_agents = len(self.agents)
        self.observation_spaces = {name: env.observation_space(name) for name in self.agents}
        self.action_spaces = {name: env.action_space(name) for name in self.agents}
        self.state_size = self.observation_spaces[self.agents[0]].shape
        self.action_size = self.action_spaces[self.agents[0]]
        self._seed: int | None = None

    def seed(self, seed: int) -> None:
        """Seeds the next reset."""
        self._seed = seed

    def reset(self) -> None:
        self.env.reset(seed=self._seed)
        self._seed = None

    def render(self) -> np.ndarray | None:
        return self.env.render() if self.env.render_mode else None

    def cycles(
        self, team: Any, eps: float, limit: int, learns: bool
    ) -> Iterator[dict[Any, CycleStep]]:
        """Plays an episode until any agent is done, and yields each cycle.

        A transition ends at its agent's next turn, so the team is given it during the next cycle.
        """
        self.reset()
        env, pending_rewards = self.env, dict.fromkeys(self.agents, 0.0)
        earlier: dict[Any, _Turn] = {}

        def look(name: Any) -> _Turn:
            return _Turn(env.observe(name), env.infos[name].get("action_mask"))

        def deliver_transition(name: Any, turns: dict[Any, _Turn], now: _Turn) -> None:
            before = turns.pop(name)
            if not learns:
                return
            masks = {} if before.mask is None else {"action_masks": (before.mask, now.mask)}
            outcome = pending_rewards[name], now.observation, env.terminations[name]
            team.step(name, before.observation, before.action, *outcome, **masks)
            if not turns:
                team.commit()

        def is_over() -> bool:
            return any(env.terminations.values()) or any(env.truncations.values())

        for cycle in range(1, limit + 1):
            turns: dict[Any, _Turn] = {}
            rewards = dict.fromkeys(self.agents, 0.0)
            while (name := env.agent_selection) not in turns and not is_over():
                now = look(name)
                if name in earlier:
                    deliver_transition(name, earlier, now)
                mask = {} if now.mask is None else {"action_mask": now.mask}
                turns[name] = now._replace(action=team.act(name, now.observation, eps, **mask))
                pending_rewards[name] = 0.0
                env.step(turns[name].action)
                for paid, reward in env.rewards.items():
                    pending_rewards[paid] += float(reward)
                    rewards[paid] += float(reward)
            actions = {name: turn.action for name, turn in turns.items()}
            ends = is_over() or cycle == limit
            for waiting in (earlier, turns) if ends else ():
                for name in list(waiting):
                    deliver_transition(name, waiting, look(name))
            earlier |= turns  # Whoever had no turn in this cycle still waits.
            flags = env.terminations, env.truncations
            yield {
                name: CycleStep(actions.get(name), reward, any(flag.get(name) for flag in flags))
                for name, reward in rewards.items()
            }
            if ends:
                return


class TensorboardLogger:
    def __init__(self, log_dir: FilePath = "runs") -> None:
        self.log_dir = log_dir
        self._summary = import_tensorflow().summary
        self._writer = self._summary.create_file_writer(os.fspath(log_dir))

    def log_value(self, name: str, value: float, step: int) -> None:
        self.log_values_dict("", {name: value}, step)

    def log_values_dict(self, name: str, values: Mapping[Any, float], step: int) -> None:
        with self._writer.as_default(step):
            for key, value in values.items():
                self._summary.scalar(f"{name}/{key}" if name else key, float(value))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


@dataclasses.dataclass(eq=False)
class MultiAgentCycleEnvRunner:
    """Trains a team, with logs, GIFs and saved states. An episode scores the sum over agents."""

    task: Any
    multi_agent: Any
    mode: str = "coop"
    max_iterations: int = 100_000
    _: dataclasses.KW_ONLY
    window_len: int = 100
    data_logger: Any = None
    state_dir: FilePath = "run_states"
    debug_log: bool = False

    def __post_init__(self) -> None:
        if (mode := self.mode) != "coop":
            raise UserError(f"The only mode is coop, not {mode!r}. For a contest use impala-train.")
        self.logger = logging.getLogger("impala")
        self.epsilon = 0.0
        self.frames: list[np.ndarray] = []  # Of the last episode, if it had `render_gif`.
        self._moves: list[tuple[int, dict[Any, CycleStep]]] = []
        self._window = Window(_CYCLES_PER_SECOND)
        self.reset()

    def __str__(self) -> str:
        return f"MultiAgentCycleEnvRunner<{self.task.name}, {self.multi_agent.name}>"

    def seed(self, seed: int) -> None:
        self.multi_agent.seed(seed)
        self.task.seed(seed)

    def reset(self) -> None:
        self.episode = self.iteration = 0
        self.all_scores: list[Scores] = []
        self.all_iterations: list[int] = []
        self.scores_window: collections.deque[float] = collections.deque(maxlen=self.window_len)
        self._own_files = OwnFiles()

    def interact_episode(
        self,
        eps: float = 0,
        max_iterations: int | None = None,
        render: bool = False,
        render_gif: bool = False,
        log_interaction_freq: int | None = None,
        learn: bool = True,
    ) -> tuple[Scores, int]:
        """Returns each agent's total reward, and the number of cycles."""
        scores: Scores = collections.defaultdict(float)
        limit, cycles = max_iterations or self.max_iterations, 0
        self.frames = []
        for moves in self.task.cycles(self.multi_agent, eps, limit, learn):
            self.iteration, cycles = self.iteration + 1, cycles + 1
            for name, move in moves.items():
                scores[name] += move.reward
            if render:
                self._window.show(self.task.render)
            if render_gif:
                if np.ndim(picture := self.task.render()) != 3:
                    raise UserError("A GIF needs an environment made with render_mode='rgb_array'.")
                self.frames.append(picture)
            if self.debug_log:
                self._moves.append((self.iteration, moves))
            if log_interaction_freq and cycles % log_interaction_freq == 0:
                self.log_data_interaction()
        return dict(scores), cycles

    def run(
        self,
        reward_goal: float = 100,
        max_episodes: int = 2000,
        eps_start: float = 1,
        eps_end: float = 0.01,
        eps_decay: float = 0.995,
        log_episode_freq: int = 1,
        gif_every_episodes: int | None = None,
        checkpoint_every: int | None = 200,
        force_new: bool = False,
    ) -> list[Scores]:
        """Goes on from the newest saved state, unless `force_new`. Returns the scores."""
        name = as_file_name(f"{self.task.name}_{self.multi_agent.name}")
        self.reset()
        self.epsilon = eps_start
        if not force_new:
            self.load_state(name)
        unreported = []
        while self.episode < max_episodes:
            records_gif = bool(gif_every_episodes and (self.episode + 1) % gif_every_episodes == 0)
            scores, cycles = self.interact_episode(self.epsilon, render_gif=records_gif)
            self.episode += 1
            self.all_scores.append(scores)
            self.all_iterations.append(cycles)
            self.scores_window.append(sum(scores.values()))
            self.epsilon = max(eps_end, self.epsilon * eps_decay)
            mean = statistics.fmean(self.scores_window)
            unreported.append((self.episode, self.epsilon, mean, cycles, scores))
            if log_episode_freq and self.episode % log_episode_freq == 0:
                self._report(unreported)
                unreported = []
            if records_gif:
                self._write_gif(OwnFiles().claim(f"gifs/{name}_e{self.episode}", ".gif"))
            has_won = len(self.scores_window) == self.window_len and mean >= reward_goal
            if has_won or (checkpoint_every and self.episode % checkpoint_every == 0):
                self.save_state(name)
            if has_won:
                break
        if unreported and log_episode_freq:
            self.log_episode_metrics(*zip(*unreported, strict=True))
        return self.all_scores

    def log_episode_metrics(
        self,
        episodes: Sequence[int],
        epsilons: Sequence[float],
        mean_scores: Sequence[float],
        iterations: Sequence[int],
        scores: Sequence[Scores],
    ) -> None:
        columns = {"epsilon": epsilons, "avg_score": mean_scores, "iterations": iterations}
        for index, episode in enumerate(episodes if self.data_logger else ()):
            for tag, values in columns.items():
                self.data_logger.log_value(f"episode/{tag}", values[index], episode)
            self.data_logger.log_values_dict("episode/score", scores[index], episode)

    def log_data_interaction(self) -> None:
        if self.data_logger is None:
            return self.logger.warning("There is no data_logger, so nothing is logged.")
        if hasattr(self.multi_agent, "log_metrics"):
            self.multi_agent.log_metrics(self.data_logger, self.iteration, full_log=False)
        records, self._moves = self._moves, []
        for iteration, moves in records:
            for name, move in moves.items():
                for tag, value in move._asdict().items() if move.action is not None else ():
                    values = {str(i): part for i, part in enumerate(np.ravel(value).tolist())}
                    self.data_logger.log_values_dict(f"{name}/{tag}", values, iteration)

    def save_state(self, name: str) -> None:
        """Saves the team and the progress. Another run's states of this name move to `earlier`."""
        folder, stem = Path(self.state_dir), f"{name}_e{self.episode}"
        folder.mkdir(parents=True, exist_ok=True)
        if (newest := self._newest_state(name)) and not self._own_files.has(newest):
            pattern = re.compile(rf"{re.escape(name)}_e\d+\.(json|agent.*)")
            set_aside([file for file in folder.iterdir() if pattern.fullmatch(file.name)], folder)
        self.multi_agent.save_state(str(folder / f"{stem}.agent"))
        state = {
            "format_version": STATE_FORMAT_VERSION,
            "tot_iterations": self.iteration,
            "episode": self.episode,
            "epsilon": self.epsilon,
            "score": self.all_scores[-1] if self.all_scores else None,
            "average_score": statistics.fmean(self.scores_window) if self.scores_window else None,
            "loss": self.multi_agent.loss,
        }
        # Written last, since a resume looks for this file.
        write_json(folder / f"{stem}.json", state, has_other_writers=True)
        self._own_files.record(folder / f"{stem}.json")

    def load_state(self, file_prefix: str) -> None:
        if not (newest := self._newest_state(file_prefix)):
            return self.logger.warning("Couldn't load state. Forcing restart.")
        try:
            state = json.loads(newest.read_bytes())
        except ValueError as error:
            advice = "Remove it to use the one before."
            raise UserError(f"{newest} is damaged ({error}). {advice}") from None
        refuse_later_format(newest, state.get("format_version", 1), STATE_FORMAT_VERSION)
        self.multi_agent.load_state(str(newest.with_suffix(".agent")))
        self._own_files.record(newest)
        self.episode, self.epsilon = state["episode"], state["epsilon"]
        self.iteration = state.get("tot_iterations", 0)
        if state["score"] is not None:
            self.all_scores.append(state["score"])
        if state["average_score"] is not None:
            self.scores_window.extend([state["average_score"]] * min(self.window_len, self.episode))

    def _newest_state(self, name: str) -> Path | None:
        pattern = re.compile(rf"{re.escape(name)}_e(\d+)\.json")
        files = Path(self.state_dir).glob("*.json")
        found = {int(match[1]): file for file in files if (match := pattern.fullmatch(file.name))}
        return found[max(found)] if found else None

    def _report(self, unreported: list[tuple[Any, ...]]) -> None:
        episode, epsilon, mean, cycles, _ = unreported[-1]
        losses = ", ".join(f"{name} {loss:.3g}" for name, loss in self.multi_agent.loss.items())
        print(
            f"Episode {episode} | {cycles} cycles | mean score {mean:.2f} | "
            f"losses: {losses or 'none yet'} | epsilon {epsilon:.3f}"
        )
        if self.data_logger:
            self.log_episode_metrics(*zip(*unreported, strict=True))
            self.log_data_interaction()

    def _write_gif(self, path: str) -> None:
        first, *rest = map(Image.fromarray, self.frames)
        first.save(
            path, save_all=True, append_images=rest, duration=1000 / _CYCLES_PER_SECOND, loop=0
        )
