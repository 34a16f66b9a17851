"""Scores an agent on episodes that it does not learn from: in test mode, and during training."""

import contextlib
import datetime
import enum
import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from impala.config.paths import absolute, unused
from impala.environments import suites
from impala.environments.isolation import keeping_global_seeds
from impala.environments.suites import ScoreSettings
from impala.environments.video import remove_unfinished
from impala.errors import RunError
from impala.reporting import console
from impala.reporting.scores import PlayedEpisodes
from impala.result import Result
from impala.runs import machine
from impala.runs.setup import Setup
from impala.runs.signals import StopRequest
from impala.specs.trajectory import Episode, Weights
from impala.storage.files import is_own_json, is_writable, write_json
from impala.storage.folder import FORMAT_VERSION
from impala.workers.plan import RowPlan, Seeds, evaluation_plans

if TYPE_CHECKING:
    from impala.actors.actor import Actor

logger = logging.getLogger("impala")

# Without --max_episode_steps. The longest built-in episode, in Doom, has 126,000 frames.
LONGEST_EPISODE = 200_000

_MOST_VIDEOS = 16  # At once, since each holds an encoder.
_SILENCE_SECONDS = _PROGRESS_SECONDS = 10.0
_TIME_LIMIT_ADVICE = "If the level never ends its episodes, pass --max_episode_steps."


class EndlessEpisode(RunError):
    """An episode with no time limit has gone on for `LONGEST_EPISODE` steps."""


class Purpose(enum.IntEnum):
    """Why a run plays episodes that it does not learn from. Each has seeds of its own."""

    EVALUATION = 1
    VALIDATION = 2
    LEAGUE = 3


def run_test(setup: Setup) -> Result:
    assert setup.checkpoint is not None
    config, progress = setup.config, setup.checkpoint.progress
    logger.info("Testing %s at %s frames.", config.logdir, f"{progress.frames:,}")
    with contextlib.ExitStack() as exits:
        stop = exits.enter_context(StopRequest())
        if setup.videos:
            exits.callback(remove_unfinished, setup.videos)
        evaluator = exits.enter_context(contextlib.closing(Evaluator(setup)))
        report = _Progress(exits.enter_context(console.progress_bar()))

        def goes_on(_: int, total: int) -> bool:
            report.show(evaluator.episodes, total)
            return not stop.is_due()

        played = evaluator.play(setup.checkpoint.weights(), goes_on)
        if played is None:
            logger.info("Stopped after %s. An unfinished test stores no score.", report.text)
    assert played is not None  # Leaving `stop` has raised the signal.
    return record_test(setup, played)


class _Progress:
    """Shows how far a test is: as a bar on a terminal, and now and then as a line in a pipe."""

    def __init__(self, bar: tqdm) -> None:
        self.text = ""
        self._bar = bar
        self._began: float | None = None  # Once the workers and the network are ready.
        self._last_line = 0.0

    def show(self, episodes: Sequence[Episode], total: int) -> None:
        self.text = f"{len(episodes)} of {total} episodes"
        if episodes:
            mean = statistics.fmean(episode.episode_return for episode in episodes)
            self.text += f", mean return {mean:.2f}"
        self._began = self._began or time.monotonic()
        now = time.monotonic() - self._began
        line = f"{self.text} | {tqdm.format_interval(now)}"
        console.show_progress(self._bar, len(episodes) / total, line)
        if self._bar.disable and now >= self._last_line + _PROGRESS_SECONDS:
            self._last_line = now
            logger.info("%s", line)


def record_test(setup: Setup, played: PlayedEpisodes) -> Result:
    assert setup.checkpoint is not None
    config, progress = setup.config, setup.checkpoint.progress
    machine.record_start(setup.folder, setup.given, progress.frames)
    levels = setup.results(played)
    returns = {name: level["returns"] for name, level in levels.items()}
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "frames": progress.frames,
        "greedy": config.greedy,
        "overrides": {name: new for name, (_, new) in setup.changes.items()},
        "lost_episodes": played.lost.total(),
        "levels": levels,
    }
    family = setup.levels.family
    for name, level in levels.items():
        level |= family.level_defaults(name, setup.levels.settings)
    if protocol := setup.levels.protocol:
        logger.info("%s is played with %s.", family.name.capitalize(), protocol)
        results["protocol"] = protocol
    scoring = config.select(ScoreSettings)
    for name, score in suites.level_scores(returns, scoring).items():
        levels[name]["human_normalized"] = score
    logger.info("%s", setup.table(levels))
    if suite := suites.scored_suite(scoring):
        results[suite] = suites.suite_scores(suite, returns, scoring)
        logger.info("%s", suites.describe_scores(suite, results[suite]))
    _store(absolute(config.output or config.logdir), results)
    if setup.videos:
        logger.info("Videos are in %s.", setup.videos)
    # Environments that the run did not start may leave in mid-episode with nothing being wrong.
    if played.lost and setup.can_start_copies:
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


