"""What a sweep reports: each result as it comes, and a table that is also results.csv."""

import csv
import io
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from impala.config.flags import as_flag
from impala.reporting.scores import describe_returns
from impala.storage.files import atomic_write
from impala.storage.sweeps import Stage, SweepTrial
from impala.sweeps.jobs import JobResult
from impala.sweeps.settings import Sweep

logger = logging.getLogger("impala")

Row = dict[str, Any]


def of_trials(sweep: Sweep, trials: Sequence[SweepTrial]) -> list[Row]:
    """Returns the finished trials first, and the best first among them."""
    rows = []
    for trial in trials:
        scores = trial.last_scores()
        summary = describe_returns(scores) if scores else {}
        state = "finished" if trial.finished else "pruned" if trial.pruned else "failed"
        rows.append(
            {
                "trial": trial.name,
                **{name: _text(trial.settings[name]) for name in sweep.varied},
                "state": state,
                "seeds": len(scores),
                "frames": max(run.frames for run in trial.runs),
                "score": summary.get("mean"),
                "standard_error": summary.get("standard_error"),
            }
        )
    return sorted(rows, key=lambda row: (row["state"] != "finished", -rank(row["score"])))


def of_generations(generations: Sequence[Sequence[Stage]]) -> list[Row]:
    return [
        {
            "generation": generation,
            "member": stage.member,
            "parent": stage.parent,
            **{name: _text(value) for name, value in stage.settings.items()},
            "frames": stage.frames,
            "score": stage.score,
        }
        for generation, stages in enumerate(generations, 1)
        for stage in stages
    ]


def rank(score: float | None) -> float:
    """What has failed has no score, and is the worst."""
    return -math.inf if score is None else score


def show(folder: Path, rows: Sequence[Row], shown: Sequence[Row] = ()) -> None:
    """Writes `rows` to results.csv, and prints them, or else `shown`."""
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    with atomic_write(folder / "results.csv") as file:
        file.write(text.getvalue().encode())
    columns = [[key, *(_cell(row[key]) for row in shown or rows)] for key in rows[0]]
    columns = [column for column in columns if any(column[1:])]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    logger.info("\n%s\n", "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True)))


def number(score: float) -> str:
    return f"{score:.{3 if abs(score) < 10 else 1}f}"


def mean_and_error(scores: list[float]) -> str:
    summary = describe_returns(scores)
    if len(scores) == 1:
        return f"{number(summary['mean'])} in one run"
    return (
        f"{number(summary['mean'])} ± {number(summary['standard_error'])} over {len(scores)} runs"
    )


def log_result(name: str, point: Mapping[str, Any], result: JobResult, ending: str = "") -> None:
    if point:
        name += " with " + " ".join(f"{key}={_text(value)}" for key, value in point.items())
    if result.error:
        logger.warning("%s has failed: %s", name, result.error)
    else:
        frames = f"{result.frames:,}"
        logger.info("%s scores %s at %s frames%s.", name, number(result.score), frames, ending)


def _text(setting: Any) -> str:
    return as_flag(tuple(setting) if isinstance(setting, list) else setting)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return number(value)
    return f"{value:,}" if isinstance(value, int) else value or ""
