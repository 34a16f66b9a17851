"""Says where a run's time goes, and which setting helps."""

from typing import NamedTuple

from impala.actors.feed import ActorSeconds

_ADVICE = {
    "environments": "raise --num_workers if cores are idle",
    "inference": "raise --num_actors for larger batches, or pick a smaller --torso",
    "learner": "raise --num_threads if cores are idle, pick a smaller --torso, or use a GPU",
}


class Diagnosis(NamedTuple):
    shares: dict[str, float]
    bottleneck: str
    advice: str

    def __str__(self) -> str:
        split = ", ".join(f"{stage} {share:.0%}" for stage, share in self.shares.items())
        return f"time: {split}; bottleneck: {self.bottleneck} ({self.advice})"


def diagnose(before: ActorSeconds, after: ActorSeconds) -> Diagnosis:
    spent = {stage: now - getattr(before, stage) for stage, now in after._asdict().items()}
    total = sum(spent.values()) or 1.0
    bottleneck = max(spent, key=spent.__getitem__)
    shares = {stage: seconds / total for stage, seconds in spent.items()}
    return Diagnosis(shares, bottleneck, _ADVICE[bottleneck])