def play(
    setup: Setup,
    weights: Weights,
    goes_on: Callable[[int, int], bool],
    evaluation: tuple[int, ...] = (),
) -> PlayedEpisodes | None:
    """Uses an `Evaluator` once."""
    with contextlib.closing(Evaluator(setup, evaluation)) as evaluator:
        return evaluator.play(weights, goes_on)


class Evaluator:
    """Plays a test's episodes, as often as it is asked, in the same workers and graphs.

    Between two tests, the workers of a level with one player hold no simulator.

    Args:
        evaluation: Picks the seeds, as in `Seeds`. Each test goes on from those of the last.

    Attributes:
        episodes: Those that have ended in the present test.
    """

    def __init__(self, setup: Setup, evaluation: tuple[int, ...] = ()) -> None:
        self.setup, self._evaluation = setup, evaluation
        self.episodes: list[Episode] = []
        self._actor: Actor | None = None
        self._exits = contextlib.ExitStack()

    def play(self, weights: Weights, goes_on: Callable[[int, int], bool]) -> PlayedEpisodes | None:
        """Plays each level, or each opponent, while `goes_on(episodes done, of how many)`."""
        played = None
        try:
            # With --debug, its environments run in this process and seed the global generators.
            with keeping_global_seeds() if self.setup.config.debug else contextlib.nullcontext():
                played = self._play(self._begin(weights), goes_on)
        finally:
            if played is None:  # Its workers are in the middle of episodes.
                self.close()
        return played

    def close(self) -> None:
        self._actor = None
        self._exits.close()

    def _begin(self, weights: Weights) -> "Actor":
        if self._actor:
            # The last calls find nothing to play. They are rounds, whose count keys the sampling.
            while not self._actor.pool.has_played_plans():
                self._actor.act()
            _load(self._actor, weights)
            self._actor.pool.play_plans_again()
            return self._actor
        config = self.setup.config
        rows = min(config.num_actors, _MOST_VIDEOS) if config.video else config.num_actors
        rows = 1 if config.render else rows
        plans = evaluation_plans(rows, self.setup.num_groups, config.test_num_episodes)
        limit = config.max_episode_steps or LONGEST_EPISODE
        setup = self.setup.with_settings(max_episode_steps=limit)
        self._actor = self._exits.enter_context(
            testing_actor(setup, plans, weights, self._evaluation)
        )
        return self._actor

    def _play(self, actor: "Actor", goes_on: Callable[[int, int], bool]) -> PlayedEpisodes | None:
        setup, limit = self.setup, self.setup.config.max_episode_steps
        total = setup.num_groups * setup.config.test_num_episodes
        episodes = self.episodes = []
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
        return PlayedEpisodes(sorted(episodes, key=lambda one: one.row), actor.pool.lost_episodes)


@contextlib.contextmanager
def testing_actor(
    setup: Setup, plans: list[RowPlan], weights: Weights, evaluation: tuple[int, ...] = ()
) -> Iterator["Actor"]:
    config = setup.config
    if keys := setup.levels.family.test_info_keys:
        setup = setup.with_settings(info_keys=(*config.info_keys, *keys))
    seeds = Seeds(config.seed, resumes=0, is_test=True, evaluation=evaluation)
    with setup.new_pool(plans, seeds) as pool:
        actor = setup.new_actor(pool, seeds, machine.start_tensorflow(config))
        _load(actor, weights)
        yield actor


def _load(actor: "Actor", weights: Weights) -> None:
    for policy, rows in actor.rows.items():
        rows.networks[0].load_weights(weights[policy])
