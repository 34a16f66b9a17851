"""Markdown tables of the results."""

import math
from collections.abc import Iterable, Sequence
from statistics import geometric_mean, median

from peer_trainers.results import Record, hardware
from peer_trainers.trainers import LABELS, OURS, PEERS


def grouped(runs: Iterable[Record], workload: str) -> dict[str, list[Record]]:
    """Returns a workload's runs by trainer: those of LABELS in its order, and then any others."""
    runs = [run for run in runs if run["workload"] == workload]
    names = [*LABELS, *(run["trainer"] for run in runs)]
    groups = {name: [run for run in runs if run["trainer"] == name] for name in names}
    return {name: group for name, group in groups.items() if group}


def workloads(results: Record) -> list[str]:
    return list(dict.fromkeys(run["workload"] for run in results["runs"]))


def speed_tables(results: Record) -> str:
    lines = [f"Agent steps trained on a second; medians. {hardware(results)}."]
    for workload in workloads(results):
        groups = grouped(results["runs"], workload)
        speeds = {name: _values(runs, "steps_per_second") for name, runs in groups.items()}
        medians = {name: median(values) for name, values in speeds.items() if values}
        peers = sorted((name for name in medians if name in PEERS), key=lambda name: -medians[name])
        same_simulator = [name for name in peers if not PEERS[name].on_envpool]
        bests = [groups[names[0]] if names else [] for names in (same_simulator, peers)]
        # Where our trainer has a row in float32 too, its default is bfloat16.
        has_two = "impala-float32" in groups
        labels = LABELS | ({OURS: "impala, bfloat16"} if has_two else {})
        limits = {"impala-float32": "limit", OURS: "limit-bfloat16" if has_two else "limit"}
        rows = []
        for name, runs in groups.items():
            if name not in medians:
                rows.append([labels[name], "failed", "", "0", *[""] * 6])
                continue
            limit = medians.get(limits.get(name, ""))
            rows.append(
                [
                    labels[name],
                    f"{medians[name]:,.0f}",
                    f"{min(speeds[name]):,.0f} to {max(speeds[name]):,.0f}",
                    str(len(speeds[name])) if runs[0]["seed"] else "sweep",
                    *(f"{_speed_ratio(runs, best):.2f}" if best else "" for best in bests),
                    f"{medians[name] / limit:.0%}" if limit else "",
                    _median_text(runs, "startup_seconds", ".1f"),
                    _median_text(runs, "peak_megabytes", ",.0f"),
                    ", ".join(f"{key} {value}" for key, value in runs[0]["layout"].items()),
                ]
            )
        header = "Trainer|Steps/s|Range|Runs|x best peer on the same simulator|x best of all peers"
        header += "|Of limit|Start-up, s|Peak PSS, MB|Layout"
        lines += ["", f"### {workload}", "", *_table(header.split("|"), rows)]
        if len({run["began"] for runs in groups.values() for run in runs if run["seed"]}) > 1:
            lines += ["", "These rows come from more than one call."]
    return "\n".join(lines) + "\n"


def learning_table(results: Record) -> str:
    rows = []
    for workload in workloads(results):
        groups = grouped(results["runs"], workload)
        times = {name: _to_target(runs, "seconds") for name, runs in groups.items()}
        best = min((median(times[name]) for name in times if name in PEERS), default=math.inf)
        caps = [run["cap_seconds"] for name in groups if name in PEERS for run in groups[name]]
        for name, runs in groups.items():
            seconds = median(times[name])
            rows.append(
                [
                    f"{workload} to {runs[0]['target']:g}",
                    LABELS[name],
                    _finite_text(seconds),
                    ", ".join(map(_outcome, runs)),
                    _finite_text(median(_to_target(runs, "frames"))),
                    _time_ratio(seconds, best, caps),
                ]
            )
    header = ["Task", "Trainer", "Seconds", "By seed", "Frames", "x best peer's time"]
    title = f"Time to the target, start-up included; medians. {hardware(results)}."
    return "\n".join([title, "", *_table(header, rows)]) + "\n"


