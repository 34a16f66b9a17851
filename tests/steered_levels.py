"""Levels for callbacks to steer."""

import os
from pathlib import Path

import gymnasium

from tests.toy_levels import Toy


class Paid(Toy):
    """Each episode is one step, which pays `pay`. A file in `faults` is a fault to have once."""

    pay = 0

    def __init__(self, faults=None):
        self.faults = faults and Path(faults)

    def raise_pay(self, by):
        self.pay += by

    def play(self, action):
        for fault in self.faults.iterdir() if self.faults else ():
            fault.unlink()
            if fault.name == "die":
                os._exit(1)
            raise RuntimeError("the simulator broke")
        return self.pay, True, False


def pay_nothing(env):
    return gymnasium.wrappers.TransformReward(env, lambda _: 0.0)
