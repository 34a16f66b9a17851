"""Declares one setting, and turns what a user wrote for it into a checked value."""

import dataclasses
import datetime
import decimal
import enum
import math
import operator
import os
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

from impala.errors import UserError, suggestion

IMPORTED = "module:name"  # As a choice, it admits anything of this form.

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
BOUNDS = {
    "low": (operator.ge, "at least"),
    "high": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


class Scope(enum.IntEnum):
    """What a setting's value belongs to, which says when it may change."""

    START = enum.auto()  # One start of the program. The next does not inherit it.
    TRAINING = enum.auto()  # It is stored, and a resume may change it.
    EXPERIMENT = enum.auto()  # A resume may not change it, but a test may.
    WEIGHTS = enum.auto()  # The stored weights make no sense with another value.
    NETWORK = enum.auto()  # Likewise, and `init_from` passes it on with the weights.


class InFleet(enum.Enum):
    """What happens when an actor is started with another value than its learner."""

    MUST_AGREE = enum.auto()
    LEARNERS = enum.auto()  # The learner's value is used.
    OWN = enum.auto()  # Each machine uses its own.


class Group(NamedTuple):
    """A heading of `--helpfull`, and what its settings declare unless they say otherwise."""

    title: str
    scope: Scope = Scope.TRAINING
    in_fleet: InFleet = InFleet.MUST_AGREE
    algorithms: tuple[str, ...] = ()


def setting(
    default: Any,
    group: Group,
    description: str,
    choices: tuple[str, ...] = (),
    scope: Scope | None = None,
    in_fleet: InFleet | None = None,
    algorithms: tuple[str, ...] = (),
    if_not_stored: Any = dataclasses.MISSING,
    **bounds: float,
) -> Any:
    """Returns a dataclass field.

    Args:
        algorithms: The only built-in algorithms that read the setting. The others refuse it.
        if_not_stored: How a run behaves whose files are older than the setting, where that is not
            the default.
        bounds: Any of low, high, above and below.
    """
    metadata = {
        "default": default,
        "if_not_stored": default if if_not_stored is dataclasses.MISSING else if_not_stored,
        "group": group.title,
        "description": description,
        "choices": choices,
        "bounds": bounds,
        "scope": scope or group.scope,
        "in_fleet": in_fleet or group.in_fleet,
        "algorithms": algorithms or group.algorithms,
    }
    return dataclasses.field(metadata=metadata)


def is_switch(field: dataclasses.Field) -> bool:
    """Whether the flag means true when it is given with no value."""
    return field.type in (bool, bool | str)


def parse_setting(field: dataclasses.Field, value: Any) -> Any:
    """Returns `value` as the field's type. Text is accepted for every type, as flags are text."""
    kind: Any = field.type
    if kind == bool | str:  # A switch that may also name one of its choices.
        kind = bool if str(value).lower() in _TRUTH else str
    if isinstance(kind, types.UnionType):
        if value is None or str(value).lower() in ("none", "null"):
            return None
        kind = typing.get_args(kind)[0]
    if value is None:
        raise UserError(f"{field.name} has no value. Give it one, or leave it out.")
    if typing.get_origin(kind) is Mapping:
        return _parse_mapping(field.name, value)
    if typing.get_origin(kind) is tuple:
        return _parse_list(field, typing.get_args(kind)[0], value)
    return _parse_scalar(field, kind, value)


def _parse_list(field: dataclasses.Field, kind: type, value: Any) -> tuple[Any, ...]:
    if isinstance(value, Mapping):
        raise UserError(f"{field.name} must be a list such as [a, b], not {value!r}.")
    if not isinstance(value, list | tuple):
        unbracketed = re.sub(r"^[\[(](.*)[\])]$", r"\1", str(value))
        value = [item.strip(" '\"") for item in unbracketed.split(",")]
    return tuple(_parse_scalar(field, kind, item) for item in value if item != "")


def _parse_scalar(field: dataclasses.Field, kind: type, value: Any) -> Any:
    try:
        parsed = _convert(kind, value)
    except (ArithmeticError, KeyError, TypeError, ValueError):
        # YAML reads a bare 1000, no or 2024-01-31 as something else.
        is_unquoted = kind is str and isinstance(value, int | float | datetime.date)
        wrong = f"{value}. Put it in quotes." if is_unquoted else f"{value!r}."
        raise UserError(f"{field.name} must be {_KIND_NAMES[kind]}, not {wrong}") from None
    choices = field.metadata["choices"] if kind is str else ()
    if choices and not (IMPORTED in choices and ":" in parsed):
        parsed = parsed.lower()
        if parsed not in choices:
            raise UserError(
                f"{field.name} must be one of {', '.join(choices)}, not {value!r}."
                + suggestion(parsed, choices)
            )
    for name, bound in field.metadata["bounds"].items():
        holds, words = BOUNDS[name]
        if not holds(parsed, bound):
            raise UserError(f"{field.name} must be {words} {bound}, not {value}.")
    return parsed


def _convert(kind: type, value: Any) -> Any:
    if kind is str:
        return os.fspath(value).strip()
    if kind is bool:
        return _TRUTH[str(value).lower()]
    # Decimal reads a count written as 1e9 exactly.
    number = decimal.Decimal(str(value))
    if not math.isfinite(number) or (kind is int and (number != int(number) or number >= 2**63)):
        raise ValueError(value)
    return kind(number)


def _parse_mapping(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        # Every worker imports this module, and none of them reads YAML.
        from impala.config.files import parse_yaml

        value = parse_yaml(value, source=name)
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise UserError(f"{name} must be a mapping such as '{{size: 8}}', not {value!r}.")
    for key in value:
        # YAML reads {size:8} and {size=8} as one key with no value.
        if value[key] is None and (":" in key or "=" in key):
            raise UserError(f"{name} has {key}. Write a colon and a space, as in '{{size: 8}}'.")
    return dict(value)
