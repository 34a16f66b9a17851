"""Scores an agent on episodes that it does not learn from: in test mode, and during training."""

import json
import logging
import math
import statistics
from collections.abc import Callable
from typing import Any

from impala.config import Config
from impala.environments.families import Levels
from impala.environments.plan import Seeds, evaluation_plans
from impala.environments.pool import EnvironmentPool
from impala.environments.spaces import Spaces
from impala.result import Result
from impala.runs import console, hardware, starts, suites
from impala.runs.checkpoints import DEFAULT_POLICY, Arrays
from impala.runs.folder import FORMAT_VERSION, atomic_write
from impala.runs.setup import Setup

logger = logging.getLogger("impala")

Returns = dict[str, list[float]]


def run_test(setup: Setup) -> Result:
    assert setup.checkpoint is not None
    config, progress = setup.config, setup.checkpoint.progress
    weights = setup.checkpoint.policies[DEFAULT_POLICY].weights
    logger.info("Testing %s at %s frames.", config.logdir, f"{progress.frames:,}")
    with console.progress_bar() as bar:

        def show(done: int, total: int) -> bool:
            console.show_progress(bar, done / total, f"{done} of {total} episodes")
            return True

        returns = play(setup.levels, setup.spaces, config, weights, show)
    assert returns is not None
    starts.record(setup.folder, setup.given, progress.frames)
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "frames": progress.frames,
        "greedy": config.greedy,
        "overrides": {name: new for name, (_, new) in setup.changes.items()},
        "levels": {name: _statistics(values) for name, values in returns.items()},
    }
    for name, score in suites.level_scores(returns).items():
        results["levels"][name]["human_normalized"] = score
    logger.info("%s", _table(results["levels"]))
    if suite := suites.scored_suite(config):
        results[suite] = suites.suite_scores(suite, returns, config)
        logger.info("%s", suites.describe_scores(suite, results[suite]))
    with atomic_write(setup.folder.path / "test.json") as file:
        file.write(json.dumps(results, indent=2, default=str).encode() + b"\n")
    if config.video:
        logger.info("Videos are in %s.", setup.folder.videos(progress.frames))
    mean = statistics.fmean(map(statistics.fmean, returns.values()))
    return Result(setup.folder.path, progress.frames, progress.seconds, mean, test=results)


def evaluate(setup: Setup, weights: Arrays, stops: Callable[[], object]) -> dict[str, float] | None:
    """Returns the scalars of one evaluation within a training run, or None if it was stopped."""
    assert setup.evaluation is not None
    config, levels = setup.evaluation
    if (returns := play(levels, setup.spaces, config, weights, lambda *_: not stops())) is None:
        return None
    means = {level: statistics.fmean(values) for level, values in returns.items()}
    logger.info("Evaluation: %s", ", ".join(f"{name} {mean:.1f}" for name, mean in means.items()))
    scalars = {"mean_return": statistics.fmean(means.values())}
    scalars |= {f"{level}/mean_return": mean for level, mean in means.items()}
    if suite := suites.scored_suite(config):
        scores = suites.suite_scores(suite, returns, config)
        scalars |= {f"{suite}/{name}": score for name, score in scores.items()}
    return scalars


def play(
    levels: Levels,
    spaces: Spaces,
    config: Config,
    weights: Arrays,
    goes_on: Callable[[int, int], bool],
) -> Returns | None:
    """Plays each level's episodes, while `goes_on(episodes done, of how many)` allows it."""
    plans = evaluation_plans(config.num_actors, len(levels.names), config.test_num_episodes)
    total = len(levels.names) * config.test_num_episodes
    seeds = Seeds(config.seed, resumes=0, is_test=True)
    workers = hardware.count_workers(config, levels.family.one_per_process)
    with EnvironmentPool(levels, spaces, plans, seeds, workers, config) as pool:
        device = hardware.start_tensorflow(config)
        from impala.actors.actor import Actor
        from impala.runs.trainer import build_agent

        agent = build_agent(spaces, config, device, for_acting=True)
        agent.load_weights(weights)
        actor = Actor(pool, agent, config, seeds.for_sampling(), device.use_xla, is_test=True)
        while (done := len(pool.episodes)) < total:
            if not goes_on(done, total):
                return None
            actor.act()
    returns: Returns = {name: [] for name in levels.names}
    for episode in sorted(pool.episodes, key=lambda episode: episode.row):
        returns[levels.names[episode.level]].append(episode.episode_return)
    return returns


def _statistics(returns: list[float]) -> dict[str, Any]:
    error = statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None
    return {"returns": returns, "mean": statistics.fmean(returns), "standard_error": error}


def _table(levels: dict[str, dict[str, Any]]) -> str:
    width = max(map(len, ["level", *levels]))
    lines = [f"{'level':<{width}}  episodes  mean return  standard error"]
    for name, level in levels.items():
        error = "-" if level["standard_error"] is None else f"{level['standard_error']:.2f}"
        lines.append(
            f"{name:<{width}}  {len(level['returns']):>8}  {level['mean']:>11.2f}  {error:>14}"
        )
    return "\n".join(lines)
