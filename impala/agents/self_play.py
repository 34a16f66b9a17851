"""Trains one agent against its past selves."""

import contextlib
import fcntl
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from impala.agents.files import FilePath, numbered
from impala.agents.hook import AgentHook
from impala.agents.schemes import Menagerie, NaiveSelfPlay
from impala.agents.stand_ins import OpponentCache
from impala.agents.stored import AgentData, as_file_name
from impala.agents.task import Episode, Task
from impala.errors import UserError

logger = logging.getLogger("impala")


def self_play_training(
    task: Task,
    training_agent: Any,
    self_play_scheme: Any,
    target_episodes: int = 10,
    opci: int = 1,
    menagerie: Sequence[Any] = (),
    menagerie_path: FilePath = ".",
    initial_episode: int = 0,
) -> tuple[Menagerie, Any, list[Episode]]:
    """Returns the menagerie, the agent and the episodes. Opponents change every `opci` episodes.

    To go on later, pass the menagerie, as hooks or agents, and the episodes so far. Any other
    run gets a folder of its own, with a number after its name if that is taken.
    """
    if opci < 1 or task.num_agents < 2:
        raise UserError("Self-play needs a task of several players, and an opci of at least 1.")
    scheme = self_play_scheme() if isinstance(self_play_scheme, type) else self_play_scheme
    hooks = [one if isinstance(one, AgentHook) else AgentHook.frozen(one) for one in menagerie]
    stem = os.path.join(menagerie_path, as_file_name(f"{scheme.name}-{training_agent.name}"))
    random = np.random.default_rng([training_agent.seed, initial_episode])
    stand_ins, episodes = OpponentCache(random.spawn(1)[0]), []
    numbers = range(initial_episode, initial_episode + target_episodes)
    claim: Any = _claim_folder(stem, numbers, hooks, training_agent)
    with contextlib.nullcontext(stem) if type(scheme) is NaiveSelfPlay else claim as folder:
        for index, number in enumerate(numbers):
            if index % opci == 0:
                drawn = scheme.opponent_sampling_distribution(hooks, training_agent)
                places = zip(itertools.cycle(drawn), range(task.num_agents - 1))
                opponents = [stand_ins.playing(hook, place) for hook, place in places]
            seat = int(random.integers(task.num_agents))
            players = [*opponents[:seat], training_agent, *opponents[seat:]]
            episodes.append(task.run_episode(players, training=True))
            path = _checkpoint(folder, number)
            hooks = scheme.curator(hooks, training_agent, episodes[-1], seat, path)
    return hooks, training_agent, episodes


@contextlib.contextmanager
def _claim_folder(stem: str, numbers: range, hooks: Menagerie, agent: Any) -> Iterator[str]:
    """Yields the first numbered folder that suits this run, and keeps other runs out of it."""
    for folder in numbered(stem):
        if os.path.isfile(folder):
            continue
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if _is_empty_or_own(folder, numbers, hooks, agent):
                if folder != stem:
                    logger.warning("%s is another run's, so this one archives in %s.", stem, folder)
                yield folder
                return
        finally:
            os.close(descriptor)


def _is_empty_or_own(folder: str, numbers: range, hooks: Menagerie, agent: Any) -> bool:
    """An archive is this run's if its newest copy is of this agent or in this menagerie."""
    names = (re.fullmatch(r"checkpoint_episode_(\d+)\.pt", name) for name in os.listdir(folder))
    if not (archived := [int(name[1]) for name in names if name]):
        return True
    held = {Path(hook.save_path).resolve() for hook in hooks if hook.save_path}
    if any(n in numbers and Path(_checkpoint(folder, n)).resolve() in held for n in archived):
        raise UserError(
            "This would overwrite the menagerie. Pass the episodes so far as initial_episode."
        )
    if max(archived) >= numbers.start:
        return False
    newest = Path(_checkpoint(folder, max(archived)))
    if newest.resolve() in held or agent._own_files.has(newest):
        return True
    try:
        data = AgentData.read(newest)
    except UserError:
        return False
    return any(data.equals(hook.data()) for hook in hooks if not hook.save_path)


def _checkpoint(folder: str, number: int) -> str:
    return os.path.join(folder, f"checkpoint_episode_{number}.pt")
