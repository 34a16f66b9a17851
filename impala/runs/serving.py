"""Test mode for remote simulators: acts for whoever connects, and never learns."""

import collections
import contextlib
import logging
import math
import time

from impala.environments.plan import training_plans
from impala.environments.pool import Episode
from impala.paths import absolute, unused
from impala.result import Result
from impala.runs.evaluation import Played, record_test, testing_actor
from impala.runs.setup import Setup
from impala.runs.signals import StopRequest

logger = logging.getLogger("impala")

_MOST_EPISODES_KEPT = 100_000


def run_server(setup: Setup) -> Result:
    """Goes on until it is stopped, or to the limits that this start was given."""
    assert setup.checkpoint is not None
    config, progress, given = setup.config, setup.checkpoint.progress, setup.given.given()
    logger.info("Serving %s at %s frames.", config.logdir, f"{progress.frames:,}")
    wanted = given.get("test_num_episodes", math.inf)
    episodes: collections.deque[Episode] = collections.deque(maxlen=_MOST_EPISODES_KEPT)
    plans = training_plans(config.num_actors, num_levels=1)
    stop = StopRequest(given.get("max_seconds"))
    with testing_actor(setup, plans, setup.checkpoint.weights()) as actor, stop:
        from impala.runs.logs import Events

        served = absolute(config.output or config.logdir) / "served"
        folder = unused(served / time.strftime("%Y-%m-%d-%H%M%S"))
        with contextlib.closing(Events(folder, {})) as events:
            while wanted and not stop.is_due():
                actor.act()
                events.take_metrics(actor.pool.metrics, progress.frames)
                for episode in actor.take_episodes():
                    if wanted:
                        wanted -= 1
                        episodes.append(episode)
        if episodes:
            return record_test(setup, Played(episodes, actor.pool.lost_episodes))
    return Result(setup.folder.path, progress.frames, progress.seconds)
