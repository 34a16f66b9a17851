"""The named tuples that actors and the learner share.

A row is one environment's index in a batch. At step `t` it shows an observation, and the
policy makes a decision on it. Step `t + 1` holds that decision's outcome: its `reward`,
`terminated`, `truncated` and `valid` all describe the transition *into* it.

    step `t + 1` after     observation            first  terminated  truncated  valid
    an ordinary action     the next one           no     no          no         yes
    the end of an episode  next episode's first   yes    yes         no         yes
    a lost Atari life      the next one           no     yes         no         yes
    a time limit           the true last one      no     no          yes        yes
    a closing step         next episode's first   yes    no          no         no

A step that shows an episode's last observation is a closing step. It is there so that the learner
can value that observation with the episode's own recurrent state. No environment receives the
decision made on it, and the transition out of it is neither trained on nor counted.

In a game of several players a row is a seat. It advances only on its own turns, and gets a closing
step however the game ends for it.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

Array = Any  # A NumPy array or a tensor.
Nest = Any  # Arrays in tuples and dicts.
Weights = Mapping[str, Mapping[str, Array]]  # By policy, then by name.

DEFAULT_POLICY = "default"  # The name of a run's policy, unless it has one for each role.


class Step(NamedTuple):
    """What environments show. Leading axes are [B] when acting and [T + 1, B] when learning."""

    observation: Nest
    last_action: Nest  # The action that led here, as the environment took it
    reward: Array  # float32, raw
    first: Array  # bool: a new episode, so recurrent state starts afresh
    terminated: Array  # bool: the discount into this step is zero
    truncated: Array  # bool
    valid: Array  # bool: the transition into this step really happened
    action_mask: Array  # [..., A] bool, the allowed actions; [..., 0] if the level has no masks
    level: Array  # int32, an index into the run's levels
    bonus: Array = ()  # In a game, float32: reward shaping, which only the loss reads


def bare_step(observation: Nest, action_mask: Array, **more: Array) -> Step:
    """Returns a step with only what a network reads; an LSTM needs `more`."""
    blanks = dict.fromkeys(Step._fields[:-1])
    return Step(**{**blanks, **more, "observation": observation, "action_mask": action_mask})


class Decision(NamedTuple):
    """What the behaviour policy chose on seeing the `Step` with the same index."""

    action: Nest  # As drawn: choices are int32 counted from 0, and a Box's is not yet clipped
    log_probability: Array  # float32
    policy: Array  # int32, an index into the run's named policies
    version: Array  # int64, the number of updates behind the weights that acted


class Trajectory(NamedTuple):
    """A time-major batch of unrolls. Step 0 repeats the last step of the row's previous unroll."""

    initial_state: Nest  # [B, ...], the recurrent state before step 0 is read
    steps: Step  # [T + 1, B, ...]
    decisions: Decision  # [T + 1, B, ...]; the last one is trained on in the next unroll


class PolicyState(NamedTuple):
    """All that training needs to go on with one policy."""

    weights: Mapping[str, Array]
    learner: Mapping[str, Array]  # Optimiser slots and counters.


@dataclasses.dataclass(slots=True)
class Episode:
    """The totals of a finished episode."""

    row: int
    level: int
    episode_return: float  # Raw, and over all of an Atari game's lives.
    length: int  # Agent steps.
    info: dict[str, float]  # The last value under each of `--info_keys`.

    @property
    def group(self) -> tuple:
        """A key that is equal for the episodes which a test averages together."""
        return (self.level,)

    def values(self) -> list[Any]:
        """Returns the constructor's arguments, which are JSON."""
        return [getattr(self, field.name) for field in dataclasses.fields(self)]

    def log_entries(self) -> list[dict[str, Any]]:
        """Returns its own keys for each of its lines in episodes.jsonl."""
        return [{"return": self.episode_return, "length": self.length}]

    def statistics(self) -> dict[str, float]:
        """Returns further values whose recent means belong in the summaries."""
        return {}
