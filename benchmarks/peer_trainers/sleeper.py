"""An environment that only waits, so that many groups of actors fit on few cores."""

import time

import gymnasium


def make(seconds: float) -> gymnasium.Env:
    def wait(reward: float) -> float:
        time.sleep(seconds)
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), wait)


gymnasium.register("Sleeper-v0", make)
