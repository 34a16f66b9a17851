"""An agent's own Gymnasium environment: making it, showing it, and saving its wrappers' state.

That state, such as a normaliser's statistics, is all data reachable from the wrappers' attributes.
Loading puts it into newly built wrappers.
"""

import collections
import contextlib
import functools
import importlib
import json
import logging
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from gymnasium.wrappers.utils import RunningMeanStd

from impala.agents.settings import as_function
from impala.agents.stored import Arrays
from impala.config import user_code
from impala.environments import atari, gym_packages
from impala.environments.window import Window
from impala.errors import UserError

logger = logging.getLogger("impala")

_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (list, tuple, set, frozenset, collections.deque)
}
_MAPPINGS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (dict, collections.Counter, collections.OrderedDict, collections.defaultdict)
}
# Where objects that have no ordinary attributes keep their state.
_STATE_ATTRIBUTES = {
    types.MethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    np.random.Generator: ("bit_generator",),
    np.random.RandomState: ("_bit_generator",),
    np.random.BitGenerator: ("state",),
}
# Building the wrapper makes these again.
_STATELESS = (
    *(gymnasium.Env, gymnasium.Space, np.dtype, np.ufunc, type(np.mean), PurePath, logging.Logger),
    *(type, types.ModuleType, types.BuiltinFunctionType, range, slice),
)
_NOT_STATE = ("_saved_kwargs", "_cached_spec", "_metadata", "__dict__")
_KEEP = ["keep"]  # In place of a value that is not saved.


@functools.cache
def warn_once(message: str) -> None:
    logger.warning(message)


