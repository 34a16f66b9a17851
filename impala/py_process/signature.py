"""Works out, in the parent, what a call takes and returns."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from impala.py_process.calls import Call
from impala.py_process.specs import ArraySpec, outline


class Signature(NamedTuple):
    """What the parent knows of one kind of call: the `Call` and the specs of its result."""

    call: Call
    specs: Any  # The declared nest, with `ArraySpec` leaves.
    flat_specs: list[ArraySpec]

    def nest(self, leaves: Any) -> Any:
        import tree

        return tree.unflatten_as(self.specs, list(leaves))


def name_arguments(method: Callable, args: tuple, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Names positional arguments after `method`'s parameters, and drops any surplus."""
    names = [
        parameter.name
        for parameter in inspect.signature(method).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    named = dict(zip(names, args, strict=False))
    for name in named.keys() & kwargs.keys():
        raise TypeError(f"The argument {name} was given both by position and by name.")
    return {**named, **kwargs}


def unbound_as_called(cls: type, name: str) -> Callable:
    """Returns a method of `cls` with the signature that it has on an instance."""
    method = getattr(cls, name)
    is_plain = inspect.isfunction(inspect.getattr_static(cls, name))
    return method.__get__(cls) if is_plain else method


def declared_specs(
    cls: Any, constructor_kwargs: dict[str, Any], method: str, args: tuple, kwargs: dict[str, Any]
) -> Any:
    """Asks the class for a method's result, and returns it with `ArraySpec` leaves."""
    import tree

    named = kwargs
    if hasattr(cls, method):
        named = name_arguments(unbound_as_called(cls, method), args, kwargs)
    declare = getattr(cls, "_tensor_specs", None)
    specs = declare(method, named, constructor_kwargs) if declare else None
    if specs is None:
        raise ValueError(
            f"No tensor specs for {cls.__name__}.{method}. Return them from the static method "
            "_tensor_specs(method_name, kwargs, constructor_kwargs), or () for no result."
        )
    return tree.map_structure(_as_array_spec, specs)


def _as_array_spec(spec: Any) -> ArraySpec:
    if isinstance(spec, ArraySpec):
        return spec
    if not hasattr(getattr(spec, "dtype", None), "as_numpy_dtype"):
        raise TypeError(f"_tensor_specs must return tf.TensorSpec or ArraySpec, not {spec!r}.")
    shape = None if spec.shape.rank is None else spec.shape.as_list()
    return ArraySpec(shape, spec.dtype.as_numpy_dtype)


def flatten_arguments(args: tuple, kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
    """Returns the arguments' nest, as `Call` wants it, and its leaves."""
    import tree

    def is_array(value: Any) -> bool:
        return isinstance(value, list) and all(
            np.isscalar(item) or is_array(item) for item in value
        )

    # A list of plain numbers is one array, as it is to any other op.
    nest = tree.traverse(lambda value: 0 if is_array(value) else None, (args, kwargs))
    nest = tree.map_structure(lambda _: 0, nest)
    leaves = tree.flatten_up_to(nest, (args, kwargs))
    is_flat = not kwargs and all(item == 0 for item in nest[0])
    return len(args) if is_flat else nest, leaves


class Signatures:
    """One `Signature` for each distinct call, so that a child is told of each only once."""

    def __init__(self, class_name: str) -> None:
        self._class_name = class_name
        self._known: dict[str, Signature] = {}

    def get(self, method: str, arguments: Any, specs: Any) -> Signature:
        import tree

        key = repr((method, arguments, specs))
        if key not in self._known:
            flat_specs = tree.flatten(specs)
            field = f"{self._class_name}.{method}'s result"
            call = Call(method, arguments, outline(specs, field) if flat_specs else None)
            self._known[key] = Signature(call, specs, flat_specs)
        return self._known[key]
