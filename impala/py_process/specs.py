"""Declared results, and the check of a real result against its declaration."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

STRING = np.dtype(object)

# The kinds of Python value that may stand for each kind of array.
_ACCEPTED_KINDS = {"b": "b", "i": "iu", "u": "iu", "f": "iuf", "c": "iufc"}


@dataclasses.dataclass(frozen=True, init=False)
class ArraySpec:
    """A `tf.TensorSpec` that needs no TensorFlow.

    `None` stands for an unknown size, or as the whole shape for an unknown rank. A dtype of `str`
    or `bytes` declares strings.
    """

    shape: tuple[int | None, ...] | None
    dtype: np.dtype

    def __init__(self, shape: Sequence[int | None] | None, dtype: Any) -> None:
        if hasattr(shape, "as_list"):  # In a v1 graph, a TensorShape's sizes are not numbers.
            known: Any = shape
            shape = None if known.rank is None else known.as_list()
        if shape is not None:
            shape = tuple(None if size is None else int(size) for size in shape)
        dtype = np.dtype(dtype)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", STRING if dtype.kind in "SU" else dtype)

    def allows(self, shape: tuple[int, ...]) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(size in (None, found) for size, found in zip(self.shape, shape, strict=True))
        )


class SpecError(ValueError):
    """A result differs from its declaration."""


@dataclasses.dataclass
class Leaf:
    """One array of a declared result, as the child checks it."""

    field: str
    spec: ArraySpec

    @functools.cached_property
    def plain_dtype(self) -> np.dtype | None:
        """NumPy's own instance of the dtype, which unpickling loses. Strings always need a look."""
        return None if self.spec.dtype.kind == "O" else np.dtype(self.spec.dtype.str)


class Branch(NamedTuple):
    """A sequence or mapping within a declared result."""

    field: str
    keys: tuple[Any, ...] | None  # None for a sequence.
    children: tuple["Leaf | Branch", ...]


def outline(specs: Any, field: str) -> Leaf | Branch:
    """Restates a nest of `ArraySpec` without the caller's classes, so a child needs none."""
    if isinstance(specs, ArraySpec):
        return Leaf(field, specs)
    if isinstance(specs, Mapping):
        keys = tuple(sorted(specs))
        return Branch(field, keys, tuple(outline(specs[key], f"{field}[{key!r}]") for key in keys))
    labels = [f".{name}" for name in getattr(specs, "_fields", ())]
    labels = labels or [f"[{index}]" for index in range(len(specs))]
    children = (outline(child, field + label) for child, label in zip(specs, labels, strict=True))
    return Branch(field, None, tuple(children))


def flatten_checked(node: Leaf | Branch, value: Any) -> list[np.ndarray]:
    """Returns the arrays of `value` in `tf.nest` order, or raises `SpecError`."""
    if isinstance(node, Leaf):
        spec = node.spec
        if type(value) is not np.ndarray or value.dtype is not node.plain_dtype:
            value = _as_array(node, value)
        if value.shape != spec.shape and not spec.allows(value.shape):
            raise SpecError(f"{node.field} has shape {value.shape}, but its spec has {spec.shape}.")
        return [value]

    if node.keys is not None:
        if not isinstance(value, Mapping) or value.keys() != set(node.keys):
            raise SpecError(f"{node.field} is {_kind(value)}, but its spec has keys {node.keys}.")
        value = [value[key] for key in node.keys]
    elif not isinstance(value, tuple | list) or len(value) != len(node.children):
        expected = f"a sequence of {len(node.children)}"
        raise SpecError(f"{node.field} is {_kind(value)}, but its spec is {expected}.")
    arrays = []
    for child, item in zip(node.children, value, strict=True):
        arrays += flatten_checked(child, item)
    return arrays


def _as_array(leaf: Leaf, value: Any) -> np.ndarray:
    dtype = leaf.spec.dtype
    if dtype.kind == "O":
        array = np.asarray(value, STRING)
        if all(isinstance(item, str | bytes) for item in array.flat):
            return array
    else:
        array = np.asarray(value)
        if array.dtype == dtype:
            return array
        # Python's numbers have no width of their own, so they take the declared one.
        if not hasattr(value, "dtype") and array.dtype.kind in _ACCEPTED_KINDS.get(dtype.kind, ""):
            try:
                return np.asarray(value, dtype)
            except OverflowError:
                pass
    found = "None" if value is None else np.asarray(value).dtype
    declared = "string" if dtype.kind == "O" else dtype
    raise SpecError(f"{leaf.field} has dtype {found}, but its spec has {declared}.")


def _kind(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a mapping with keys {tuple(value)}"
    if isinstance(value, tuple | list):
        return f"a sequence of {len(value)}"
    return f"of type {type(value).__name__}"
