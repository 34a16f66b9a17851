"""Epsilon-greedy exploration."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from impala.errors import UserError


@dataclasses.dataclass
class EpsilonGreedy:
    """Epsilon falls at each training action, by the fraction `decay` or, if linear, that amount.

    After every `perturb_increase_every` actions, `perturb_increase_mag` is added back.
    """

    eps_initial: float = 0.2
    decay: float = 0.0001
    decay_schedule: str = "compound"
    eps_min: float = 0.01
    perturb_increase_every: int = 0
    perturb_increase_mag: float = 0.0
    eps_current: float = dataclasses.field(init=False)
    steps: int = dataclasses.field(default=0, init=False)

    def __post_init__(self) -> None:
        if self.decay_schedule not in ("compound", "linear"):
            raise UserError(f"decay_schedule is compound or linear, not {self.decay_schedule!r}.")
        self.eps_current = self.eps_initial

    def select(
        self,
        greedy_option: Callable[[], Any],
        random_option: Callable[[], Any],
        training: bool = False,
        random: np.random.Generator | None = None,
    ) -> Any:
        if not training:
            return greedy_option()
        self.steps += 1
        fall = self.decay * (self.eps_current if self.decay_schedule == "compound" else 1)
        self.eps_current = max(self.eps_min, self.eps_current - fall)
        if self.perturb_increase_every and self.steps % self.perturb_increase_every == 0:
            self.eps_current += self.perturb_increase_mag
        explores = (random or np.random).random() < self.eps_current
        return random_option() if explores else greedy_option()
