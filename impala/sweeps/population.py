"""Population-based training (Jaderberg et al. 2017), a generation at a time.

In each generation, a member trains a new copy of its parent's run folder. So the weights, the
optimiser's state and the logs all pass on, and no folder changes while it is being copied.
"""

import logging
import shutil
from concurrent.futures import as_completed
from pathlib import Path

from impala.config.schema import Config
from impala.errors import RunError
from impala.storage.sweeps import Stage, SweepState, write_schedule
from impala.sweeps import tables
from impala.sweeps.jobs import OUTPUT_FILE, Job, stopping_after
from impala.sweeps.runners import Runner, open_runner, result_of
from impala.sweeps.settings import Sweep

logger = logging.getLogger("impala")


def run_population(sweep: Sweep, state: SweepState) -> None:
    assert sweep.population
    with open_runner(sweep, sweep.population) as runner:
        from impala.sweeps import tune

        generations = state.generations
        if not generations:
            generations.append(tune.first_generation(sweep))
            state.save()
        _train_generation(sweep, state, runner)
        while len(generations) < sweep.generations:
            generations.append(tune.next_generation(sweep, generations[-1], len(generations)))
            state.save()
            _train_generation(sweep, state, runner)
        _finish(state, runner)


def _train_generation(sweep: Sweep, state: SweepState, runner: Runner) -> None:
    """Trains the members of the last generation that have no result, or all if all have failed."""
    generation, stages, running = len(state.generations), state.generations[-1], {}
    if all(stage.error for stage in stages):
        for stage in stages:
            stage.error = ""
    for stage in [stage for stage in stages if stage.score is None and not stage.error]:
        folder = _folder(state, generation, stage.member)
        if stage.parent is None:
            folder.mkdir(parents=True, exist_ok=True)
        else:
            # Two members must not send to one tracked run.
            left_out = [] if stage.parent == stage.member else ["tracker.json"]
            _copy_once(_folder(state, generation - 1, stage.parent), folder, *left_out)
        # A run keeps its seed, so a copy has that of the member in which it began.
        seed = sweep.shared.seed + _schedule(state, stage)[0].member
        config = sweep.run_config(stage.settings).replace(logdir=folder, seed=seed)
        job = Job(stopping_after(generation / sweep.generations, config), runner.cores)
        running[runner.submit(job)] = stage
    for future in as_completed(running):
        stage, result = running[future], result_of(future)
        origin = "" if stage.parent in (None, stage.member) else f", a copy of {stage.parent},"
        name = f"Generation {generation}: member {stage.member}{origin}"
        stage.error = result.error
        if not result.error:
            stage.frames, stage.score = result.frames, result.score
        state.save()
        tables.log_result(name, stage.settings, result)
    if all(stage.error for stage in stages):
        raise RunError(
            f"Every member has failed. Each one's {OUTPUT_FILE} has the details, and the same "
            "command tries again."
        )
    earlier = _folder(state, generation - 1, 0).parent
    for unsent in earlier.glob("*/wandb/offline-run-*"):
        (state.folder / "wandb").mkdir(exist_ok=True)
        unsent.rename(state.folder / "wandb" / unsent.name)
    shutil.rmtree(earlier, ignore_errors=True)


def _finish(state: SweepState, runner: Runner) -> None:
    best = max(state.generations[-1], key=lambda stage: tables.rank(stage.score))
    schedule, winner = _schedule(state, best), state.folder / "winner"
    _copy_once(_folder(state, len(state.generations), best.member), winner)
    write_schedule(winner, schedule)
    rows = tables.of_generations(state.generations)
    tables.show(state.folder, rows, shown=tables.of_generations([[stage] for stage in schedule]))
    if state.winner_score is None:
        job = Job(Config(logdir=winner), runner.cores, fresh_episodes=True)
        if (result := result_of(runner.submit(job))).error:
            raise RunError(f"The run in {winner} could not be scored again: {result.error}")
        state.winner_score = result.score
        state.save()
    logger.info(
        "The winner, whose schedule is above, is the run in %s. On fresh episodes it scores %s.",
        winner,
        tables.number(state.winner_score),
    )


def _schedule(state: SweepState, last: Stage) -> list[Stage]:
    """Returns the stages that lead to one of the last generation, oldest first."""
    stages = [last]
    for generation in reversed(state.generations[:-1]):
        assert stages[0].parent is not None
        stages.insert(0, generation[stages[0].parent])
    return stages


def _folder(state: SweepState, generation: int, member: int) -> Path:
    return state.folder / f"generation-{generation:03d}" / f"member-{member}"


def _copy_once(source: Path, target: Path, *left_out: str) -> None:
    """The copy gets its name only once it is whole."""
    if not target.exists():
        shutil.rmtree(partial := target.with_name(".partial"), ignore_errors=True)
        shutil.copytree(source, partial, ignore=shutil.ignore_patterns("wandb", *left_out))
        partial.rename(target)
