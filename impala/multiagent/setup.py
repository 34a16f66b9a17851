"""A run on a game of several players: who plays, and how its results are shown."""

import collections
import dataclasses
import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from impala.actors.curriculum import Curriculum, CurriculumState
from impala.config.opponents import (
    RUN_PREFIX,
    Opponent,
    OpponentKind,
    opponents_in_tests,
    parse_opponents,
)
from impala.config.paths import absolute
from impala.config.schema import Config
from impala.environments.families import EnvFactory, find_levels, recording_for
from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.multiagent.host import (
    ARCHIVE_NETWORKS,
    GameEpisode,
    GamePool,
    Seating,
    probe_game,
    share_policies,
)
from impala.multiagent.league import GamesAbandoned, League, LeagueSettings
from impala.multiagent.schemes import points
from impala.reporting import scores
from impala.reporting.scores import Evaluation, PlayedEpisodes, Results, describe_returns
from impala.runs import checks, evaluation
from impala.runs.setup import Setup
from impala.specs.spaces import Spaces
from impala.specs.trajectory import DEFAULT_POLICY, Weights
from impala.storage.folder import RunFolder
from impala.storage.stored_run import describe_spaces, open_run
from impala.workers.plan import RowPlan, Seeds
from impala.workers.probe import ProbeSettings
from impala.workers.step_buffer import RowLayout

if TYPE_CHECKING:
    from impala.networks.policy_network import PolicyNetwork

_GAMES_A_PAIR = 10
_OUTCOMES = {"win": "wins", "tie": "ties", "loss": "losses"}


class FrozenOpponent(NamedTuple):
    """An opponent whose network never changes."""

    config: Config
    weights: Weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class GameSetup(Setup):
    returns_show_progress = False  # The opponents may be learning too.
    follows_the_machine = False
    episode_type = GameEpisode

    seating: Seating
    frozen: Sequence[FrozenOpponent]

    @classmethod
    def probe(cls, config: Config, factory: EnvFactory | None, videos: Path | None = None) -> Self:
        levels = find_levels(config, config.mode == "test", factory)
        checks.refuse_what_levels_lack(config, levels)
        in_tests = opponents_in_tests(config.opponents, config.eval_opponents)
        opponents = in_tests if config.mode == "test" else parse_opponents(config.opponents)
        if config.mode == "train" and config.target_return is not None:
            _check_target(config, in_tests)
        if any(opponent.name == "psro" for opponent in opponents):
            require_extra("pettingzoo", "scipy")
        everyone = dict.fromkeys(opponents + in_tests)
        scripts = [one.name for one in everyone if one.kind is OpponentKind.SCRIPT]
        recording, probing = recording_for(config, videos), config.select(ProbeSettings)
        roster = probe_game(levels.makers[0], scripts, bool(recording), probing)
        spaces, policy_of = share_policies(roster, config.policies)
        seating = Seating(roster, policy_of, opponents, config.reward_shaping, recording)
        if len(roster.sides) < 2 and seating.of_kind(OpponentKind.ARCHIVE):
            raise UserError(f"{config.level_name} has one side, so no opponents. Leave them out.")
        frozen = _open_frozen(seating, spaces)
        if config.has_fleet and (frozen or seating.of_kind(OpponentKind.ARCHIVE)):
            raise UserError(
                "Frozen opponents stay on the learner's machine. In a fleet, --opponents takes "
                "naive and scripts."
            )
        return cls(
            config=config,
            levels=levels,
            spaces=spaces,
            videos=videos,
            seating=seating,
            frozen=frozen,
        )

    @property
    def num_groups(self) -> int:
        return len(self.seating.opponents)

    def for_evaluations(self) -> Self:
        opponents = opponents_in_tests(self.config.opponents, self.config.eval_opponents)
        seating = self.seating._replace(opponents=opponents)
        frozen = _open_frozen(seating, self.spaces)
        return super().for_evaluations().replace(seating=seating, frozen=frozen)

    def layouts(self, environments: int) -> list[RowLayout]:
        return [
            RowLayout(spaces, environments, self.seating.rows_in_a_game(policy))
            for policy, spaces in enumerate(self.spaces.values())
        ]

    def new_pool(self, plans: list[RowPlan], seeds: Seeds, level_id: int | None = None) -> GamePool:
        return GamePool(self.seating, *self._pool_arguments(plans, seeds))

    def new_curriculum(self, seed: int, stops: Callable[[], bool]) -> Curriculum:
        if not self.seating.of_kind(OpponentKind.ARCHIVE):
            return super().new_curriculum(seed, stops)
        stored = self.checkpoint.curriculum if self.checkpoint else CurriculumState()
        referee = functools.partial(self._referee, stops)
        return League(self.seating, self.config.select(LeagueSettings), seed, stored, referee)

    def results(self, played: PlayedEpisodes) -> Results:
        """The game's entry also has `opponents`, each of which has `seats`."""
        results, games = super().results(played), cast(Sequence[GameEpisode], played.finished)
        results[self.levels.names[0]]["opponents"] = {
            opponent: _record([game for game in games if game.opponent == opponent])
            | {"lost": played.lost[0, opponent]}
            for opponent in sorted({game.opponent for game in games})
        }
        return results

    def table(self, results: Results) -> str:
        ((_, game),) = rows = list(results.items())
        for opponent, record in game["opponents"].items():
            rows.append((f"  against {opponent}", record))
            rows += [(f"    as {seat}", own) for seat, own in record["seats"].items()]
        return scores.table(rows, list(_OUTCOMES.values()))

    def sum_up(self, results: Results) -> Evaluation:
        result, records = super().sum_up(results), results[self.levels.names[0]]["opponents"]
        for name, record in records.items():
            result.scalars[f"against/{name}/mean_return"] = record["mean"]
            if "wins" in record:
                result.scalars[f"against/{name}/win_rate"] = record["wins"] / len(record["returns"])
        text = ", ".join(f"against {name} {record['mean']:.2f}" for name, record in records.items())
        measured_on = ", against ".join([result.score.measured_on, *records])
        return result._replace(score=result.score._replace(measured_on=measured_on), text=text)

    def _networks(self, policy: str, precision: str) -> list["PolicyNetwork"]:
        """They are in the order of `Seating.player_for`."""
        from impala.learner.algorithms import build_network

        networks, spaces = super()._networks(policy, precision), self.spaces[policy]
        for opponent in self.frozen:
            networks.append(build_network(spaces, opponent.config, precision, for_acting=True))
            networks[-1].load_weights(opponent.weights[policy])
        for _ in range(ARCHIVE_NETWORKS if self.seating.of_kind(OpponentKind.ARCHIVE) else 0):
            networks.append(build_network(spaces, self.config, precision, for_acting=True))
        return networks

    def _referee(
        self, stops: Callable[[], bool], weights: Weights, others: Sequence[Weights]
    ) -> list[float]:
        """Plays one member of the league against others, and returns its shares of the points."""
        opponents = [Opponent(str(index), OpponentKind.FROZEN) for index in range(len(others))]
        contest = self.replace(
            config=self.config.replace(mode="test", test_num_episodes=_GAMES_A_PAIR, greedy=False),
            seating=self.seating._replace(opponents=opponents),
            frozen=[FrozenOpponent(self.config, other) for other in others],
        )
        seeds = (evaluation.Purpose.LEAGUE, len(others))
        if (played := evaluation.play(contest, weights, lambda *_: not stops(), seeds)) is None:
            raise GamesAbandoned
        games, sides = cast(Sequence[GameEpisode], played.finished), len(self.seating.roster.sides)
        return [
            statistics.fmean(points(game.outcome, sides) for game in games if game.opponent == name)
            for name, *_ in opponents
        ]


