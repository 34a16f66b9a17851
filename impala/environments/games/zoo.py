"""Any PettingZoo game, parallel or turn-based, as `pettingzoo:ID` or `pettingzoo:module`."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from impala.config.user_code import check_callable, check_module, resolve
from impala.environments.base import EnvMaker, Family
from impala.environments.games.base import MultiAgentEnv, Turn, Turns, role_of
from impala.environments.level_checks import refuse_action_repeats, require_extra
from impala.errors import UserError, suggestion
from impala.specs.spaces import Spaces, require_supported
from impala.specs.trajectory import Nest

PREFIX = "pettingzoo:"
_MASK = "action_mask"


class PettingZooEnv(MultiAgentEnv):
    """A PettingZoo game, parallel or turn-based (AEC), as a `MultiAgentEnv`."""

    def __init__(
        self, name: str, kwargs: Mapping[str, Any], wrappers: Sequence[str], seed: int
    ) -> None:
        from pettingzoo import AECEnv, ParallelEnv

        env = _make(name.removeprefix(PREFIX), kwargs)
        for wrapper in wrappers:
            env = resolve(wrapper, "env_wrappers")(env)
        if not isinstance(env, AECEnv | ParallelEnv) or not getattr(env, "possible_agents", None):
            raise UserError(f"{name} must be a PettingZoo game with possible_agents, not {env!r}.")
        self._name, self._env, self.adapted = name, env, env
        self._takes_turns = isinstance(env, AECEnv)
        self._seed: int | None = int(seed)
        self._agents = list(env.possible_agents)
        self._seat_of = {agent: seat for seat, agent in enumerate(self._agents)}
        self.seats = list(map(str, self._agents))
        metadata = getattr(env, "metadata", {})
        self.sides = _sides(self.seats, metadata.get("sides"))
        self.steps_per_second = metadata.get("render_fps") or self.steps_per_second
        self._mask_method = _mask_method(env)
        self._has_given_a_mask = False

    def spaces(self) -> list[Spaces]:
        env, seed = self._env, self._seed
        first = env.reset(seed=0)
        pairs = [(env.observation_space(agent), env.action_space(agent)) for agent in self._agents]
        for seat, pair in zip(self.seats, pairs, strict=True):
            require_supported(f"{seat} of {self._name}", *pair)
        infos = env.infos if self._takes_turns else first[1]
        # Only the player on turn may have been given its mask so far.
        has_masks = any(_MASK in infos.get(agent, ()) for agent in self._agents)
        spaces = [Spaces(*pair, has_masks) for pair in pairs]
        if has_masks:
            return spaces
        # A move may be one that the game refuses. A real fault will show in the workers.
        with contextlib.suppress(Exception):
            self._play_a_round(spaces)
        self._seed = seed
        return [own._replace(has_action_mask=self._has_given_a_mask) for own in spaces]

    @functools.cached_property
    def observation_spaces(self) -> list[gymnasium.Space]:
        return list(map(self._env.observation_space, self._agents))

    def reset(self) -> Turns:
        first, self._seed = self._env.reset(seed=self._seed), None
        if self._takes_turns:
            return self._until_next_mover()
        observations, infos = first
        return {
            self._seat_of[agent]: self._turn(
                agent, observations[agent], 0.0, False, False, infos.get(agent)
            )
            for agent in self._env.agents
        }

    def advance(self, actions: Mapping[int, Nest]) -> Turns:
        env = self._env
        if self._takes_turns:
            env.step(*actions.values())
            return self._until_next_mover()
        moves = {self._agents[seat]: action for seat, action in actions.items()}
        observations, rewards, terminated, truncated, infos = env.step(moves)
        staying = env.agents
        turns = {}
        for agent in dict.fromkeys([*moves, *staying]):
            ran_out = truncated.get(agent, False)
            # A player may also leave by dropping out of `agents`, with no flag.
            ended = terminated.get(agent, False) or not (ran_out or agent in staying)
            seen, reward = observations.get(agent), rewards.get(agent, 0.0)
            turn = self._turn(agent, seen, reward, ended, ran_out, infos.get(agent))
            turns[self._seat_of[agent]] = turn
        return turns

    def waiting(self) -> Turns:
        if not self._takes_turns:
            return {}
        env = self._env
        # PettingZoo's `last` reads the same, but only for the player on turn.
        rewards, terminated = env._cumulative_rewards, env.terminations
        return {
            self._seat_of[agent]: Turn(env.observe(agent), rewards[agent], bool(terminated[agent]))
            for agent in env.agents
            if agent != env.agent_selection
        }

    def picture(self) -> np.ndarray:
        if np.ndim(picture := self._env.render()) != 3:
            raise UserError(f"{self._name} draws no picture. Leave out --video and --render.")
        return np.asarray(picture)

    def close(self) -> None:
        self._env.close()

    def _until_next_mover(self) -> Turns:
        """`last` describes the player about to act. One that has finished gets a turn to leave."""
        env, turns = self._env, {}
        while env.agents:
            agent = env.agent_selection
            turns[self._seat_of[agent]] = turn = self._turn(agent, *env.last())
            if not turn.has_left:
                break
            env.step(None)
        return turns

    def _play_a_round(self, spaces: Sequence[Spaces]) -> None:
        random, self._seed = np.random.default_rng(0), 0
        players = [self.script("random", seat, own, random) for seat, own in enumerate(spaces)]
        turns = self.reset()
        for _ in range(len(players) if self._takes_turns else 1):
            movers = (seat for seat, turn in turns.items() if not turn.has_left)
            if moves := {seat: players[seat](turns[seat]) for seat in movers}:
                turns = self.advance(moves)

    def _turn(
        self, agent: Any, observation: Nest, reward: Any, terminated: Any, ran_out: Any, info: Any
    ) -> Turn:
        mask = info.get(_MASK) if info else None
        if mask is None and self._mask_method and not (terminated or ran_out):
            mask = self._mask_method(agent)
        if mask is not None:
            self._has_given_a_mask = True
        elif isinstance(observation, dict):
            mask = observation.get(_MASK)
        return Turn(observation, float(reward), bool(terminated), bool(ran_out), mask)


def _sides(seats: Sequence[str], declared: Sequence[Sequence[Any]] | None) -> list[list[int]]:
    if declared:
        if sorted(str(agent) for side in declared for agent in side) != sorted(seats):
            raise UserError(f"metadata['sides'] must group {list(seats)}, each once: {declared}.")
        return [[seats.index(str(agent)) for agent in side] for side in declared]
    roles: dict[str, list[int]] = {}
    for seat, label in enumerate(seats):
        roles.setdefault(role_of(label), []).append(seat)
    return list(roles.values()) if len(roles) > 1 else [[seat] for seat in range(len(seats))]


def _mask_method(env: Any) -> Callable[[Any], Nest] | None:
    """Returns a function from an agent to its mask, if the game has a method `action_masks`."""
    # Not every wrapper passes on what it does not know.
    found = (getattr(one, "action_masks", None) for one in (env, env.unwrapped))
    if (method := next(filter(callable, found), None)) is None:
        return None
    if inspect.signature(method).parameters:
        return method

    def mask_of(agent: Any) -> Nest:
        masks = method()
        return masks[agent] if isinstance(masks, Mapping) and agent in masks else masks

    return mask_of


def _make(name: str, kwargs: Mapping[str, Any]) -> Any:
    """Takes the parallel form where there is one, as it needs one inference for all players."""
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport, PettingZooRegistryError

    group, slash, _ = name.partition("/")
    try:
        if slash and group == "mpe":
            importlib.import_module("mpe2")  # These games have moved there, and it registers them.
        for form in ("parallel", "aec"):
            try:
                spec = pettingzoo.spec(form, name)  # type: ignore[arg-type]
            except PettingZooRegistryError:
                continue
            return pettingzoo.make(form, spec, **kwargs)  # type: ignore[call-overload]
        module = _import(name, pettingzoo.aec_registry)
        if creator := getattr(module, "parallel_env", None) or getattr(module, "env", None):
            check_callable(creator, name, "level_name")
            return creator(**kwargs)
    except (FailedToImport, ImportError) as error:
        missing = error.__cause__ or error
        package = "mpe2" if group == "mpe" else f"'pettingzoo[{group}]'"
        fix = f"Install it with: pip install {package}" if slash else "Install it."
        raise UserError(f"{name} needs another package: {missing}. {fix}") from error
    except TypeError as error:
        if not kwargs:
            raise
        raise UserError(f"{name} cannot be made with {dict(kwargs)}: {error}") from error
    raise UserError(f"The module {name} needs a function parallel_env or env that makes the game.")


def _import(name: str, ids: Mapping[str, Any]) -> Any:
    if all(part.isidentifier() for part in name.split(".")):
        check_module(name, name, "level_name")
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    raise UserError(
        f"{name} is neither a PettingZoo id nor a module that can be imported."
        + (suggestion(name, ids) or " Install it, or add its folder to PYTHONPATH.")
    )


class PettingZooSettings(NamedTuple):
    num_action_repeats: int
    env_kwargs: Mapping[str, Any]
    env_wrappers: tuple[str, ...]
    video: bool | str
    render: bool


def _check(levels: Sequence[str], settings: PettingZooSettings) -> None:
    refuse_action_repeats(levels[0], settings.num_action_repeats)
    require_extra("pettingzoo", "pettingzoo")


def _maker(level: str, settings: PettingZooSettings, is_test: bool) -> EnvMaker:
    draws = settings.video or settings.render
    kwargs = {**settings.env_kwargs, **({"render_mode": "rgb_array"} if draws else {})}
    return EnvMaker(
        PettingZooEnv, {"name": level, "kwargs": kwargs, "wrappers": settings.env_wrappers}
    )


FAMILY = Family(
    "pettingzoo",
    lambda level: level.startswith(PREFIX),
    list,
    _check,
    _maker,
    PettingZooSettings,
    is_game=True,
)
