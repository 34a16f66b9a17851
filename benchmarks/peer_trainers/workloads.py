"""The work that every trainer is given. Peers import this too, so it needs no packages."""

from typing import NamedTuple


class Workload(NamedTuple):
    """An update trains once, with Adam, on one unroll for each environment."""

    level: str
    environments: int
    unroll: int
    action_repeat: int
    frame: tuple[int, int] | None  # Height and width.
    torso: str  # "deep" has an LSTM too.
    is_continuous: bool = False

    @property
    def batch_steps(self) -> int:
        return self.environments * self.unroll

    @property
    def is_doom(self) -> bool:
        return self.level.startswith("doom")


WORKLOADS = {
    "pong": Workload("ALE/Pong-v5", 32, 20, 4, (84, 84), "nature"),
    "doom": Workload("doom_basic", 16, 16, 4, (72, 96), "nature"),
    "deep": Workload("doom_basic", 16, 16, 4, (72, 96), "deep"),
    "cartpole": Workload("CartPole-v1", 256, 32, 1, None, "mlp"),
    "hopper": Workload("Hopper-v5", 64, 32, 1, None, "mlp", is_continuous=True),
}

# Tanh layers. The policy and the value have a tower each.
MLP_SIZES = (64, 64)
NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Channels, kernel, stride.
DEEP_CHANNELS = (16, 32, 32)
DEEP_WIDTH = 256  # Of its dense layer and its LSTM.
