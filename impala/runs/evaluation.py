"""Test mode: scores a run's latest checkpoint."""

import json
import logging
import math
import statistics
from typing import Any

from impala.environments.plan import Seeds, evaluation_plans
from impala.environments.pool import EnvironmentPool, Episode
from impala.runs import console, hardware, suites
from impala.runs.checkpoints import DEFAULT_POLICY
from impala.runs.folder import FORMAT_VERSION, atomic_write
from impala.runs.setup import Setup

logger = logging.getLogger("impala")


def run_test(setup: Setup) -> None:
    assert setup.checkpoint is not None
    returns: dict[str, list[float]] = {name: [] for name in setup.levels.names}
    for episode in sorted(_play(setup), key=lambda episode: episode.row):
        returns[setup.levels.names[episode.level]].append(episode.episode_return)
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "frames": setup.checkpoint.progress.frames,
        "overrides": {name: new for name, (_, new) in setup.changes.items()},
        "levels": {name: _statistics(values) for name, values in returns.items()},
    }
    logger.info("%s", _table(results["levels"]))
    if suites.is_dmlab30(setup.config):
        results["dmlab30"] = suites.dmlab30_scores(returns, setup.config)
        logger.info("%s", suites.describe_scores(results["dmlab30"]))
    with atomic_write(setup.folder.path / "test.json") as file:
        file.write(json.dumps(results, indent=2, default=str).encode() + b"\n")


def _play(setup: Setup) -> list[Episode]:
    assert setup.checkpoint is not None
    config, levels = setup.config, setup.levels
    plans = evaluation_plans(config.num_actors, len(levels.names), config.test_num_episodes)
    total = len(levels.names) * config.test_num_episodes
    seeds = Seeds(config.seed, resumes=0, is_test=True)
    workers = hardware.count_workers(config, levels.family.one_per_process)
    with EnvironmentPool(levels, setup.spaces, plans, seeds, workers, config) as pool:
        device = hardware.start_tensorflow(config)
        from impala.actors.actor import Actor
        from impala.runs.trainer import build_agent

        agent = build_agent(setup.spaces, config, device, for_acting=True)
        agent.load_weights(setup.checkpoint.policies[DEFAULT_POLICY].weights)
        actor = Actor(pool, agent, config, seeds.for_sampling(), device.use_xla, record=False)
        logger.info(
            "Testing %s at %s frames.", config.logdir, f"{setup.checkpoint.progress.frames:,}"
        )
        with console.progress_bar() as bar:
            while (done := len(pool.episodes)) < total:
                console.show_progress(bar, done / total, f"{done} of {total} episodes")
                actor.act()
        return list(pool.episodes)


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
