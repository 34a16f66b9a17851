"""Trains one agent against its past selves."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from impala.agents.hook import AgentHook
from impala.agents.schemes import Menagerie
from impala.agents.stand_ins import StandIns
from impala.agents.stored import FilePath, as_file_name
from impala.agents.task import Episode, Task
from impala.errors import UserError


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

    To go on later, pass the menagerie, as hooks or agents, and the episodes so far.
    """
    if opci < 1 or task.num_agents < 2:
        raise UserError("Self-play needs a task of several players, and an opci of at least 1.")
    scheme = self_play_scheme() if isinstance(self_play_scheme, type) else self_play_scheme
    hooks = [one if isinstance(one, AgentHook) else AgentHook.frozen(one) for one in menagerie]
    folder = os.path.join(menagerie_path, as_file_name(f"{scheme.name}-{training_agent.name}"))
    random = np.random.default_rng([training_agent.seed, initial_episode])
    stand_ins, episodes = StandIns(random.spawn(1)[0]), []
    paths = [
        os.path.join(folder, f"checkpoint_episode_{initial_episode + index}.pt")
        for index in range(target_episodes)
    ]
    if {os.path.abspath(hook.save_path or "") for hook in hooks} & {*map(os.path.abspath, paths)}:
        raise UserError(
            "This would overwrite the menagerie. Pass the episodes so far as initial_episode."
        )
    for index, path in enumerate(paths):
        if index % opci == 0:
            drawn = itertools.cycle(scheme.opponent_sampling_distribution(hooks, training_agent))
            places = range(task.num_agents - 1)
            opponents = [stand_ins.playing(next(drawn), place) for place in places]
        seat = int(random.integers(task.num_agents))
        players = [*opponents[:seat], training_agent, *opponents[seat:]]
        episodes.append(task.run_episode(players, training=True))
        hooks = scheme.curator(hooks, training_agent, episodes[-1], seat, path)
    return hooks, training_agent, episodes
