"""Draws return against wall time: a panel for each task, a colour for each trainer."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from peer_trainers.results import Record, hardware
from peer_trainers.tables import grouped, workloads
from peer_trainers.trainers import LABELS, OURS
from peer_trainers.workloads import WORKLOADS

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = {
    OURS: "#0072B2",
    "sf-async": "#D55E00",
    "sf-serial": "#E69F00",
    "sb3-a2c": "#CC79A7",
    "sb3-ppo": "#009E73",
}


def draw(results: Record, path: Path) -> None:
    tasks = workloads(results)
    figure = Figure(figsize=(max(4.8 * len(tasks), 8), 4), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        _draw_panel(axes, task, grouped(results["runs"], task))
    figure.axes[0].set_ylabel("Mean return, last 100 episodes")
    present = {run["trainer"] for run in results["runs"]}
    handles = [
        Line2D([], [], color=colour, linewidth=2, label=LABELS[name])
        for name, colour in _COLOURS.items()
        if name in present
    ]
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=min(len(handles), 2 * len(tasks) + 1),
        frameon=False,
        fontsize=9,
        title=f"A line for each seed, the median in bold. {hardware(results)}.",
        title_fontsize=8,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)


def _draw_panel(axes: Axes, task: str, groups: dict[str, list[Record]]) -> None:
    everything = [run for runs in groups.values() for run in runs]
    longest = max(run.get("seconds", 0) for run in everything)
    unit, unit_seconds = ("minutes", 60) if longest > 1200 else ("seconds", 1)
    for name, runs in groups.items():
        drawn = sorted((run for run in runs if run.get("curve")), key=_slowness)
        for rank, run in enumerate(drawn):
            is_median = rank == len(drawn) // 2
            axes.plot(
                [point["seconds"] / unit_seconds for point in run["curve"]],
                [point["return"] for point in run["curve"]],
                color=_COLOURS[name],
                linewidth=2 if is_median else 0.8,
                alpha=1 if is_median else 0.4,
                marker="o" if run["reached"] else "",
                markevery=[-1],
                markersize=6 if is_median else 3,
                zorder=3 if name == OURS else 2,
            )
    target = everything[0]["target"]
    axes.axhline(target, color="0.5", linestyle="--", linewidth=0.8, zorder=1)
    axes.set_title(f"{WORKLOADS[task].level} to {target:g}", loc="left", fontsize=11)
    axes.set_xlabel(f"Wall time in {unit}, start-up included")
    axes.set_xlim(left=0)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def _slowness(run: Record) -> tuple[bool, float]:
    return (False, run["seconds"]) if run["reached"] else (True, -run["mean_return"])
