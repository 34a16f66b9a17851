"""Action spaces over a scenario's buttons, and the value that an action gives each button."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from impala.errors import UserError

# Every button that some scenario has. Stored agents depend on this order.
_ALL_BUTTONS = (
    *(f"SELECT_WEAPON{number}" for number in range(1, 8)),
    *("SELECT_NEXT_WEAPON", "SELECT_PREV_WEAPON", "USE"),
    *("LOOK_UP_DOWN_DELTA", "TURN_LEFT_RIGHT_DELTA", "MOVE_LEFT_RIGHT_DELTA"),
    *("MOVE_BACKWARD", "MOVE_FORWARD", "TURN_LEFT", "TURN_RIGHT"),
    *("MOVE_LEFT", "MOVE_RIGHT", "ATTACK"),
)

# These only change what another button does, so alone they would be further no-ops.
_MODIFIER_BUTTONS = ("SPEED", "STRAFE")

TURN = "TURN_LEFT_RIGHT_DELTA"
# Each tic. Turning (degrees) and moving are a running player's; looking is in degrees.
_DELTA_STEPS = {
    TURN: 7.0,
    "MOVE_LEFT_RIGHT_DELTA": 40.0,
    "MOVE_FORWARD_BACKWARD_DELTA": 50.0,
    "MOVE_UP_DOWN_DELTA": 20.0,
    "LOOK_UP_DOWN_DELTA": 1.0,
}

# The buttons of a row cancel or override each other, so they are one choice.
_OPPOSED = (
    ("MOVE_FORWARD", "MOVE_BACKWARD"),
    ("MOVE_LEFT", "MOVE_RIGHT"),
    ("MOVE_UP", "MOVE_DOWN"),
    ("TURN_LEFT", "TURN_RIGHT"),
    ("LOOK_UP", "LOOK_DOWN"),
    (*(f"SELECT_WEAPON{n}" for n in range(10)), "SELECT_NEXT_WEAPON", "SELECT_PREV_WEAPON"),
    ("SELECT_NEXT_ITEM", "SELECT_PREV_ITEM"),
)
_ROW_OF = {button: row[0] for row in _OPPOSED for button in row}

_Press = tuple[str, float]


class Controls:
    """An action makes one or more choices, in each of which option 0 presses nothing.

    Args:
        kind: "single", "combined" or "continuous", as the setting `doom_actions` describes.
        buttons: The engine's buttons, in its order.
        all_buttons: Offers every scenario's buttons, and masks those that are not in `buttons`.
        turn_angles: The degrees a tic by which the player may turn, each way.
        limits: The largest value of some delta buttons.
    """

    def __init__(
        self,
        kind: str,
        buttons: Sequence[str],
        all_buttons: bool,
        turn_angles: Sequence[float],
        limits: Mapping[str, float],
    ) -> None:
        self._kind = kind
        offered = (*_ALL_BUTTONS, *_MODIFIER_BUTTONS) if all_buttons else buttons
        if beyond := [button for button in buttons if button not in offered]:
            raise UserError(
                f"The actions that scenarios share have no {beyond[0]}. Pass --all_buttons=false, "
                "and give every scenario the same --doom_buttons."
            )
        if turn_angles and TURN not in offered:
            raise UserError(
                f"--turn_angles needs the button {TURN}. "
                f"Add it, as in --doom_buttons={','.join([*buttons, TURN])}."
            )
        steps = {button: [step] for button, step in _DELTA_STEPS.items()}
        steps[TURN] = sorted(set(turn_angles)) or steps[TURN]
        axes = [button for button in offered if button in steps and kind == "continuous"]
        if kind == "continuous" and not axes:
            raise UserError(
                f"--doom_actions=continuous needs a delta button. Add one, as in "
                f"--doom_buttons={','.join([*buttons, TURN])}, or use --doom_actions=combined."
            )
        choices = _choices(kind, [button for button in offered if button not in axes], steps)

        def values(button: str, value: float) -> list[float]:
            return [value if other == button else 0.0 for other in buttons]

        nothing = [0.0] * len(buttons)
        self._tables = [[nothing, *(values(*press) for press in choice)] for choice in choices]
        widest = [values(axis, limits.get(axis) or steps[axis][-1]) for axis in axes]
        self._axes = np.array(widest).reshape(len(axes), len(buttons))
        allowed = [flag for table in self._tables for flag in (True, *map(any, table[1:]))]
        self.mask = np.array(allowed) if all_buttons else None
        self.space = _space(kind, list(map(len, self._tables)), len(axes))

    def values(self, action: Any) -> list[float]:
        if self._kind == "single":
            return self._tables[0][action]
        is_plain = self._kind == "combined"
        picked = action if is_plain else action.get("buttons", ())
        total = np.zeros(self._axes.shape[1])
        for table, option in zip(self._tables, picked, strict=True):
            total += table[option]
        return (
            total if is_plain else total + np.clip(action["deltas"], -1, 1) @ self._axes
        ).tolist()


def _choices(
    kind: str, buttons: Sequence[str], steps: Mapping[str, Sequence[float]]
) -> list[list[_Press]]:
    def presses(button: str) -> list[_Press]:
        sizes = steps.get(button, ())
        return [(button, value) for value in [*(-s for s in reversed(sizes)), *sizes] or [1.0]]

    if kind == "single":
        usable = [button for button in reversed(buttons) if button not in _MODIFIER_BUTTONS]
        return [[press for button in usable for press in presses(button)]]
    choices: dict[str, list[_Press]] = {}
    for button in buttons:
        choices.setdefault(_ROW_OF.get(button, button), []).extend(presses(button))
    return list(choices.values())


def _space(kind: str, counts: list[int], axes: int) -> spaces.Space:
    if kind == "single":
        return spaces.Discrete(counts[0])
    if kind == "combined":
        return spaces.MultiDiscrete(counts)
    parts: dict[str, spaces.Space] = {"buttons": spaces.MultiDiscrete(counts)} if counts else {}
    return spaces.Dict(parts | {"deltas": spaces.Box(-1, 1, (axes,), np.float32)})
