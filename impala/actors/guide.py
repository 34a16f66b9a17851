"""What a teacher and a league have in common: both say what a run's next episodes are to be."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from impala.environments.pool import Episode

if TYPE_CHECKING:
    from impala.actors.actor import Actor

Weights = Mapping[str, Mapping[str, np.ndarray]]  # By policy, then by name.
Line = dict[str, Any]


class GuideState(NamedTuple):
    facts: Mapping[str, Any] = {}  # JSON
    archive: Sequence[Weights] = ()


class Guide:
    """This one directs nothing, and keeps what an earlier start's guide stored.

    Attributes:
        order: What the workers start with; see `EnvironmentPool.order`.
        log_name: The file for the lines that `observe` returns.
    """

    order: int | None = None
    log_name = ""

    def __init__(self, stored: GuideState) -> None:
        self._stored = stored

    def begin(self, frames: int, live_weights: Callable[[], Weights]) -> None:
        """Comes before the first `direct`."""

    def observe(self, frames: int, episodes: Sequence[Episode], gradient: float) -> Line | None:
        """Follows each update, with its batch's episodes and its gradient's norm."""
        return None

    def observe_evaluation(self, mean_returns: Mapping[str, float]) -> None:
        """Takes them by level."""

    def direct(self, actor: "Actor") -> None:
        """Passes on what it has decided, when the actor takes new weights."""

    def describe(self, episode: Episode) -> Line:
        """Returns more keys for the episode's line in the log."""
        return {}

    def scalars(self) -> dict[str, float]:
        return {}

    def state(self) -> GuideState:
        return self._stored
