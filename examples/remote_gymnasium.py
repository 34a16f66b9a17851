"""Plays a Gymnasium environment for a server, for ever or for some --episodes.

impala-train --level_name=remote --spaces_from=CartPole-v1 --logdir=runs/remote
python examples/remote_gymnasium.py CartPole-v1 --rlx-server-address=localhost:7001
"""

import argparse

import gymnasium

from impala.client import TrainingBase, options


class GymnasiumTraining(TrainingBase):
    def __init__(self, name: str, episodes: int | None) -> None:
        super().__init__()
        self.env = gymnasium.make(name)
        if episodes or not options.config:
            self.max_episodes, self.infinite_run = episodes, episodes is None

    def episode(self, number: int) -> float:
        state, _ = self.env.reset()
        action, total = self.agent.update(None, state), 0.0
        while True:
            state, reward, terminated, truncated, _ = self.env.step(action)
            total += float(reward)
            action = self.agent.update(reward, state, terminated)
            if truncated:
                self.agent.reset()  # A time limit is not terminal.
            if terminated or truncated:
                return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a Gymnasium id; it comes first")
    parser.add_argument("--episodes", type=int)
    arguments, _ = parser.parse_known_args()  # The rest are for impala.client.options.
    GymnasiumTraining(arguments.name, arguments.episodes).run()
