"""Scores an agent on episodes that it does not learn from: in test mode, and during training."""

import contextlib
import logging
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from impala.actors.guide import Weights
from impala.environments.plan import RowPlan, Seeds, evaluation_plans
from impala.environments.pool import EnvironmentPool, Episode
from impala.result import Result
from impala.runs import console, hardware, runtime, scores, starts, suites
from impala.runs.checkpoints import Score
from impala.runs.folder import FORMAT_VERSION, write_json
from impala.runs.setup import Setup

if TYPE_CHECKING:
    from impala.actors.actor import Actor

logger = logging.getLogger("impala")

_MOST_FILMS = 16  # At once, since each holds an encoder.


class Evaluation(NamedTuple):
    score: Score
    level_means: dict[str, float]
    scalars: dict[str, float]


def run_test(setup: Setup) -> Result:
    assert setup.checkpoint is not None
    config, progress = setup.config, setup.checkpoint.progress
    logger.info("Testing %s at %s frames.", config.logdir, f"{progress.frames:,}")
    with console.progress_bar() as bar:

        def show(done: int, total: int) -> bool:
            console.show_progress(bar, done / total, f"{done} of {total} episodes")
            return True

        episodes = play(setup, setup.checkpoint.weights(), show)
    assert episodes is not None
    return record_test(setup, episodes)


def record_test(setup: Setup, episodes: Sequence[Episode]) -> Result:
    assert setup.checkpoint is not None
    config, progress = setup.config, setup.checkpoint.progress
    starts.record(setup.folder, setup.given, progress.frames)
    levels = scores.by_level(setup.levels.names, episodes)
    returns = {name: level["returns"] for name, level in levels.items()}
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "frames": progress.frames,
        "greedy": config.greedy,
        "overrides": {name: new for name, (_, new) in setup.changes.items()},
        "levels": levels,
    }
    for name, score in suites.level_scores(returns).items():
        levels[name]["human_normalized"] = score
    logger.info("%s", scores.table(levels))
    if suite := suites.scored_suite(config):
        results[suite] = suites.suite_scores(suite, returns, config)
        logger.info("%s", suites.describe_scores(suite, results[suite]))
    write_json(setup.folder.path / "test.json", results)
    if config.video:
        logger.info("Videos are in %s.", setup.folder.videos(progress.frames))
    mean = statistics.fmean(level["mean"] for level in levels.values())
    return Result(setup.folder.path, progress.frames, progress.seconds, mean, test=results)


def evaluate(setup: Setup, weights: Weights, stops: Callable[[], object]) -> Evaluation | None:
    """Plays the `evaluation` of a training run's setup. Returns None if it was stopped."""
    if (episodes := play(setup, weights, lambda *_: not stops())) is None:
        return None
    levels = scores.by_level(setup.levels.names, episodes)
    means = {name: level["mean"] for name, level in levels.items()}
    records = levels[setup.levels.names[0]].get("opponents", {})
    against = {f"against {name}": record["mean"] for name, record in records.items()}
    shown = (f"{name} {mean:.2f}" for name, mean in (against or means).items())
    logger.info("Evaluation: %s", ", ".join(shown))
    scalars = {"mean_return": statistics.fmean(means.values())}
    scalars |= {f"{level}/mean_return": mean for level, mean in means.items()}
    for name, record in records.items():
        scalars[f"against/{name}/mean_return"] = record["mean"]
        if "wins" in record:
            scalars[f"against/{name}/win_rate"] = record["wins"] / len(record["returns"])
    if suite := suites.scored_suite(setup.config):
        returns = {name: level["returns"] for name, level in levels.items()}
        suite_scores = suites.suite_scores(suite, returns, setup.config)
        scalars |= {f"{suite}/{name}": score for name, score in suite_scores.items()}
    measured_on = ", ".join([setup.config.level_name, *against])
    return Evaluation(Score(scalars["mean_return"], measured_on), means, scalars)


def play(
    setup: Setup, weights: Weights, goes_on: Callable[[int, int], bool]
) -> list[Episode] | None:
    """Plays each level, or each opponent, while `goes_on(episodes done, of how many)` allows it."""
    config, levels, seating = setup.config, setup.levels, setup.seating
    kinds = len(seating.opponents if seating else levels.names)
    rows = min(config.num_actors, _MOST_FILMS) if config.video else config.num_actors
    plans = evaluation_plans(rows, kinds, config.test_num_episodes)
    total = kinds * config.test_num_episodes
    with testing_actor(setup, plans, weights) as actor:
        while (done := len(actor.pool.episodes)) < total:
            if not goes_on(done, total):
                return None
            actor.act()
    return sorted(actor.take_episodes(), key=lambda episode: episode.row)


@contextlib.contextmanager
def testing_actor(setup: Setup, plans: list[RowPlan], weights: Weights) -> Iterator["Actor"]:
    config, levels, seating = setup.config, setup.levels, setup.seating
    seeds = Seeds(config.seed, resumes=0, is_test=True)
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
