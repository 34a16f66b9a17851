"""Cuts unrolls into the transitions that replay keeps. No TensorFlow."""

from typing import NamedTuple

import numpy as np
import tree

from impala.trajectory import Array, Nest, Step


class Seen(NamedTuple):
    observation: Nest
    action_mask: Array


class Transition(NamedTuple):
    """Its target is `reward` plus `discount` times the value of `after`."""

    before: Seen
    action: Nest
    reward: Array
    discount: Array
    after: Seen


def n_step_transitions(
    steps: Step, actions: Array, rewards: np.ndarray, discounting: float, n: int
) -> Transition:
    """Returns one for each valid one of the [T, B] `rewards`.

    Each spans `n` steps, or fewer if its episode or its unroll ends sooner.
    """
    starts, rows = np.nonzero(steps.valid[1:])
    ends, total, discount = starts.copy(), np.zeros(len(rows)), np.ones(len(rows))
    last = len(rewards)
    for _ in range(n):
        following = np.minimum(ends + 1, last)
        goes_on = (ends < last) & steps.valid[following, rows] & (discount > 0)
        total += goes_on * discount * rewards[following - 1, rows]
        discount *= np.where(goes_on, discounting * ~steps.terminated[following, rows], 1)
        ends += goes_on

    def seen(times: np.ndarray) -> Seen:
        shown = Seen(steps.observation, steps.action_mask)
        return tree.map_structure(lambda part: part[times, rows], shown)

    total, discount = total.astype(np.float32), discount.astype(np.float32)
    return Transition(seen(starts), actions[starts, rows], total, discount, seen(ends))
