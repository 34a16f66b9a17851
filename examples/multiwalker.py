"""MADDPG on Multiwalker, with TensorBoard logs, GIFs and a figure. It needs box2d and PettingZoo.

Run it again with more --episodes to go on. Fifty show that it works; walking takes far more.
"""

import argparse

import pettingzoo
from matplotlib.figure import Figure

from impala.agents import MADDPGAgent, MultiAgentCycleEnvRunner, PettingZooTask, TensorboardLogger

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=50)
parser.add_argument("--every", type=int, default=10, help="episodes between GIFs and saves")
parser.add_argument("--cycles", type=int, default=9000, help="the most in an episode")
arguments = parser.parse_args()

task = PettingZooTask(pettingzoo.make("aec", "sisl/multiwalker-v10", render_mode="rgb_array"))
team = MADDPGAgent(
    task.state_size[0],
    task.action_size.shape[0],
    task.num_agents,
    hidden_layers=(500, 300, 100),
    batch_size=200,
    update_freq=20,
)
data_logger = TensorboardLogger("runs/Multiwalkers-MADDPG")
runner = MultiAgentCycleEnvRunner(
    task, team, max_iterations=arguments.cycles, data_logger=data_logger
)
scores = runner.run(
    reward_goal=20,
    max_episodes=arguments.episodes,
    eps_decay=0.99,
    gif_every_episodes=arguments.every,
    checkpoint_every=arguments.every,
)
data_logger.close()

figure = Figure((8, 6), layout="constrained")
each, together = figure.subplots(2, sharex=True)
episodes = range(runner.episode - len(scores) + 1, runner.episode + 1)
for name, style in zip(task.agents, ("-", "--", ":"), strict=True):  # They share one reward.
    each.plot(episodes, [score[name] for score in scores], style, label=name)
each.set_ylabel("Score")
each.legend(frameon=False)
together.plot(episodes, [sum(score.values()) for score in scores], color="black")
together.set(xlabel="Episode", ylabel="Sum over the walkers")
figure.savefig("multiwalker.png", dpi=120)
