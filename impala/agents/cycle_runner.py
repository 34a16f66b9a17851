"""Trains a team on a PettingZoo task, with logs, GIFs and saved states."""

import collections
import json
import logging
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from impala.agents.cycle_task import Move
from impala.agents.files import FilePath, OwnFiles, set_aside
from impala.agents.stored import as_file_name
from impala.agents.window import Window
from impala.errors import UserError
from impala.storage.files import refuse_later_format, write_json

STATE_FORMAT_VERSION = 1

_CYCLES_PER_SECOND = 45

Scores = dict[Any, float]


class MultiAgentCycleEnvRunner:
    """An episode's score is the sum over its agents."""

    def __init__(
        self,
        task: Any,
        multi_agent: Any,
        mode: str = "coop",
        max_iterations: int = 100_000,
        *,
        window_len: int = 100,
        data_logger: Any = None,
        state_dir: FilePath = "run_states",
        debug_log: bool = False,
    ) -> None:
        if mode != "coop":
            raise UserError(f"The only mode is coop, not {mode!r}. For a contest use impala-train.")
        self.task, self.multi_agent, self.mode = task, multi_agent, mode
        self.max_iterations, self.window_len = max_iterations, window_len
        self.data_logger, self.state_dir = data_logger, state_dir
        self.logger = logging.getLogger("impala")
        self.epsilon = 0.0
        self.frames: list[np.ndarray] = []  # Of the last episode, if it was to keep them.
        self._debug_log = debug_log
        self._moves: list[tuple[int, dict[Any, Move]]] = []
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
                self.frames.append(self._picture())
            if self._debug_log:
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
            films = bool(gif_every_episodes and (self.episode + 1) % gif_every_episodes == 0)
            scores, cycles = self.interact_episode(self.epsilon, render_gif=films)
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
            if films:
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
        """States of this name that it does not go on from are first moved to a folder."""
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
        # It comes second, since it is what a resume looks for.
        write_json(folder / f"{stem}.json", state, has_other_writers=True)
        self._own_files.record(folder / f"{stem}.json")

    def load_state(self, file_prefix: str) -> None:
        if not (newest := self._newest_state(file_prefix)):
            return self.logger.warning("Couldn't load state. Forcing restart.")
        state = _read_state(newest)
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

    def _picture(self) -> np.ndarray:
        if np.ndim(picture := self.task.render()) != 3:
            raise UserError("A GIF needs an environment made with render_mode='rgb_array'.")
        return picture

    def _write_gif(self, path: str) -> None:
        first, *rest = map(Image.fromarray, self.frames)
        first.save(
            path, save_all=True, append_images=rest, duration=1000 / _CYCLES_PER_SECOND, loop=0
        )


def _read_state(path: Path) -> Mapping[str, Any]:
    try:
        state = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Remove it to use the one before.") from None
    refuse_later_format(path, state.get("format_version", 1), STATE_FORMAT_VERSION)
    return state