def _check_target(config: Config, in_tests: Sequence[Opponent]) -> None:
    if not config.eval_every:
        raise UserError("In a game, --target_return goes by evaluations. Pass --eval_every.")
    if not config.eval_opponents and in_tests[0].kind is OpponentKind.LIVE:
        raise UserError(
            "Say against whom --target_return counts: --eval_opponents=random in a contest, or "
            "--eval_opponents=naive for a team."
        )


def _open_frozen(seating: Seating, spaces: Mapping[str, Spaces]) -> list[FrozenOpponent]:
    frozen = []
    for opponent in seating.of_kind(OpponentKind.FROZEN):
        folder = RunFolder(absolute(opponent.name.removeprefix(RUN_PREFIX)))
        stored = open_run(folder, "latest")
        # A policy that played every seat can play any role.
        names = {name: name if name in stored.spaces else DEFAULT_POLICY for name in spaces}
        if any(stored.spaces.get(names[name], ())[:2] != own[:2] for name, own in spaces.items()):
            raise UserError(
                f"The opponent in {folder.path} was trained on {describe_spaces(stored.spaces)}, "
                f"but this game has {describe_spaces(spaces)}. Pick a run of the same game, with "
                "the same --policies."
            )
        weights = stored.checkpoint.weights()
        frozen.append(
            FrozenOpponent(stored.config, {name: weights[names[name]] for name in spaces})
        )
    return frozen


def _record(games: Sequence[GameEpisode]) -> dict[str, Any]:
    seats = {}
    for seat in sorted({seat for game in games for seat in game.seats}):
        own = [game for game in games if seat in game.seats]
        seats[seat] = describe_returns([game.seats[seat][0] for game in own]) | _outcomes(own)
    returns = [game.episode_return for game in games]
    return describe_returns(returns) | _outcomes(games) | {"seats": seats}


def _outcomes(games: Sequence[GameEpisode]) -> dict[str, int]:
    counts = collections.Counter(game.outcome for game in games)
    return {} if None in counts else {key: counts[outcome] for outcome, key in _OUTCOMES.items()}
