"""An environment that only waits, so that many groups of actors fit on few cores."""

import time

import gymnasium

SECONDS = 0.02


def make() -> gymnasium.Env:
    def wait(reward: float) -> float:
        time.sleep(SECONDS)
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), wait)


gymnasium.register("Sleeper-v0", make)