def scores_table(results: Record) -> str:
    rows = []
    groups = ((w, *one) for w in workloads(results) for one in grouped(results["runs"], w).items())
    for workload, trainer, runs in groups:
        scores = [run["scores"] for run in runs if "scores" in run]
        by_seed = [
            f"{name}: {', '.join(f'{own[name]:.3g}' for own in scores)}"
            for name in (scores[0] if scores else ())
        ]
        by_seed += [f"seed {run['seed']} failed" for run in runs if "error" in run]
        costs = (_median_text(runs, key, ",.0f") for key in ("seconds", "frames"))
        rows.append([workload, trainer, *costs, "; ".join(by_seed), runs[0]["target"]])
    header = ["Task", "Trainer", "Seconds", "Frames", "Test scores, by seed", "Target"]
    title = f"Start-up included; medians. {hardware(results)}."
    return "\n".join([title, "", *_table(header, rows)]) + "\n"


def suite_table(results: Record) -> str:
    """A peer that misses counts as its time limit, so our ratio to it is at most what is shown."""
    rows, ratios = [], []
    for workload in workloads(results):
        peers = grouped((run for run in results["runs"] if "error" not in run), workload)
        ours = grouped(results["runs"], workload).get(OURS)
        if not (ours and peers.keys() - {OURS}):
            continue
        times = {
            name: median(run["seconds" if run.get("reached") else "cap_seconds"] for run in runs)
            for name, runs in peers.items()
            if name != OURS
        }
        best, seconds = min(times, key=times.__getitem__), median(_to_target(ours, "seconds"))
        ratios.append(seconds / times[best])
        ratio = f"{ratios[-1]:.2f}" if math.isfinite(seconds) else ""
        outcomes = ", ".join(map(_outcome, peers[best]))
        rows.append([workload, _finite_text(seconds), best, outcomes, ratio])
    if not rows:
        return ""
    header = ["Task", "Our seconds", "Best peer", "Its seconds, by seed", "x its time"]
    mean = f"Geometric mean of the {len(ratios)} ratios: {geometric_mean(ratios):.2f}"
    return "\n".join([*_table(header, rows), "", mean]) + "\n"


def peer_cap(results: Record, workload: str, peer: str, patience: float) -> float:
    """Past another peer's time, or `patience` times ours, more seconds are not worth spending."""
    return min(
        (
            median(_to_target(runs, "seconds")) * (patience if name == OURS else 1)
            for name, runs in grouped(results["runs"], workload).items()
            if name != peer
        ),
        default=math.inf,
    )


def _speed_ratio(runs: Sequence[Record], others: Sequence[Record]) -> float:
    """Compares runs of the same round, which cancels much of a machine's drift, or else medians."""
    key = "steps_per_second"
    rounds = {(run["began"], run["seed"]): run[key] for run in others if run["seed"] and key in run}
    ratios = [
        run[key] / rounds[own]
        for run in runs
        if key in run and (own := (run.get("began"), run["seed"])) in rounds
    ]
    return median(ratios or [median(_values(runs, key)) / median(_values(others, key))])


def _time_ratio(seconds: float, best: float, caps: Sequence[float]) -> str:
    if not (caps and math.isfinite(seconds)):
        return ""
    return f"{seconds / best:.2f}" if math.isfinite(best) else f"under {seconds / min(caps):.2f}"


def _to_target(runs: Sequence[Record], key: str) -> list[float]:
    """A miss counts as slower than any hit: leaving it out would flatter the median."""
    return [run[key] if run.get("reached") else math.inf for run in runs]


def _outcome(run: Record) -> str:
    if "error" in run:
        return "failed"
    seconds = f"{min(run['seconds'], run['cap_seconds']):,.0f}"
    return seconds if run.get("reached") else f"over {seconds}"


def _finite_text(value: float) -> str:
    return f"{value:,.0f}" if math.isfinite(value) else "not reached"


def _values(runs: Sequence[Record], key: str) -> list[float]:
    return [run[key] for run in runs if key in run]


def _median_text(runs: Sequence[Record], key: str, style: str) -> str:
    values = _values(runs, key)
    return format(median(values), style) if values else ""


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
