"""Plays a level for `--mode=check`: several episodes, then the same one again to try the seed."""

import contextlib
import dataclasses
import enum
import functools
import time
from typing import Any, NamedTuple

from gymnasium.spaces import Text

from impala.environments.base import EnvMaker
from impala.environments.isolation import seed_globally
from impala.environments.trial import Findings, Trial
from impala.errors import UserError
from impala.specs.spaces import Spaces, parts_of
from impala.specs.values import SpaceError, one_line
from impala.workers.probe import (
    MAX_FAULTS_IN_A_ROW,
    ProbeSettings,
    describe_fault,
    second_copy_fault,
    started,
)

_SECONDS = 10.0
_REPLAYED_STEPS = 200


class CheckSettings(NamedTuple):
    probe: ProbeSettings
    test_num_episodes: int
    max_seconds: float | None


class Seeding(enum.StrEnum):
    """What replaying the same actions showed."""

    OBEYED = enum.auto()
    NO_EFFECT = enum.auto()
    GLOBAL = enum.auto()  # It repeats only if Python's and NumPy's global generators do.
    IGNORED = enum.auto()
    UNKNOWN = enum.auto()


class LevelCheck(NamedTuple):
    spaces: Spaces
    declared: dict[str, str]  # Each part's own space, with the bounds that `spaces` has lost.
    findings: Findings
    seeding: Seeding
    mistakes: list[str]


def check_level(
    name: str, maker: EnvMaker, settings: CheckSettings, shares_a_process: bool
) -> LevelCheck:
    """Plays in a process of its own, so that a crash or a hang is reported too."""
    play = functools.partial(_check, name, maker, settings, shares_a_process)
    spaces, declared, findings, seeding, mistakes = settings.probe.call_isolated(play)
    found = Findings(**findings)
    return LevelCheck(Spaces.from_json(spaces), declared, found, Seeding(seeding), mistakes)


def _check(
    name: str, maker: EnvMaker, settings: CheckSettings, shares_a_process: bool
) -> tuple[Any, ...]:
    findings, seconds = Findings(), settings.max_seconds or _SECONDS
    mistakes: dict[str, str] = {}  # By cause, since one mistake shows with many values.
    for seed in range(settings.probe.seed, settings.probe.seed + MAX_FAULTS_IN_A_ROW):
        with started(name, maker, seed % 2**31, settings.probe.debug) as env:
            trial = Trial(env, settings.probe.trial, findings, seed)
            deadline = time.monotonic() + seconds
            try:
                while len(findings.returns) < settings.test_num_episodes:
                    trial.play_episode(deadline=deadline)
                    if time.monotonic() > deadline:
                        break
            except Exception as error:
                if settings.probe.debug or isinstance(error, UserError):
                    raise
                is_misfit = isinstance(error, SpaceError)
                cause = str(error).partition(":")[0] if is_misfit else type(error).__name__
                mistakes.setdefault(cause, describe_fault(name, trial, error))
                continue
            if shares_a_process and (fault := second_copy_fault(name, maker)):
                mistakes["copies"] = fault
            break
    declared = {
        part.name("observation"): "Text" if isinstance(part.space, Text) else one_line(part.space)
        for part in parts_of(env.observation_space)
    }
    spaces = Spaces(env.observation_space, env.action_space, findings.has_action_mask)
    seeding = Seeding.UNKNOWN
    with contextlib.suppress(Exception):  # A fault leaves it unknown.
        seeding = _seeding(name, maker, settings.probe, seconds)
    return spaces.to_json(), declared, dataclasses.asdict(findings), seeding, [*mistakes.values()]


def _seeding(name: str, maker: EnvMaker, settings: ProbeSettings, seconds: float) -> Seeding:
    steps = 0

    def replay(seed: int, global_seed: int) -> bytes:
        nonlocal steps
        seed_globally(global_seed)
        with started(name, maker, seed) as env:
            trial = Trial(env, settings.trial, findings := Findings())
            # The first replay settles how many steps are affordable.
            deadline = float("inf") if steps else time.monotonic() + seconds / 4
            while (left := (steps or _REPLAYED_STEPS) - findings.steps) > 0:
                trial.play_episode(left, deadline)
                if time.monotonic() > deadline:
                    break
        steps = findings.steps
        return trial.digest.digest()

    first = replay(seed=1, global_seed=1)
    if replay(seed=1, global_seed=2) == first:
        return Seeding.NO_EFFECT if replay(seed=2, global_seed=1) == first else Seeding.OBEYED
    return Seeding.GLOBAL if replay(seed=1, global_seed=1) == first else Seeding.IGNORED
