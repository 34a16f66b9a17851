"""Reads Craft's kinds of object, its recipes and its tasks from YAML files."""

import functools
import os
import re
from collections.abc import Mapping, MutableSequence, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from impala.config.files import read_mapping
from impala.errors import UserError

_SHIPPED = Path(__file__).parent


class Recipe(NamedTuple):
    product: int
    ingredients: Mapping[int, int]  # How many of each kind.


class Cookbook(NamedTuple):
    kinds: Sequence[str]  # A kind is an index into these; 0 is an empty cell.
    primitives: Sequence[int]
    workshops: Mapping[int, Sequence[Recipe]]
    goals: Mapping[str, int]  # By task.
    hints: Mapping[str, Sequence[str]]

    def kind(self, name: str) -> int:
        return self.kinds.index(name)

    def work(self, workshop: int, inventory: MutableSequence[int]) -> None:
        """Applies a workshop's recipes to the inventory, once each and in order."""
        for product, ingredients in self.workshops[workshop]:
            if all(inventory[kind] >= count for kind, count in ingredients.items()):
                inventory[product] += 1
                for kind, count in ingredients.items():
                    inventory[kind] -= count

    def needs(self, goal: int) -> set[int]:
        """Returns the goal and everything that goes into it."""
        recipes = dict(recipe for own in self.workshops.values() for recipe in own)
        needed = [goal]
        for kind in needed:
            needed += [part for part in recipes.get(kind, ()) if part not in needed]
        return set(needed)


def read_cookbook(
    recipes_path: str | os.PathLike | None = None, hints_path: str | os.PathLike | None = None
) -> Cookbook:
    if not (recipes_path or hints_path):
        return _shipped()
    return _read(
        Path(recipes_path or _SHIPPED / "recipes.yaml"), Path(hints_path or _SHIPPED / "hints.yaml")
    )


@functools.cache
def _shipped() -> Cookbook:
    return _read(_SHIPPED / "recipes.yaml", _SHIPPED / "hints.yaml")


def _read(recipes_path: Path, hints_path: Path) -> Cookbook:
    written, hints = read_mapping(recipes_path), read_mapping(hints_path)
    try:
        book = _parse_recipes(written)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{recipes_path} lacks or misspells a name ({error}). It needs the lists environment "
            "and primitives, and recipes such as 'plank: {_at: workshop0, wood: 1}'."
        ) from None
    goals = {}
    for task in map(str, hints):
        match = re.fullmatch(r"(?:get|make)\[(\w+)\]", task)
        if not match or match[1] not in book.kinds[book.primitives[0] :]:
            raise UserError(f"{hints_path} has the task {task}. Write get[ITEM] or make[ITEM].")
        goals[task] = book.kind(match[1])
    if not goals:
        raise UserError(f"{hints_path} has no task. Add one, such as 'get[wood]: [get_wood]'.")
    return book._replace(goals=goals, hints=hints)


def _parse_recipes(written: Mapping[str, Any]) -> Cookbook:
    kinds = ["", *written["environment"], *written["primitives"], *written["recipes"]]
    index = {name: kind for kind, name in enumerate(kinds)}
    for name in {"boundary", "water", "stone", "bridge", "axe", "gold", "gem"} - index.keys():
        raise KeyError(name)  # The rules name these.
    workshops: dict[int, list[Recipe]] = {}
    for product, recipe in written["recipes"].items():
        ingredients = {index[name]: count for name, count in recipe.items() if name != "_at"}
        workshops.setdefault(index[recipe["_at"]], []).append(Recipe(index[product], ingredients))
    return Cookbook(kinds, [index[name] for name in written["primitives"]], workshops, {}, {})
