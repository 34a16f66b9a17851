"""Tasks for the agents of `impala.agents`. Each takes a seed, and returns its frames and scores."""

import contextlib
import io
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

Outcome = tuple[int, dict[str, float]]

_WINDOW = 100
_CLASSES = {
    "linear_q": "LinearQAgent",
    "reinforce": "ReinforceAgent",
    "actor_critic": "ActorCriticAgent",
    "ppo": "PPOAgent",
}
_DQNS = ("dqn", "double_dqn", "dueling_dqn", "double_dueling_dqn")


class Classic(NamedTuple):
    run: Callable[[int], Outcome]
    target: str


def _build(preset: str, kind: str, seed: int) -> Any:
    from impala import agents

    settings = getattr(agents, preset)(kind).build()
    return getattr(agents, _CLASSES.get(kind, "DeepQAgent"))(**settings, seed=seed)


def _recent(agent: Any) -> float:
    return fmean(agent.training_history.get_metric()[-_WINDOW:])


def _cartpole(kind: str, target: float, seed: int) -> Outcome:
    agent, means = _build("CartPoleConfig", kind, seed), []
    while len(means) < 1000 and max(means, default=0) < target:
        agent.train(1, 500, verbose=False, render=False)
        means.append(_recent(agent))
    scores = {"best mean of 100": max(means), "episodes": len(means)}
    return agent.training_history.total_frames, scores


def _mountain_car(kind: str, seed: int) -> Outcome:
    agent = _build("MountainCarConfig", kind, seed)
    agent.train(500, 1000, verbose=False, render=False)
    return agent.training_history.total_frames, {"mean of episodes 401 to 500": _recent(agent)}


def _against_rock(seed: int) -> Outcome:
    from impala import agents

    task = agents.generate_task("RockPaperScissors-v0", max_repetitions=1)
    settings = {"use_repeated_update_q_learning": True, "seed": seed}
    pair = [agents.build_TabularQ_Agent(task, settings), agents.MixedStrategyAgent([1, 0, 0])]
    returns = [task.run_episode(pair, training=game < 450).returns[0] for game in range(500)]
    return 450, {"mean": fmean(returns[450:])}


def _speaker_listener(seed: int) -> Outcome:
    from mpe2 import simple_speaker_listener_v4

    from impala import agents

    make = partial(simple_speaker_listener_v4.parallel_env, max_cycles=25, continuous_actions=True)
    task = agents.PettingZooTask(make())
    settings = {"hidden_layers": (64, 64), "actor_lr": 1e-3, "critic_lr": 3e-3, "gamma": 0.95}
    settings |= {"batch_size": 256, "update_freq": 10, "warm_up": 1000, "gradient_clip": 0.5}
    team = agents.MADDPGAgent(task.observation_spaces, task.action_spaces, **settings)
    runner = agents.MultiAgentCycleEnvRunner(task, team)
    runner.seed(1000 + seed)  # Beyond the seeds of the test.
    with contextlib.redirect_stdout(io.StringIO()):
        runner.run(0, 2000, eps_end=0.3, eps_decay=0.999, checkpoint_every=None, force_new=True)
    plays = {"mean per agent": False, "with the message scrambled": True}
    return runner.iteration, {name: _listen(make(), team, x) for name, x in plays.items()}


def _listen(env: Any, team: Any, scrambles: bool) -> float:
    """A scrambled message is the speaker's own, about a landmark drawn at random."""
    random, total = np.random.default_rng(0), 0.0
    for episode in range(1000):
        seen, _ = env.reset(seed=episode)
        goal = np.roll(seen["speaker_0"], random.integers(3) if scrambles else 0)
        message = team.act("speaker_0", goal)
        while env.agents:
            moves = {"speaker_0": message, "listener_0": team.act("listener_0", seen["listener_0"])}
            seen, rewards, *_ = env.step(moves)
            total += rewards["listener_0"]
    return total / 1000


CLASSIC = {
    **{
        f"agent-cartpole-{kind}": Classic(partial(_cartpole, kind, 450), "450 in 1,000 episodes")
        for kind in (*_DQNS, "reinforce", "actor_critic", "ppo")
    },
    "agent-cartpole-linear_q": Classic(partial(_cartpole, "linear_q", 201), "above 200"),
    "agent-mountaincar-linear_q": Classic(partial(_mountain_car, "linear_q"), "above -300"),
    "agent-mountaincar-dqn": Classic(partial(_mountain_car, "dqn"), "above -750"),
    "agent-rock": Classic(_against_rock, "1"),
    "agent-speaker-listener": Classic(_speaker_listener, "above -12; scrambled, -15 or below"),
}
