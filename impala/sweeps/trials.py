"""Runs the trials of seeds, a grid or a search, and then confirms the best on fresh seeds."""

import logging
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from impala.config.files import format_yaml
from impala.errors import RunError
from impala.storage.files import atomic_write
from impala.storage.sweeps import SweepState, SweepTrial, TrialRun
from impala.sweeps import tables
from impala.sweeps.jobs import OUTPUT_FILE, Job, JobResult, stopping_after
from impala.sweeps.runners import Runner, open_runner, result_of
from impala.sweeps.settings import MOST_SEEDS, Sweep

logger = logging.getLogger("impala")

BEST_FILE = "best.yaml"
_PRUNING_SHARES = 0.25, 0.5  # Of a run's frames.
_ROUNDS = 4  # A search learns only from trials that have ended, so it starts a share at a time.


def run_trials(sweep: Sweep, state: SweepState) -> None:
    points = sweep.first_points()
    at_once = math.ceil(sweep.trials / _ROUNDS) if sweep.search else len(points)
    with open_runner(sweep, at_once * sweep.seeds) as runner:
        scheduler = _Scheduler(sweep, state, runner)
        scheduler.run(scheduler.trials())
        tables.show(state.folder, tables.of_trials(sweep, state.trials))
        if not (finished := [trial for trial in state.trials if trial.finished]):
            raise RunError(
                f"No trial has finished all its runs. Each run's {OUTPUT_FILE} has the details, "
                "and the same command tries the failed ones again."
            )
        # Returns on different levels do not compare.
        if len(state.trials) == 1 or "level_name" in sweep.grid:
            return
        best = max(finished, key=SweepTrial.score)
        _write_best(sweep, best)
        if sweep.confirm_seeds:
            scheduler.run([confirmation := scheduler.confirmation_of(best)])
            if confirmation.failed:
                raise RunError(
                    f"{best.name} failed on a fresh seed, so its score is not confirmed. The same "
                    "command tries again."
                )
            logger.info(
                "On fresh seeds, %s scores %s. Report that score, since luck helped to pick its "
                "first one of %s.",
                best.name,
                tables.mean_and_error(confirmation.last_scores()),
                tables.number(best.score()),
            )


def _write_best(sweep: Sweep, best: SweepTrial) -> None:
    given = sweep.run_config(best.settings).given()
    given.pop("tracker", None)
    with atomic_write(path := sweep.folder / BEST_FILE) as file:
        file.write(format_yaml(given).encode())
    command = f"impala-train --config={path} --logdir={sweep.folder / 'best'}"
    logger.info("The best is %s. To train with it: %s", best.name, command)


class _Scheduler:
    """Keeps the runner busy, and stores each result as it comes."""

    def __init__(self, sweep: Sweep, state: SweepState, runner: Runner) -> None:
        self._sweep, self._state, self._runner = sweep, state, runner
        self._running: dict[Future[JobResult], tuple[SweepTrial, TrialRun]] = {}

    def trials(self) -> Iterator[SweepTrial]:
        """Yields the stored trials, and then new ones. A search picks each as late as it can."""
        sweep, trials = self._sweep, self._state.trials
        points = sweep.first_points()
        for index in range(sweep.trials if sweep.search else len(points)):
            if index == len(trials):
                point = points[index] if index < len(points) else {}
                if sweep.search:
                    from impala.sweeps import search

                    point = search.suggest(sweep, trials, point)
                trials.append(SweepTrial(f"trial-{index:03d}", point, []))
            yield _with_runs(trials[index], sweep.shared.seed, sweep.seeds)

    def confirmation_of(self, best: SweepTrial) -> SweepTrial:
        name, known = best.name.replace("trial", "confirmation"), self._state.confirmations
        if not (trial := next((one for one in known if one.name == name), None)):
            known.append(trial := SweepTrial(name, best.settings, []))
        return _with_runs(trial, self._sweep.shared.seed + MOST_SEEDS, self._sweep.confirm_seeds)

    def run(self, trials: Iterable[SweepTrial]) -> None:
        waiting, begun = iter(trials), list[SweepTrial]()
        while True:
            while len(self._running) < self._runner.at_once:
                if ready := next(self._ready(begun), None):
                    self._submit(*ready)
                elif trial := next(waiting, None):
                    begun.append(trial)
                    self._state.save()
                else:
                    break
            if not self._running:
                return
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                self._record(*self._running.pop(future), result_of(future))
            begun = [trial for trial in begun if not (trial.finished or trial.pruned)]

    def _ready(self, trials: list[SweepTrial]) -> Iterator[tuple[SweepTrial, TrialRun]]:
        """Yields the runs that may go on. A trial's runs wait for each other at each stop."""
        busy = [id(run) for _, run in self._running.values()]
        for trial in trials:
            left = [] if trial.pruned else [r for r in trial.runs if not (r.finished or r.error)]
            stops = min((len(run.scores) for run in left), default=0)
            yield from ((trial, r) for r in left if len(r.scores) == stops and id(r) not in busy)

    def _submit(self, trial: SweepTrial, run: TrialRun) -> None:
        folder = self._state.folder / trial.name / f"seed-{run.seed}"
        folder.mkdir(parents=True, exist_ok=True)
        config = self._sweep.run_config(trial.settings).replace(logdir=folder, seed=run.seed)
        if self._may_prune(trial) and len(run.scores) < len(_PRUNING_SHARES):
            config = stopping_after(_PRUNING_SHARES[len(run.scores)], config)
        self._running[self._runner.submit(Job(config, self._runner.cores))] = trial, run

    def _may_prune(self, trial: SweepTrial) -> bool:
        return bool(self._sweep.search) and self._sweep.prune and trial in self._state.trials

    def _record(self, trial: SweepTrial, run: TrialRun, result: JobResult) -> None:
        run.error = result.error
        if not result.error:
            run.scores.append(result.score)
            run.frames, run.finished = result.frames, result.finished
        is_level = len({len(one.scores) for one in trial.runs}) == 1 and not trial.failed
        if self._may_prune(trial) and is_level and not any(one.finished for one in trial.runs):
            from impala.sweeps import search

            trial.pruned = search.should_prune(self._sweep, self._state.trials, trial)
        self._state.save()
        ending = ", and is pruned" if trial.pruned else ""
        tables.log_result(f"{trial.name}/seed-{run.seed}", trial.settings, result, ending)


def _with_runs(trial: SweepTrial, first_seed: int, count: int) -> SweepTrial:
    """Adds the runs that a trial lacks, and gives those that failed another try."""
    trial.runs += [TrialRun(first_seed + index) for index in range(len(trial.runs), count)]
    for run in trial.runs:
        run.error = ""
    return trial
