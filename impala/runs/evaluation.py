"""Scores an agent on episodes that it does not learn from: in test mode, and during training."""

import collections
import contextlib
import datetime
import enum
import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from impala.actors.guide import Weights
from impala.environments import atari
from impala.environments.exchange.overlap import WINDOW_KEYS
from impala.environments.host import LostEpisode
from impala.environments.plan import RowPlan, Seeds, evaluation_plans
from impala.environments.pool import EnvironmentPool, Episode
from impala.errors import RunError
from impala.paths import absolute, unused
from impala.result import Result
from impala.runs import console, hardware, runtime, scores, starts, suites
from impala.runs.checkpoints import Score
from impala.runs.folder import FORMAT_VERSION, is_own_json, is_writable, write_json
from impala.runs.setup import Setup

if TYPE_CHECKING:
    from impala.actors.actor import Actor

logger = logging.getLogger("impala")

# Without --max_episode_steps. The longest built-in episode, in Doom, has 126,000 frames.
LONGEST_EPISODE = 200_000

_MOST_FILMS = 16  # At once, since each holds an encoder.
_SILENCE_SECONDS = 10.0
_TIME_LIMIT_ADVICE = "If the level never ends its episodes, pass --max_episode_steps."


class EndlessEpisode(RunError):
    pass


class Purpose(enum.IntEnum):
    """Why a run plays episodes that it does not learn from. Each has seeds of its own."""

    EVALUATION = 1
    VALIDATION = 2
    LEAGUE = 3


class Played(NamedTuple):
    episodes: Sequence[Episode]
    lost: collections.Counter[LostEpisode]


class Evaluation(NamedTuple):
    score: Score  # What checkpoints are compared by.
    mean_return: float  # Over levels.
    standard_error: float
    lost: int
    level_means: dict[str, float]
    scalars: dict[str, float]
    text: str


def run_test(setup: Setup) -> Result:
    assert setup.checkpoint is not None
    config, progress = setup.config, setup.checkpoint.progress
    logger.info("Testing %s at %s frames.", config.logdir, f"{progress.frames:,}")
    with console.progress_bar() as bar:

        def show(done: int, total: int) -> bool:
            console.show_progress(bar, done / total, f"{done} of {total} episodes")
            return True

        played = play(setup, setup.checkpoint.weights(), show)
    assert played is not None
    return record_test(setup, played)


def record_test(setup: Setup, played: Played) -> Result:
    assert setup.checkpoint is not None
    config, progress = setup.config, setup.checkpoint.progress
    starts.record(setup.folder, setup.given, progress.frames)
    levels = scores.by_level(setup.levels.names, played.episodes, played.lost)
    returns = {name: level["returns"] for name, level in levels.items()}
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "frames": progress.frames,
        "greedy": config.greedy,
        "overrides": {name: new for name, (_, new) in setup.changes.items()},
        "lost_episodes": played.lost.total(),
        "levels": levels,
    }
    if setup.levels.family is atari.FAMILY:
        logger.info("Atari is played with %s.", atari.describe_protocol(config))
        for name, level in levels.items():
            level["sticky_actions"] = atari.sticky_actions(name, config.sticky_actions)
        results["protocol"] = atari.describe_protocol(config)
    for name, score in suites.level_scores(returns, config).items():
        levels[name]["human_normalized"] = score
    logger.info("%s", scores.table(levels))
    if suite := suites.scored_suite(config):
        results[suite] = suites.suite_scores(suite, returns, config)
        logger.info("%s", suites.describe_scores(suite, results[suite]))
    _store(absolute(config.output or config.logdir), results)
    if setup.videos:
        logger.info("Videos are in %s.", setup.videos)
    # A remote client may leave in the middle of an episode without anything being wrong.
    if played.lost and not setup.levels.family.is_remote:
        raise RunError(
            f"{played.lost.total()} episodes were lost to faults, and others played instead. "
            "The score leaves them out, so it may flatter the agent. Mend the fault shown above."
        )
    mean = statistics.fmean(level["mean"] for level in levels.values())
    return Result(setup.folder.path, progress.frames, progress.seconds, mean, test=results)


def _store(folder: Path, results: dict[str, Any]) -> None:
    """Writes test.json, and moves the results of the test before to earlier-tests/."""
    if not is_writable(folder):
        logger.warning("Cannot write in %s. To keep these results, pass --output=FOLDER.", folder)
        return
    folder.mkdir(parents=True, exist_ok=True)
    path = unused(folder / "test.json", may_replace=lambda file: is_own_json(file, "levels"))
    if path.exists():
        written = datetime.datetime.fromtimestamp(path.stat().st_mtime)
        (earlier := folder / "earlier-tests").mkdir(exist_ok=True)
        path.rename(unused(earlier / f"{written:%Y-%m-%d-%H%M%S}.json"))
    write_json(path, results, has_other_writers=True)
    logger.info("The results are in %s.", path)