class EnvBuilder:
    """Makes the environment on first use, with no time limit: the caller counts steps."""

    def __init__(
        self,
        env_spec: str,
        env_wrappers: Sequence[Callable[..., Any] | str] = (),
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.env_spec, self.env_wrappers, self.env_kwargs = env_spec, env_wrappers, env_kwargs or {}
        self._env: gymnasium.Env | None = None
        self._window: Window | None = None

    @property
    def env(self) -> gymnasium.Env:
        if self._env is None:
            self._env = self._make()
        return self._env

    def render(self) -> None:
        env = self.env
        self._window = self._window or Window(env.metadata.get("render_fps", 30))
        if env.render_mode:
            self._window.show(env.render)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
        self._env = None

    def _make(self) -> gymnasium.Env:
        if atari.FAMILY.owns(self.env_spec):
            importlib.import_module("ale_py")  # It registers its games.
        if ":" in self.env_spec:  # Gymnasium imports the module before the colon.
            user_code.check_module(self.env_spec.partition(":")[0], self.env_spec, "level_name")
        user_code.check_arguments(self.env_spec, self.env_kwargs)
        gym_packages.check_settings(self.env_kwargs)
        options = {"max_episode_steps": -1, **self.env_kwargs}
        try:
            env = gymnasium.make(self.env_spec, **options)
        except gymnasium.error.Error as error:
            raise UserError(f"Cannot make {self.env_spec}: {error}") from None
        if "render_mode" not in options and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            env = gymnasium.make(self.env_spec, render_mode="rgb_array", **options)
        for wrapper in self.env_wrappers:
            env = as_function(wrapper, "env_wrappers")(env)
        return env


def wrapper_arrays(env: gymnasium.Env) -> Arrays:
    """Returns arrays, and a `description` in JSON that says where they and the rest belong."""
    encoder = _Encoder()
    state = {name: encoder.attributes(wrapper, name) for name, wrapper in _wrappers(env)}
    return {**encoder.arrays, "description": np.array(json.dumps(state))} if state else {}


def restore_wrappers(env: gymnasium.Env, arrays: Arrays) -> None:
    wrappers, copies = dict(_wrappers(env)), {name: array.copy() for name, array in arrays.items()}
    for name, attributes in json.loads(str(arrays["description"])).items():
        if name in wrappers:
            _fill(wrappers[name], attributes, copies)
        else:
            warn_once(f"The environment no longer has the wrapper {name}, so its state is unused.")


def _wrappers(env: gymnasium.Env) -> Iterator[tuple[str, gymnasium.Env]]:
    counts: collections.Counter[str] = collections.Counter()
    while isinstance(inner := getattr(env, "env", None), gymnasium.Env):
        if type(env) not in (OrderEnforcing, PassiveEnvChecker):  # They only check calls.
            counts[name := type(env).__name__] += 1
            yield name if counts[name] == 1 else f"{name}_{counts[name]}", env
        env = inner


def _attributes_of(value: Any) -> dict[str, tuple[Any, str]]:
    """Returns, by name, the object and the attribute that hold each piece of a value's state."""
    if isinstance(value, types.FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        places: dict[str, tuple[Any, str]] = {name: (cell, "cell_contents") for name, cell in cells}
        return {name: place for name, place in places.items() if place[0] != types.CellType()}
    names = next(
        (names for kind, names in _STATE_ATTRIBUTES.items() if isinstance(value, kind)), None
    )
    if names is None:
        members = (member for cls in type(value).__mro__ for member in vars(cls).items())
        slots = [name for name, member in members if type(member) is types.MemberDescriptorType]
        names = (*getattr(value, "__dict__", ()), *(name for name in slots if hasattr(value, name)))
    return {name: (value, name) for name in names if name not in _NOT_STATE}


def _can_be_saved(value: Any) -> bool:
    """Returns whether `_attributes_of` finds all of an object's state."""
    cls: Any = type(value)
    if isinstance(
        value, (types.FunctionType, types.SimpleNamespace, RunningMeanStd, *_STATE_ATTRIBUTES)
    ):
        return True
    return cls.__new__ is object.__new__ and user_code.is_own(cls)


def _name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


class _Encoder:
    """Turns a value into JSON: itself if it is plain, and else a list that begins with its kind."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self._keys: dict[int, str] = {}  # An array that is held twice is saved once.

    def attributes(self, value: Any, where: str, inside: tuple[int, ...] = ()) -> dict[str, Any]:
        return {
            name: self._encode(getattr(*place), f"{where}.{name}", inside)
            for name, place in sorted(_attributes_of(value).items())
        }

    def _encode(self, value: Any, where: str, inside: tuple[int, ...]) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, float, str):
            return value
        if cls is bytes:
            return ["bytes", value.hex()]
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return ["scalar", value.dtype.str, value.item()]
        if cls is np.ndarray and not value.dtype.hasobject:
            self.arrays[key := self._keys.setdefault(id(value), str(len(self._keys)))] = value
            return ["array", key]
        if isinstance(value, _STATELESS) or id(value) in inside:
            return _KEEP
        inside = (*inside, id(value))
        encode = functools.partial(self._encode, where=where, inside=inside)
        if cls in _MAPPINGS.values():
            return [cls.__name__, [[encode(key), encode(item)] for key, item in value.items()]]
        if cls in _CONTAINERS.values():
            items = list(map(encode, value))
            if isinstance(value, set | frozenset):
                items.sort(key=json.dumps)
            return [cls.__name__, items, *([value.maxlen] if cls is collections.deque else [])]
        if _can_be_saved(value):
            return ["object", _name_of(cls), self.attributes(value, where, inside)]
        warn_once(f"{where}, a {cls.__name__}, is not saved with the agent. Keep state in arrays.")
        return _KEEP


def _decode(saved: Any, present: Any, arrays: Arrays) -> Any:
    """Returns the saved value. Where it can, that is `present` refilled, which others may hold."""
    match saved:
        case ["keep"]:
            return present
        case ["bytes", text]:
            return bytes.fromhex(text)
        case ["scalar", dtype, number]:
            return np.array(number, dtype)[()]
        case ["array", key]:
            return arrays[key]
        case ["object", name, attributes]:
            return _decode_object(name, attributes, present, arrays)
        case [kind, pairs] if kind in _MAPPINGS:
            mapping = present if isinstance(present, dict) else _MAPPINGS[kind]()
            # A defaultdict makes the objects that its entries need.
            find = mapping.__getitem__ if getattr(mapping, "default_factory", None) else mapping.get
            keys = [_decode(key, None, arrays) for key, _ in pairs]
            entries = {
                key: _decode(item, find(key), arrays)
                for key, (_, item) in zip(keys, pairs, strict=True)
            }
            mapping.clear()
            mapping.update(entries)
            return mapping
        case [kind, items, *maxlen]:
            is_same = type(present) is _CONTAINERS[kind]
            before = dict(enumerate(present if is_same else ()))
            items = [_decode(item, before.get(index), arrays) for index, item in enumerate(items)]
            if not is_same or kind in ("tuple", "frozenset"):
                return _CONTAINERS[kind](items, *maxlen)
            present.clear()
            (present.update if kind == "set" else present.extend)(items)
            return present
    return saved


def _decode_object(name: str, attributes: dict[str, Any], present: Any, arrays: Arrays) -> Any:
    if _name_of(type(present)) != name:  # The wrapper made it as it played.
        if name == _name_of(types.SimpleNamespace):
            present = types.SimpleNamespace()
        elif name == _name_of(np.random.Generator):
            present = np.random.default_rng()
        elif "<" in name or name.startswith(("builtins:", "functools:", "numpy.")):
            warn_once(f"A wrapper's {name} cannot be loaded. Make it in the wrapper's constructor.")
            return present
        else:
            present = object.__new__(user_code.resolve(name, "a wrapper's state", allow_main=True))
    if _can_be_saved(present):
        _fill(present, attributes, arrays)
    return present


def _fill(value: Any, attributes: dict[str, Any], arrays: Arrays) -> None:
    places = _attributes_of(value)
    for name, saved in attributes.items():
        if name in places:
            decoded = _decode(saved, getattr(*places[name]), arrays)
            with contextlib.suppress(AttributeError):  # What is read-only has been refilled.
                object.__setattr__(*places[name], decoded)
        elif saved != _KEEP and not (name.startswith("__") or type(value) is types.FunctionType):
            object.__setattr__(value, name, _decode(saved, None, arrays))
