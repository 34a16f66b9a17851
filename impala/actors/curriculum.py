"""What steers a run's next episodes: a teacher that picks levels, or a league of opponents."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from impala.specs.trajectory import Episode, Weights

if TYPE_CHECKING:
    from impala.actors.source import TrajectorySource

Line = dict[str, Any]


class CurriculumState(NamedTuple):
    """A curriculum's part of a checkpoint."""

    facts: Mapping[str, Any] = {}  # JSON
    archive: Sequence[Weights] = ()


class Curriculum:
    """This base class steers nothing, and keeps what an earlier start's curriculum stored.

    Attributes:
        level_id: The level that workers start on, if it picks the levels.
        log_name: The file for the lines that `observe` returns.
    """

    level_id: int | None = None
    log_name = ""

    def __init__(self, stored: CurriculumState) -> None:
        self._stored = stored

    def begin(self, frames: int, live_weights: Callable[[], Weights]) -> None:
        """Comes before the first `apply`."""

    def observe(self, frames: int, episodes: Sequence[Episode], gradient: float) -> Line | None:
        """Follows each update, with its batch's episodes and its gradient's norm."""
        return None

    def observe_evaluation(self, mean_returns: Mapping[str, float]) -> None:
        """Takes an evaluation's results, by level."""

    def apply(self, source: "TrajectorySource") -> None:
        """Passes its choices on to the actors, whenever they get new weights."""

    def describe(self, episode: Episode) -> Line:
        """Returns more keys for the episode's line in the log."""
        return {}

    def scalars(self) -> dict[str, float]:
        return {}

    def state(self) -> CurriculumState:
        return self._stored
