"""Says where a run's time goes, and which setting helps."""

import contextlib
import time
from typing import NamedTuple

import psutil

from impala.actors.source import ActorSeconds

_FULLY_BUSY = 0.85
_ADVICE_WITH_IDLE_CORES = {
    "environments": "raise --num_workers, and --num_actors with it",
    "inference": "raise --num_actors for larger batches, or pick a smaller --torso",
    "learner": "raise --num_threads, pick a smaller --torso, or use a GPU",
}
_ADVICE_WITH_BUSY_CORES = {
    "environments": "every core is busy; add cores, and --num_workers follows",
    "inference": "every core is busy; raise --num_actors, or pick a smaller --torso",
    "learner": "every core is busy; pick a smaller --torso, or use a GPU",
}

# More environments would add to a lag that already slows learning.
_HARMFUL_LAG = 6.0
_ADVICE_WITH_HARMFUL_LAG = "the policy lag is high, so raise --batch_size or use fewer environments"


class Clocks(NamedTuple):
    """Running totals, in seconds."""

    wall: float
    actor: ActorSeconds
    updating: float
    trainer_cpu: float
    workers_cpu: float


def read_clocks(actor: ActorSeconds, updating: float) -> Clocks:
    workers_cpu = 0.0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            times = child.cpu_times()
            workers_cpu += times.user + times.system
    return Clocks(time.monotonic(), actor, updating, time.process_time(), workers_cpu)


class Diagnosis(NamedTuple):
    shares: dict[str, float]
    busy_cores: float
    bottleneck: str
    advice: str

    def __str__(self) -> str:
        split = ", ".join(f"{stage} {share:.0%}" for stage, share in self.shares.items())
        return f"time: {split}; bottleneck: {self.bottleneck} ({self.advice})"


def diagnose(before: Clocks, after: Clocks, cores: int, policy_lag: float) -> Diagnosis:
    """With idle cores, what counts is whom the actor waits for; without, who uses the cores."""
    spent = {
        stage: now - getattr(before.actor, stage) for stage, now in after.actor._asdict().items()
    }
    trainer_cpu = after.trainer_cpu - before.trainer_cpu
    workers_cpu = max(0.0, after.workers_cpu - before.workers_cpu)  # A dead one takes its total.
    busy_cores = (trainer_cpu + workers_cpu) / (after.wall - before.wall)
    advice = _ADVICE_WITH_IDLE_CORES
    if busy_cores >= _FULLY_BUSY * cores:
        advice = _ADVICE_WITH_BUSY_CORES
        # Acting and learning share TensorFlow's threads, so how long each ran has to divide them.
        updating = after.updating - before.updating
        learner_cpu = trainer_cpu * updating / (updating + spent["inference"] or 1.0)
        spent = {
            "environments": workers_cpu,
            "inference": trainer_cpu - learner_cpu,
            "learner": learner_cpu,
        }
    total = sum(spent.values()) or 1.0
    bottleneck = max(spent, key=spent.__getitem__)
    shares = {stage: seconds / total for stage, seconds in spent.items()}
    text = advice[bottleneck]
    if policy_lag > _HARMFUL_LAG:
        without_actors = "" if "--num_actors" in text else f"{text}; "
        text = without_actors + _ADVICE_WITH_HARMFUL_LAG
    return Diagnosis(shares, busy_cores, bottleneck, text)
