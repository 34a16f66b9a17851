"""Asks Optuna what to try next, and whether to prune a trial.

Each question goes to a new study, made from the sweep's own trials. So Optuna stores nothing.
"""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from impala.storage.sweeps import SweepTrial
from impala.sweeps.settings import Domain, Interval, Sweep, within

_TRIALS_BEFORE_PRUNING = 3

optuna.logging.set_verbosity(optuna.logging.WARNING)


def suggest(sweep: Sweep, trials: Sequence[SweepTrial], fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a value for each setting of the search. Those in `fixed` are kept."""
    drawn = _study(sweep, trials).ask(_distributions(sweep)).params
    point = {
        name: within(domain, drawn[name]) if isinstance(domain, Interval) else domain[drawn[name]]
        for name, domain in sweep.search.items()
    }
    return point | dict(fixed)


def should_prune(sweep: Sweep, trials: Sequence[SweepTrial], trial: SweepTrial) -> bool:
    study = _study(sweep, trials)
    return bool(study.pruner.prune(study, _frozen(sweep, trial)))  # Not NumPy's, for JSON.


def _study(sweep: Sweep, trials: Sequence[SweepTrial]) -> optuna.Study:
    # Optuna's own 10 random trials would be most of a small search.
    random_trials = min(10, max(3, sweep.trials // 3))
    seed = sweep.shared.seed + len(trials)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(
            n_startup_trials=random_trials, seed=seed, constant_liar=True
        ),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=_TRIALS_BEFORE_PRUNING),
    )
    study.add_trials(_frozen(sweep, trial) for trial in trials)
    return study


def _frozen(sweep: Sweep, trial: SweepTrial) -> optuna.trial.FrozenTrial:
    # TPE passes over failed trials, and so would suggest diverging settings again. It takes a
    # pruned one with no scores for the worst.
    state = TrialState.PRUNED if trial.pruned or trial.failed else TrialState.RUNNING
    state = TrialState.COMPLETE if trial.finished else state
    rows = () if trial.failed else zip(*(run.scores for run in trial.runs), strict=False)
    return optuna.trial.create_trial(
        state=state,
        value=trial.score() if trial.finished else None,
        params={
            name: value
            if isinstance(sweep.search[name], Interval)
            else sweep.search[name].index(value)
            for name, value in trial.settings.items()
        },
        distributions=_distributions(sweep),
        intermediate_values=dict(enumerate(map(statistics.fmean, rows))),
    )


def _distributions(sweep: Sweep) -> dict[str, BaseDistribution]:
    return {name: _distribution(domain) for name, domain in sweep.search.items()}


def _distribution(domain: Domain) -> BaseDistribution:
    if not isinstance(domain, Interval):
        return CategoricalDistribution(range(len(domain)))  # Its choices cannot be lists.
    if isinstance(domain.low, int):
        return IntDistribution(domain.low, int(domain.high), domain.log)
    return FloatDistribution(*domain)
