"""Checks that sweeps recover from poor settings on LunarLander, which a return of 200 solves.

`search` starts Optuna from a learning rate that is far too low for the default recipe.
`population` trains four poorly set members, and then the same four alone. Both compare scores at
equal frames, so the machine need not be idle, and the same command resumes them. Needs the envpool,
optuna and tune extras.
"""

import argparse
import statistics
import sys
from pathlib import Path

from impala.storage.sweeps import SweepState
from impala.sweeps.start import run_sweep
from impala.sweeps.tables import mean_and_error, rank

SOLVED = 200
SHARED = {"level_name": "envpool:LunarLander-v3", "test_num_episodes": 30, "num_workers": 1}
# The population's. All that decides learning is stated, so that it does not follow the presets.
PLAIN_IMPALA = {
    "algorithm": "impala",
    "torso": "mlp",
    "mlp_sizes": [64, 64],
    "mlp_activation": "tanh",
    "core": "none",
    "normalize_observations": True,
    "num_action_repeats": 1,
    "num_actors": 32,
    "batch_size": 8,
    "unroll_length": 128,
    "discounting": 0.995,
    "vtrace_lambda": 1.0,
    "reward_scale": 0.01,
    "reward_clipping": "none",
    "entropy_cost": 0.0005,
    "baseline_cost": 0.5,
    "loss_reduction": "mean",
    "optimizer": "adam",
    "learning_rate_schedule": "linear",
    "max_gradient_norm": 0.5,
}
RATES = {"low": 1e-5, "high": 2e-2, "log": True}
POOR_RATE = 1e-5
POOR_SETTINGS = {"learning_rate": [3e-5, 1e-4], "entropy_cost": [1e-3, 1e-2]}


def sweep(folder: Path, **settings: object) -> SweepState:
    run_sweep(SHARED | settings | {"logdir": folder})
    state = SweepState.load(folder)
    assert state
    return state


def search(folder: Path, **given: object) -> bool:
    state = sweep(
        folder / "search",
        **given,
        step_cost="low",
        total_environment_frames=8e5,
        learning_rate=POOR_RATE,
        search={"learning_rate": RATES},
        trials=6,
    )
    first, found = state.trials[0], state.confirmations[-1]
    print(f"A learning rate of {POOR_RATE} scores {first.score():.1f}.")
    rate, scores = found.settings["learning_rate"], found.last_scores()
    print(f"The search finds {rate}, which scores {mean_and_error(scores)} on fresh seeds.")
    return found.score() >= SOLVED


def population(folder: Path, **given: object) -> bool:
    shared = PLAIN_IMPALA | given | {"total_environment_frames": 4e5, "grid": POOR_SETTINGS}
    together = sweep(
        folder / "population",
        **shared,
        search={"learning_rate": RATES, "entropy_cost": {"low": 1e-4, "high": 3e-2, "log": True}},
        population=4,
        # With so few members and generations, the default steps would not get far.
        generations=5,
        quantile_fraction=0.5,
        perturbation_factor=2,
    )
    alone = [trial.score() for trial in sweep(folder / "alone", **shared, confirm_seeds=0).trials]
    members = [rank(stage.score) for stage in together.generations[-1]]
    for name, scores in ("The population", members), ("The same four alone", alone):
        each = ", ".join(f"{score:.1f}" for score in sorted(scores, reverse=True))
        print(f"{name}: {each}; mean {statistics.fmean(scores):.1f}.")
    print(f"The winner scores {together.winner_score:.1f} on fresh episodes.")
    return rank(together.winner_score) > max(alone)


CHECKS = {"search": search, "population": population}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS), help="which")
    parser.add_argument("--seed", type=int, default=1, help="of the sweeps")
    parser.add_argument("--folder", type=Path, default=Path("build/sweeps"), help="for the runs")
    parser.add_argument("--cores_per_run", type=int, help="as in impala-sweep")
    arguments = parser.parse_args()
    given = {"seed": arguments.seed, "cores_per_run": arguments.cores_per_run}
    folder = arguments.folder.absolute() / f"seed-{arguments.seed}"
    if missed := [name for name in arguments.checks if not CHECKS[name](folder, **given)]:
        sys.exit(f"Missed: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
