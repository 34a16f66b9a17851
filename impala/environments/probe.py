"""Learns levels' spaces in one short-lived process, so that no simulator enters the trainer."""

import contextlib
import functools
import json
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from impala.config import Config
from impala.environments import global_random
from impala.environments.base import Recipe
from impala.environments.games.seating import Roster
from impala.environments.limits import WORKER_VARIABLES, explaining_limits
from impala.environments.scratch import Scratch, move_in
from impala.environments.spaces import Spaces, array_specs
from impala.environments.vector_host import has_vector_env
from impala.errors import RunError, UserError
from impala.py_process import ArraySpec, PyProcess, PyProcessError
from impala.py_process.pulse import own_pulse
from impala.py_process.watchdog import Watchdog
from impala.trajectory import Nest


class Probed(NamedTuple):
    spaces: Spaces
    has_vector_env: bool


class _Probe:
    _default_variables = WORKER_VARIABLES

    def __init__(self, describe: Callable[[], Any], scratch: Path, seed: int) -> None:
        self._describe = describe
        move_in(scratch)
        global_random.seed(seed)

    def describe(self) -> str:
        return json.dumps(self._describe())

    @staticmethod
    def _tensor_specs(*_: Any) -> ArraySpec:
        return ArraySpec([], str)


def _ask(describe: Callable[[], Any], in_process: bool, timeout: float | None, seed: int) -> Any:
    if in_process:
        with global_random.restored():
            global_random.seed(seed)
            return describe()
    try:
        with (
            explaining_limits(workers=1),
            contextlib.closing(Scratch()) as scratch,
            PyProcess(_Probe, describe, scratch.folder, seed) as process,
            Watchdog(lambda: [process], timeout),
        ):
            return json.loads(process.call("describe"))
    except PyProcessError as error:
        if error.cause_type == UserError.__name__:
            raise UserError(error.cause_message) from None
        raise RunError(f"The environment cannot start. {error}") from None


def _describe_levels(recipes: Sequence[Recipe]) -> list[tuple[Any, bool]]:
    descriptions = []
    for recipe in recipes:
        own_pulse().beat_for_start_up()
        with contextlib.closing(recipe.build(seed=0)) as env:
            spaces = Spaces(env.observation_space, env.action_space, env.uses_action_masks())
        descriptions.append((spaces.to_json(), has_vector_env(recipe, spaces)))
    return descriptions


def _describe_game(recipe: Recipe, scripts: Sequence[str], video: bool) -> tuple[Any, Any]:
    own_pulse().beat_for_start_up()
    with contextlib.closing(recipe.build(seed=0)) as table:
        spaces, random = table.spaces(), np.random.default_rng(0)
        # One move finds a bad script now, and lets compiled code be cached for all the workers.
        for name in (*scripts, "random"):
            players = [table.script(name, seat, own, random) for seat, own in enumerate(spaces)]
            table.advance({seat: players[seat](turn) for seat, turn in table.reset().items()})
        if video:
            table.picture()
        return dict(zip(table.seats, map(Spaces.to_json, spaces), strict=True)), table.sides


def probe(
    recipes: Sequence[Recipe], in_process: bool = False, timeout: float | None = None, seed: int = 0
) -> list[Probed]:
    described = _ask(functools.partial(_describe_levels, recipes), in_process, timeout, seed)
    return [Probed(Spaces.from_json(spaces), vector) for spaces, vector in described]


def probe_game(recipe: Recipe, scripts: Sequence[str], config: Config) -> Roster:
    describe = functools.partial(_describe_game, recipe, scripts, config.video)
    seats, sides = _ask(describe, config.debug, config.step_timeout, config.seed)
    return Roster({seat: Spaces.from_json(spaces) for seat, spaces in seats.items()}, sides)


def probe_together(names: Sequence[str], recipes: Sequence[Recipe], config: Config) -> Probed:
    """Probes levels that one network is to play."""
    first, *others = probe(recipes, config.debug, config.step_timeout, config.seed)
    for name, other in zip(names[1:], others, strict=True):
        if other.spaces[:2] != first.spaces[:2]:
            raise UserError(
                f"One network plays every level of a run, but {names[0]} has {first.spaces}, and "
                f"{name} has {other.spaces}. Train them in separate runs."
            )
    has_masks = any(level.spaces.has_action_mask for level in (first, *others))
    # A vector environment cannot reset one row, as a time limit must.
    is_plain = not others and config.max_episode_steps is None
    spaces = first.spaces._replace(has_action_mask=has_masks)
    return Probed(spaces, first.has_vector_env and is_plain)


def result_specs(recipe: Recipe, method_name: str) -> Nest:
    """Declares the results of an `Environment`'s `initial` and `step`."""
    if method_name not in ("initial", "step"):
        return None
    # Spaces do not depend on the seed, so one probe serves every copy of a level.
    unseeded = Recipe(recipe.cls, {**recipe.kwargs, "seed": 0})
    observation = _observation_specs(cloudpickle.dumps(unseeded))
    if method_name == "initial":
        return observation
    return ArraySpec([], np.float32), ArraySpec([], bool), observation


@functools.lru_cache(maxsize=256)
def _observation_specs(packed_recipe: bytes) -> Nest:
    return array_specs(probe([pickle.loads(packed_recipe)])[0].spaces.observation)
