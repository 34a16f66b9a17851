"""Feedback rules that set the step size and the entropy bonus from what an update did."""

import math

import numpy as np
import tensorflow as tf

_FACTOR_LIMITS = 0.01, 3.0
_CHANGE_LIMITS = 0.5, 1.2  # For one update. Too large a step does more harm than too small a one.
_UPDATES_FOR_A_NAT, _UPDATES_TO_DIVIDE_BY_E = 100, 30  # For continuous and discrete actions.
_NATS_IN_A_RUN = 3.0  # At least, for each value of an action.
_PROPORTIONAL_GAIN, _INTEGRAL_GAIN = 0.5, 0.05


class StepSizeController:
    """Keeps the KL divergence of an update near `target_kl`, or does nothing if that is 0.

    Attributes:
        factor: Multiplies the scheduled learning rate.
    """

    def __init__(self, target_kl: float) -> None:
        self._target = target_kl
        self.factor = tf.Variable(1.0, trainable=False)

    def named_state(self) -> dict[str, tf.Variable]:
        return {"step_size/factor": self.factor}

    def adapt(self, kl: float) -> float:
        factor = 1.0
        if self._target:
            # The divergence grows with the square of the step.
            change = np.clip(math.sqrt(self._target / max(kl, 1e-8)), *_CHANGE_LIMITS)
            factor = float(np.clip(float(self.factor) * change, *_FACTOR_LIMITS))
        self.factor.assign(factor)
        return factor


class EntropyController:
    """Keeps the entropy above a falling floor, so that a policy explores before it settles.

    The floor starts at the first entropy, and falls with the updates, or sooner in a short run.
    For discrete actions it is the entropy's logarithm that falls evenly, since that ends at 0.

    Args:
        continuous_size: The number of continuous values in an action.
        decay_updates: The updates after which only the run's frames lower the floor, if any.

    Attributes:
        added_cost: Adds to the weight of the entropy bonus.
    """

    def __init__(self, enabled: bool, continuous_size: int, decay_updates: int | None) -> None:
        self._enabled, self._size = enabled, continuous_size
        self._decay_updates = math.inf if decay_updates is None else decay_updates
        self.added_cost, self._integral, self._floor = (
            tf.Variable(0.0, trainable=False) for _ in range(3)
        )

    def named_state(self) -> dict[str, tf.Variable]:
        state = {"added_cost": self.added_cost, "integral": self._integral, "floor": self._floor}
        return {f"entropy/{name}": variable for name, variable in state.items()}

    def adapt(self, entropy: float, updates: int, share: float) -> float:
        """`share` is that of the run's frames which one update trains on."""
        nats = entropy / self._size if self._size else math.log(max(entropy, 1e-6))
        pace = _UPDATES_FOR_A_NAT * self._size or _UPDATES_TO_DIVIDE_BY_E
        fall = max((updates <= self._decay_updates) / pace, _NATS_IN_A_RUN * share)
        # It is state, so that a resume with a larger budget cannot raise it again.
        floor = float(self._floor) - fall if updates else nats
        self._floor.assign(floor)
        integral = np.clip(float(self._integral) + _INTEGRAL_GAIN * (floor - nats), 0, 1)
        cost = self._enabled * float(np.clip(integral + _PROPORTIONAL_GAIN * (floor - nats), 0, 1))
        self._integral.assign(integral)
        self.added_cost.assign(cost)
        return cost
