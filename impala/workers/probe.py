"""Finds the spaces of a run's levels before any worker starts, and gives them a quick check."""

import contextlib
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from impala.environments.base import Environment, EnvMaker
from impala.environments.envpool import EnvPoolLevel
from impala.environments.families import Levels
from impala.environments.gym import FromGymnasium
from impala.environments.isolation import call_isolated
from impala.environments.mistakes import COPIES_ADVICE, explain
from impala.environments.trial import Findings, Trial, TrialSettings
from impala.environments.video import Recorded
from impala.errors import RunError, UserError
from impala.py_process.heartbeat import HangError, own_heartbeat
from impala.specs.spaces import Spaces
from impala.specs.values import SpaceError
from impala.workers.hosts import has_vector_env

# A row that fails this often without finishing an episode in between will not get better.
MAX_FAULTS_IN_A_ROW = 4
# The quick check plays each level within these bounds. The time is for all levels.
_MOST_STEPS, _MOST_SECONDS = 1000, 0.5
# A level's first steps may compile or load things, so short episodes are repeated for this many.
_TIMED_STEPS = 200
_QUICK_BUILD_SECONDS = 3.0  # No second copy of a slower simulator is started just to try it.


class ProbeSettings(NamedTuple):
    step_timeout: float | None
    seed: int
    debug: bool
    trial: TrialSettings

    def call_isolated(self, function: Callable[[], Any]) -> Any:
        return call_isolated(function, self.step_timeout, self.seed, self.debug)


class Probed(NamedTuple):
    spaces: Spaces
    has_vector_env: bool
    mistake: str = ""  # Why random play could not finish an episode, time after time.
    step_seconds: float | None = None  # The slowest level's median, if any was played.


def probe(levels: Levels, settings: ProbeSettings, shares_a_process: bool = False) -> Probed:
    """Returns what the levels share. Refuses levels that one network cannot play.

    Args:
        shares_a_process: Whether a worker will have several copies of a level.
    """

    def describe(marker: Path | None) -> list[Any]:
        look = functools.partial(_describe, levels.names, levels.makers, settings, marker)
        return settings.call_isolated(
            functools.partial(look, shares_a_process and len(levels.names) == 1)
        )

    with tempfile.TemporaryDirectory() as folder:
        try:
            described = describe(marker := Path(folder, "playing"))
        except RunError:
            if not marker.exists():
                raise
            # A step killed the process. That may be rare, and workers are replaced, so go on.
            described = describe(None)
    first, *others = found = [Probed(Spaces.from_json(one), *rest) for one, *rest in described]
    for name, other in zip(levels.names[1:], others, strict=True):
        if other.spaces[:2] != first.spaces[:2]:
            raise UserError(
                f"One network plays every level of a run, but {levels.names[0]} has "
                f"{first.spaces}, and {name} has {other.spaces}. Train them in separate runs."
            )
    has_masks = any(level.spaces.has_action_mask for level in found)
    spaces = first.spaces._replace(has_action_mask=has_masks)
    mistake = next((level.mistake for level in found if level.mistake), "")
    seconds = max((level.step_seconds for level in found if level.step_seconds), default=None)
    return Probed(spaces, first.has_vector_env and not others, mistake, seconds)


@contextlib.contextmanager
def started(name: str, maker: EnvMaker, seed: int, debug: bool = False) -> Iterator[Environment]:
    """Builds a level, or says in one message why it cannot be built. Closes it afterwards."""
    own_heartbeat().beat_for_start_up()
    try:
        environment = maker.build(seed)
    except Exception as error:
        if debug or isinstance(error, UserError):
            raise
        raise RunError(f"The environment {name} cannot start. {explain(error)}") from None
    try:
        yield environment
    finally:
        own_heartbeat().beat_for_start_up()
        with contextlib.suppress(Exception):  # As in a worker: a broken one often cannot close.
            environment.close()


def second_copy_fault(name: str, maker: EnvMaker) -> str:
    """Returns why a level cannot start beside an open copy of itself, or "" if it can."""
    own_heartbeat().beat_for_start_up()
    try:
        with contextlib.closing(maker.build(seed=1, index=1)):
            return ""
    except Exception as error:
        cause = explain(error)
        return f"A second copy of {name} cannot start beside the first. {cause}\n{COPIES_ADVICE}"


def describe_fault(name: str, trial: Trial, error: Exception) -> str:
    place = f"step {trial.step} of an episode" if trial.step else "reset"
    is_misfit = isinstance(error, SpaceError) and "Its space is" in str(error)
    fix = " Return values that fit it, or change the space." if is_misfit else ""
    return f"{name} failed in {place}. {explain(error)}{fix}"


def _describe(
    names: Sequence[str],
    makers: Sequence[EnvMaker],
    settings: ProbeSettings,
    marker: Path | None,
    shares_a_process: bool,
) -> list[tuple[Any, bool, str, float | None]]:
    """`marker` exists while a level is being played. Without one, none is."""
    described = []
    for name, maker in zip(names, makers, strict=True):
        check = _QuickCheck(name, settings, marker, _MOST_SECONDS / len(names))
        spaces = check.run(maker, shares_a_process)
        has_vector = maker.cls is EnvPoolLevel or has_vector_env(maker, spaces)
        described.append((spaces.to_json(), has_vector, check.mistake, check.step_seconds()))
    return described


class _QuickCheck:
    """Tolerates a fault as a worker does, by building the level again."""

    def __init__(
        self, name: str, settings: ProbeSettings, marker: Path | None, seconds: float
    ) -> None:
        self._name, self._settings, self._marker, self._seconds = name, settings, marker, seconds
        self._findings = Findings()
        self.mistake = ""

    def run(self, maker: EnvMaker, shares_a_process: bool) -> Spaces:
        faults = []
        for seed in range(MAX_FAULTS_IN_A_ROW):
            began = time.monotonic()
            with started(self._name, maker, seed, self._settings.debug) as env:
                is_quick = time.monotonic() - began < _QUICK_BUILD_SECONDS
                spaces = Spaces(env.observation_space, env.action_space, False)
                if isinstance(env, Recorded):
                    env = env.without_recording()
                # The others run none of the user's code, and no preset follows their speed.
                if not isinstance(env, FromGymnasium | EnvPoolLevel):
                    return spaces._replace(has_action_mask=env.uses_action_masks())
                if fault := self._play(env, seed):
                    faults.append(fault)
                    continue
                tries_a_copy = shares_a_process and is_quick
                if tries_a_copy and (fault := second_copy_fault(self._name, maker)):
                    raise UserError(fault)
                break
        if len(faults) == MAX_FAULTS_IN_A_ROW and not self._settings.debug:
            self.mistake = faults[0]
        return spaces._replace(has_action_mask=self._findings.has_action_mask)

    def step_seconds(self) -> float | None:
        times = self._findings.step_seconds
        return statistics.median(times[len(times) // 2 :]) if times else None

    def _play(self, env: Environment, seed: int) -> str:
        if self._marker is None:
            self._findings.has_action_mask = env.uses_action_masks()
            return ""
        trial = Trial(env, self._settings.trial, self._findings, seed)
        self._marker.touch()
        try:
            deadline = time.monotonic() + self._seconds
            while trial.play_episode(_MOST_STEPS, deadline):
                if self._findings.steps >= _TIMED_STEPS or trial.is_past(deadline):
                    break
        except HangError:
            pass  # Another try could take as long. The workers will report it.
        except UserError:
            raise
        except Exception as error:
            if not self._findings.returns:  # Workers put up with a level that finishes episodes.
                return describe_fault(self._name, trial, error)
        finally:
            self._marker.unlink()
        return ""