def sum_up(setup: Setup, played: Played) -> Evaluation:
    """A lost episode counts as the worst of its kind, since it may have been going badly."""
    config, episodes = setup.config, list(played.episodes)
    for kind, count in played.lost.items():
        alike = [one for one in played.episodes if (one.level, one.opponent) == kind]
        episodes += sorted(alike, key=lambda one: one.episode_return)[:1] * count
    levels = scores.by_level(setup.levels.names, episodes, played.lost)
    means = {name: level["mean"] for name, level in levels.items()}
    returns = {name: level["returns"] for name, level in levels.items()}
    records = levels[setup.levels.names[0]].get("opponents", {})
    against = {f"against {name}": record["mean"] for name, record in records.items()}
    mean = statistics.fmean(means.values())
    error = math.hypot(*(level["standard_error"] or 0 for level in levels.values())) / len(levels)
    scalars = {"mean_return": mean, "lost_episodes": played.lost.total()}
    scalars |= {f"{level}/mean_return": mean for level, mean in means.items()}
    for name, record in records.items():
        scalars[f"against/{name}/mean_return"] = record["mean"]
        if "wins" in record:
            scalars[f"against/{name}/win_rate"] = record["wins"] / len(record["returns"])
    if suite := suites.scored_suite(config):
        suite_scores = suites.suite_scores(suite, returns, config)
        scalars |= {f"{suite}/{name}": score for name, score in suite_scores.items()}
    conditions = [config.level_name, *against, *["greedy"] * config.greedy]
    if config.max_episode_steps:
        conditions.append(f"at most {config.max_episode_steps} steps")
    score = scores.for_comparison(returns, suites.level_scores(returns, config), suite, conditions)
    text = ", ".join(f"{name} {mean:.2f}" for name, mean in (against or means).items())
    return Evaluation(score, mean, error, played.lost.total(), means, scalars, text)


def play(
    setup: Setup,
    weights: Weights,
    goes_on: Callable[[int, int], bool],
    evaluation: tuple[int, ...] = (),
) -> Played | None:
    """Plays each level, or each opponent, while `goes_on(episodes done, of how many)` allows it.

    `evaluation` picks the seeds, as in `Seeds`.
    """
    config, levels, seating = setup.config, setup.levels, setup.seating
    kinds = len(seating.opponents if seating else levels.names)
    rows = min(config.num_actors, _MOST_FILMS) if config.video else config.num_actors
    plans = evaluation_plans(rows, kinds, config.test_num_episodes)
    total = kinds * config.test_num_episodes
    limit = config.max_episode_steps
    setup = setup._replace(config=config.replace(max_episode_steps=limit or LONGEST_EPISODE))
    episodes: list[Episode] = []
    with testing_actor(setup, plans, weights, evaluation) as actor:
        is_suspect = not (limit or setup.folder.has_lines("episodes.jsonl"))
        speaks_up = time.monotonic() + _SILENCE_SECONDS if is_suspect else math.inf
        while len(episodes) < total:
            if not goes_on(len(episodes), total):
                return None
            actor.act()
            episodes += (ended := actor.take_episodes())
            if not limit and any(episode.length == LONGEST_EPISODE for episode in ended):
                raise EndlessEpisode(
                    f"An episode has not ended after {LONGEST_EPISODE:,} steps, so there is no "
                    f"score. {_TIME_LIMIT_ADVICE}"
                )
            if not episodes and time.monotonic() > speaks_up:
                speaks_up = math.inf
                logger.warning("No episode has ended, here or in training. %s", _TIME_LIMIT_ADVICE)
    return Played(sorted(episodes, key=lambda episode: episode.row), actor.pool.lost_episodes)


@contextlib.contextmanager
def testing_actor(
    setup: Setup, plans: list[RowPlan], weights: Weights, evaluation: tuple[int, ...] = ()
) -> Iterator["Actor"]:
    config, levels, seating = setup.config, setup.levels, setup.seating
    if levels.family.name == "exchange":
        config = config.replace(info_keys=(*config.info_keys, *WINDOW_KEYS))
    seeds = Seeds(config.seed, resumes=0, is_test=True, evaluation=evaluation)
    workers = hardware.count_workers(config, levels.family.one_per_process)
    pool = EnvironmentPool(levels, setup.spaces, plans, seeds, workers, config, seating=seating)
    with pool:
        device = runtime.start_tensorflow(config)
        from impala.actors.actor import Actor
        from impala.runs.agents import build_players

        players = build_players(setup, device.precision)
        for policy, (live, *_) in zip(setup.spaces, players, strict=True):
            live.load_weights(weights[policy])
        yield Actor(pool, players, config, seeds.for_sampling(), device.use_xla, is_test=True)
