"""Pommerman for the trainer: as a `MultiAgentEnv`, and as a single-agent environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

import impala.environments.pommerman.codes as codes
import impala.environments.pommerman.planes as planes
import impala.environments.pommerman.views as views
from impala.environments.base import EnvMaker
from impala.environments.games.base import MultiAgentEnv, Script, Turn, Turns
from impala.environments.games.scripts import common_script
from impala.environments.games.single_agent import SingleAgentView
from impala.environments.level_checks import require_known_keys
from impala.environments.pommerman.game import Game
from impala.environments.pommerman.shaping import FOR_A_LOSS, appraise
from impala.environments.pommerman.simple_agent import SimpleAgent
from impala.environments.pommerman.state import neighbours_on
from impala.errors import UserError, suggestion
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Nest


class PommermanGame(MultiAgentEnv):
    """Pommerman as a `MultiAgentEnv`. A seat's game ends with its result, its only reward."""

    leaving_settles = True

    def __init__(self, variant: str, seed: int) -> None:
        self._name, self._variant = variant, codes.find_variant(variant)
        players = range(len(self._variant.starts))
        self.seats = [f"player_{seat}" for seat in players]
        self.sides = [[0, 2], [1, 3]] if self._variant.has_teams else [[seat] for seat in players]
        self._partners = list(map(self._variant.partner_code, players))
        self._neighbours = neighbours_on(self._variant.size)
        self._planes = np.zeros((len(players), *planes.SHAPE), np.uint8)
        self._random = np.random.default_rng(seed)

    def spaces(self) -> list[Spaces]:
        observation: spaces.Space = spaces.Box(0, planes.TOP, planes.SHAPE, np.uint8)
        if self._variant.has_radio:
            message = spaces.MultiDiscrete([codes.NUM_WORDS] * 2)
            observation = spaces.Dict({"planes": observation, "message": message})
        return [Spaces(observation, self._variant.action_space(), False)] * len(self.seats)

    def reset(self) -> Turns:
        self._game = Game(self._name, self._random)
        self._views = self._game.views()
        self._appraisals: dict[int, tuple[float, float]] = {}
        return {seat: self._turn(seat, codes.STOP) for seat in range(len(self.seats))}

    def advance(self, actions: Mapping[int, Nest]) -> Turns:
        rewards, done = self._game.step(
            [actions.get(i, codes.STOP) for i in range(len(self.seats))]
        )
        self._views = self._game.views()
        return {
            seat: Turn(None, rewards[seat], terminated=True, bonus=FOR_A_LOSS * (rewards[seat] < 0))
            if done or rewards[seat]
            else self._turn(seat, action)
            for seat, action in actions.items()
        }

    def picture(self) -> np.ndarray:
        return self._game.picture()

    def close(self) -> None:
        """A game holds nothing but arrays."""

    def script(self, name: str, seat: int, spaces: Spaces, random: np.random.Generator) -> Script:
        if name == "still":
            return lambda _: codes.STOP
        if name == "simple":
            agent, partner = SimpleAgent(int(random.integers(2**32))), self._partners[seat]
            return lambda _: agent.act_on_view(
                self._views.grids[seat], self._views.facts[seat], partner
            )
        if name == "random" or name.startswith("constant:"):
            return super().script(name, seat, spaces, random)
        if ":" not in name and (nearest := suggestion(name, ["simple", "still"])):
            raise UserError(f"Pommerman has no opponent {name}.{nearest}")
        # A user's player gets the reference engine's observation.
        act = common_script(name, spaces.action, random)
        return lambda _: act(self._game.observations()[seat], None)

    def _turn(self, seat: int, action: Nest) -> Turn:
        grids, facts = self._views.grids[seat], self._views.facts[seat]
        shown: Nest = self._planes[seat]
        if not facts[views.ALIVE + seat]:  # Its partner may still win.
            shown[:], bonus = 0, 0.0
        else:
            scene = grids, facts, self._partners[seat], self._neighbours
            planes.draw_planes(*scene, shown)
            now = appraise(*scene, shown.item(planes.REACH, planes.REACH, planes.DANGER))
            promise, for_a_bomb = self._appraisals.get(seat, now)
            self._appraisals[seat] = now
            move = np.ravel(action)[0] if self._variant.has_radio else action
            bonus = now[0] - promise + (for_a_bomb if move == codes.LAY_BOMB else 0.0)
        if self._variant.has_radio:
            shown = {
                "planes": shown,
                "message": facts[views.MESSAGE : views.ALIVE].astype(np.int64),
            }
        return Turn(shown, bonus=bonus)


class PyProcessPommerMan(SingleAgentView):
    """One seat of Pommerman, which rotates from game to game, with a script in the others.

    Args:
        config: Any of `variant` (ffa), `opponent` (simple) and `seed`.
        seed: Draws the boards and the scripts' moves.
    """

    def __init__(self, config: Mapping[str, Any] | None = None, seed: int | None = None) -> None:
        defaults: dict[str, Any] = {"variant": "ffa", "opponent": "simple", "seed": 0}
        settings = {**defaults, **(config or {})}
        require_known_keys(settings, defaults, "Pommerman's config")
        maker = EnvMaker(PommermanGame, {"variant": settings["variant"]})
        super().__init__(maker, settings["opponent"], settings["seed"] if seed is None else seed)
