"""How likely self-play is to pick each past copy as its opponent (Hernandez et al. 2020)."""

import math

import numpy as np


def delta_chances(archived: int, delta: float, limit: bool) -> np.ndarray:
    """Returns a probability for each archived copy, oldest first, and then for the present one.

    Without `limit`, early copies are met more often over a whole run, having been there longer.
    """
    skipped = math.ceil(round(delta * archived, 9))
    ages = np.arange(archived + 1 - skipped, 0, -1)
    weights = np.concatenate([np.zeros(skipped), 1.0 / ages**2 if limit else np.ones(len(ages))])
    return weights / weights.sum()


def nash_mixture(scores: np.ndarray) -> np.ndarray:
    """Returns the mixture of rows that does best against its worst column."""
    from scipy.optimize import linprog

    # With positive payoffs, the mixture divided by its value is the least that scores 1 everywhere.
    size = len(scores)
    solution = linprog(np.ones(size), A_ub=-(scores.T + 1.0), b_ub=-np.ones(size))
    weights = solution.x.clip(min=0)
    return weights / weights.sum()


def points(outcome: str | None, sides: int) -> float:
    """Returns 1 for a win, 0 for a loss, and an equal share among the sides for a tie."""
    return {"win": 1.0, "loss": 0.0}.get(outcome or "tie", 1 / sides)


def as_duel(share: float, sides: int) -> float:
    """Turns a win rate against several copies of an opponent into the rate against one copy."""
    return share * (sides - 1) / (share * (sides - 1) + 1 - share)
