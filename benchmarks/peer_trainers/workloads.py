"""The work that every trainer is given. Peers import this too, so it needs no packages."""

from typing import NamedTuple


class Workload(NamedTuple):
    """An update trains once, with Adam, on one unroll for each environment."""

    level: str
    environments: int
    unroll: int
    action_repeat: int
    frame: tuple[int, int] | None  # Height and width. Frames get the Nature network.

    @property
    def batch_steps(self) -> int:
        return self.environments * self.unroll


WORKLOADS = {
    "pong": Workload("ALE/Pong-v5", 32, 20, 4, (84, 84)),
    "doom": Workload("doom_basic", 16, 16, 4, (72, 96)),
    "cartpole": Workload("CartPole-v1", 256, 32, 1, None),
}

# Tanh layers. The policy and the value have a tower each.
MLP_SIZES = (64, 64)
