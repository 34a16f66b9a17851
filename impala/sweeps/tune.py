"""Asks Ray Tune's scheduler which members of a population copy which, and with what settings.

Each question goes to a new scheduler, so Tune stores nothing and needs no cluster. Import this
only after joining any cluster, since Ray reads its privacy settings on import.
"""

import functools
import logging
import math
import random
import types
from collections.abc import Mapping, Sequence
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import PopulationBasedTraining

from impala.storage.sweeps import Stage
from impala.sweeps.settings import Domain, Interval, Sweep, within
from impala.sweeps.tables import rank

logging.getLogger(PopulationBasedTraining.__module__).setLevel(logging.WARNING)


def first_generation(sweep: Sweep) -> list[Stage]:
    """The first members start from the grid, and the others from random settings."""
    assert sweep.population
    generator, starts = random.Random(sweep.shared.seed), sweep.first_points()
    starts += [{}] * (sweep.population - len(starts))
    return [
        Stage(member, None, {name: _draw(x, generator) for name, x in sweep.search.items()} | start)
        for member, start in enumerate(starts)
    ]


def next_generation(sweep: Sweep, stages: Sequence[Stage], generation: int) -> list[Stage]:
    """Takes the stages of a generation, of which one at least has a score."""
    best = max(stages, key=lambda stage: rank(stage.score))
    before = random.getstate()  # Tune draws from the global generator.
    random.seed(f"{sweep.shared.seed} {generation}")
    try:
        following = _schedule(sweep, [stage for stage in stages if stage.score is not None])
        # However many have failed, each starts again from the best.
        following += [_schedule(sweep, [one, best])[0] for one in stages if one.score is None]
    finally:
        random.setstate(before)
    return sorted(following, key=lambda stage: stage.member)


class _PausedMember(Trial):
    """Its config names its run, and so passes on to a copy whose run that is."""

    checkpoint: Any = "in its run folder"  # The scheduler copies only a member that has one.

    def __init__(self, stage: Stage) -> None:
        super().__init__("member", config={"parent": stage.member, **stage.settings}, stub=True)
        self.set_status(Trial.PAUSED)


def _schedule(sweep: Sweep, stages: Sequence[Stage]) -> list[Stage]:
    scheduler = PopulationBasedTraining(
        time_attr="generation",
        metric="score",
        mode="max",
        perturbation_interval=1,
        hyperparam_mutations={
            name: functools.partial(_draw, domain) if isinstance(domain, Interval) else domain
            for name, domain in sweep.search.items()
        },
        quantile_fraction=sweep.quantile_fraction,
        resample_probability=sweep.resample_probability,
        perturbation_factors=(sweep.perturbation_factor, 1 / sweep.perturbation_factor),
        custom_explore_fn=functools.partial(_kept_within, sweep.search),
        log_config=False,
        synch=True,  # It decides once every member has reported.
    )
    members = list(map(_PausedMember, stages))
    controller: Any = types.SimpleNamespace(
        search_alg=None, get_trials=members.copy, get_live_trials=members.copy
    )
    for member in members:
        scheduler.on_trial_add(controller, member)
    for member, stage in zip(members, stages, strict=True):
        scheduler.on_trial_result(controller, member, {"generation": 1, "score": rank(stage.score)})
    return [
        Stage(stage.member, member.config.pop("parent"), member.config)
        for member, stage in zip(members, stages, strict=True)
    ]


def _draw(domain: Domain, generator: Any = random) -> Any:
    if not isinstance(domain, Interval):
        return generator.choice(domain)
    if domain.log:
        logarithm = generator.uniform(math.log(domain.low), math.log(domain.high))
        return within(domain, math.exp(logarithm))
    return within(domain, generator.uniform(domain.low, domain.high))


def _kept_within(search: Mapping[str, Domain], config: dict[str, Any]) -> dict[str, Any]:
    ranges = {name: domain for name, domain in search.items() if isinstance(domain, Interval)}
    return config | {name: within(domain, config[name]) for name, domain in ranges.items()}
