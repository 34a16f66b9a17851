"""What a sweep stores: sweep.json, and the schedule.json of a population's winner."""

import dataclasses
import json
import re
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from impala.errors import UserError
from impala.storage.files import refuse_later_format, write_json

SWEEP_FORMAT_VERSION = 1
SWEEP_FILE, SCHEDULE_FILE = "sweep.json", "schedule.json"


@dataclasses.dataclass
class TrialRun:
    """One seed of a trial."""

    seed: int
    scores: list[float] = dataclasses.field(default_factory=list)  # One for each time it stopped.
    frames: int = 0
    finished: bool = False
    error: str = ""


@dataclasses.dataclass
class SweepTrial:
    """One value for each varied setting, and the runs that have them."""

    name: str  # Of its folder.
    settings: dict[str, Any]
    runs: list[TrialRun]
    pruned: bool = False

    @property
    def finished(self) -> bool:
        return all(run.finished for run in self.runs)

    @property
    def failed(self) -> bool:
        return any(run.error for run in self.runs)

    def last_scores(self) -> list[float]:
        return [run.scores[-1] for run in self.runs if run.scores and not run.error]

    def score(self) -> float:
        return statistics.fmean(self.last_scores())


@dataclasses.dataclass
class Stage:
    """What one member of a population did in one generation."""

    member: int
    parent: int | None  # The member whose weights it began with, which may be itself.
    settings: dict[str, Any]
    frames: int | None = None  # At its end.
    score: float | None = None
    error: str = ""


@dataclasses.dataclass
class SweepState:
    folder: Path
    settings: dict[str, Any]  # Those that were given, the sweep's own among them.
    trials: list[SweepTrial] = dataclasses.field(default_factory=list)
    confirmations: list[SweepTrial] = dataclasses.field(default_factory=list)
    generations: list[list[Stage]] = dataclasses.field(default_factory=list)
    winner_score: float | None = None  # On episodes that did not pick it.

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / SWEEP_FILE).exists():
            return None
        with _reading(folder / SWEEP_FILE) as stored:
            trials, confirmations = (
                [
                    SweepTrial(**trial | {"runs": [TrialRun(**run) for run in trial["runs"]]})
                    for trial in stored[key]
                ]
                for key in ("trials", "confirmations")
            )
            generations = [[Stage(**stage) for stage in row] for row in stored["generations"]]
            settings = dict(stored["settings"])
            _require_own_names(settings, [*trials, *confirmations], generations)
            return cls(folder, settings, trials, confirmations, generations, stored["winner_score"])

    def save(self) -> None:
        stored = {key: value for key, value in dataclasses.asdict(self).items() if key != "folder"}
        write_json(self.folder / SWEEP_FILE, {"format_version": SWEEP_FORMAT_VERSION, **stored})


def write_schedule(run: Path, stages: list[Stage]) -> None:
    stored = list(map(dataclasses.asdict, stages))
    write_json(run / SCHEDULE_FILE, {"format_version": SWEEP_FORMAT_VERSION, "stages": stored})


def _require_own_names(
    settings: dict[str, Any], trials: list[SweepTrial], generations: list[list[Stage]]
) -> None:
    """The file may be a stranger's, and its names become folders and its points settings."""
    stages = [stage for row in generations for stage in row]
    numbers = [run.seed for trial in trials for run in trial.runs]
    numbers += [number for stage in stages for number in (stage.member, stage.parent or 0)]
    if not all(isinstance(number, int) for number in numbers):
        raise ValueError("a seed or a member is not a whole number")
    for trial in trials:
        if not re.fullmatch(r"(trial|confirmation)-\d+", trial.name):
            raise ValueError(f"no trial is named {trial.name}")
    varied = {*settings.get("grid", ()), *settings.get("search", ())}
    points = [trial.settings for trial in trials] + [stage.settings for stage in stages]
    for name in {name for point in points for name in point} - varied:
        raise ValueError(f"the sweep does not vary {name}")


@contextmanager
def _reading(path: Path) -> Iterator[dict[str, Any]]:
    try:
        stored = json.loads(path.read_bytes())
        refuse_later_format(path, stored["format_version"], SWEEP_FORMAT_VERSION)
        yield stored
    except UserError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"Cannot read {path} ({error!r}). Restore it from a backup, or pass another --logdir."
        ) from None
