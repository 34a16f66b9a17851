"""Craft: its recipes, its grid and rules, its tasks, and the trainer's `Environment` for them.

The cell (x, y) has the index x * SIDE + y.
"""

import functools
import os
import re
import zlib
from collections.abc import Mapping, MutableSequence, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from impala.config.files import read_mapping
from impala.environments.base import Environment, Info
from impala.environments.level_checks import require_known, require_known_keys
from impala.errors import UserError
from impala.specs.trajectory import Nest

_RECIPES, _HINTS = map(Path(__file__).with_name, ("recipes.yaml", "hints.yaml"))

SIDE = 12
DOWN, UP, LEFT, RIGHT, USE = range(5)
OFFSETS = (-1, 1, -SIDE, SIDE)

_COPIES = 4
_WALLS = {"gold": "water", "gem": "stone"}
_COST_OF_A_SPARE = 0.3
_VIEW = 5  # Cells across the near view, and across each block of the far one.
_DIRECTIONS = 4

_BAR, _CELL = 20, 10
_FLOOR, _INK, _AGENT = (238, 238, 230), (20, 20, 20), (210, 30, 30)
_COLOURS = {
    "boundary": (60, 60, 60),
    "workshop0": (150, 60, 190),
    "workshop1": (240, 110, 180),
    "workshop2": (250, 140, 20),
    "water": (60, 130, 230),
    "stone": (110, 100, 90),
    "iron": (100, 130, 160),
    "grass": (70, 170, 60),
    "wood": (140, 85, 35),
    "rock": (175, 175, 175),
    "gold": (245, 205, 20),
    "gem": (20, 215, 205),
}

_VIDEO_ZOOM = 3
ACTIONS = ("DOWN", "UP", "LEFT", "RIGHT", "USE")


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
    read = _read if recipes_path or hints_path else _read_once
    return read(Path(recipes_path or _RECIPES), Path(hints_path or _HINTS))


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


_read_once = functools.cache(_read)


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


class Layout(NamedTuple):
    grid: np.ndarray  # [SIDE * SIDE] kinds
    start: int


def draw_layout(book: Cookbook, goal: int, random: np.random.Generator) -> Layout:
    """Returns a random grid and starting cell. Some things may be out of reach."""
    grid = np.full((SIDE, SIDE), book.kind("boundary"))
    grid[1:-1, 1:-1] = 0
    needed, scattered = book.needs(goal), list(book.workshops)
    for kind in book.primitives:
        if not (wall := _WALLS.get(book.kinds[kind])):
            scattered += [kind] * _COPIES
        elif kind in needed:
            x = random.choice(np.flatnonzero(grid[:, 1] == 0))
            ring = grid[x - 1 : x + 2, :3]
            ring[ring == 0] = book.kind(wall)
            grid[x, 1] = kind
    cells = grid.ravel()
    start, *places = random.permutation(np.flatnonzero(cells == 0))[: 1 + len(scattered)].tolist()
    cells[places] = scattered
    return Layout(cells, start)


class World:
    """The state of one episode: the grid, and the agent's position, facing and inventory."""

    def __init__(self, book: Cookbook, layout: Layout) -> None:
        self._book = book
        self.grid = layout.grid.copy()
        self.position, self.facing = layout.start, DOWN
        self.inventory = [0] * len(book.kinds)

    def act(self, action: int) -> None:
        if action == USE:
            self._use(self.position + OFFSETS[self.facing])
            return
        self.facing = action
        if not self.grid.item(ahead := self.position + OFFSETS[action]):
            self.position = ahead

    def reward_for(self, goal: int) -> float | None:
        """Returns None until the goal is held."""
        if not self.inventory[goal]:
            return None
        return max(0.0, 1 - _COST_OF_A_SPARE * (sum(self.inventory) - self.inventory[goal]))

    def _use(self, cell: int) -> None:
        book, inventory, kind = self._book, self.inventory, self.grid.item(cell)
        if kind in book.workshops:
            book.work(kind, inventory)
        elif kind in book.primitives:
            inventory[kind] += 1
            self.grid[cell] = 0
        elif book.kinds[kind] == "water" and inventory[book.kind("bridge")]:
            inventory[book.kind("bridge")] -= 1
            self.grid[cell] = 0
        elif book.kinds[kind] == "stone" and inventory[book.kind("axe")]:
            self.grid[cell] = 0


def feature_count(kinds: int) -> int:
    return (2 * _VIEW**2 + 1) * kinds + _DIRECTIONS + 1


def features(world: World) -> np.ndarray:
    """Returns the observation: a near view, a pooled far view, inventory, facing and a zero."""
    kinds, cells = len(world.inventory), world.grid.nonzero()[0]
    size, after_views = feature_count(kinds), 2 * _VIEW**2 * kinds
    values = np.zeros(size + kinds, np.float32)
    values[_slots(kinds)[world.position].take(cells, 1) + world.grid[cells]] = 1
    values[after_views : after_views + kinds] = world.inventory
    values[after_views + kinds + world.facing] = 1
    return values[:size]


def features_by_name(world: World) -> dict[str, np.ndarray]:
    kinds, values = len(world.inventory), features(world)
    views, inventory, direction = np.split(values[:-1], [-kinds - _DIRECTIONS, -_DIRECTIONS])
    near, far = views.reshape(2, _VIEW, _VIEW, kinds)
    grid = np.eye(kinds, dtype=np.float32)[world.grid].reshape(SIDE, SIDE, kinds)
    grid[..., 0] = 0
    return {
        "features_ego": near,
        "features_ego_large": far,
        "features_global": grid,
        "pos": np.array(divmod(world.position, SIDE), np.float32),
        "direction": direction,
        "inventory": inventory,
    }


@functools.cache
def _slots(kinds: int) -> np.ndarray:
    """Returns [position, view, cell]: where a cell's one-hot starts, or the end if out of sight."""
    points = np.indices((SIDE, SIDE)).reshape(2, -1)
    offsets = points[:, None, :] - points[:, :, None]
    x, y = near = offsets + _VIEW // 2
    is_near = ((near >= 0) & (near < _VIEW)).all(0)
    near_slots = np.where(is_near, (x * _VIEW + y) * kinds, feature_count(kinds))
    x, y = (offsets + _VIEW**2 // 2) // _VIEW  # The far view always holds the whole grid.
    return np.stack([near_slots, (_VIEW**2 + x * _VIEW + y) * kinds], 1)


def draw(book: Cookbook, world: World, task: str, zoom: int = 1) -> np.ndarray:
    """Returns RGB bytes, 160x120 times `zoom`. Up is towards the top."""
    import cv2  # Slow to import, and most workers draw nothing.

    bar, cell = _BAR * zoom, _CELL * zoom
    image = np.full((2 * bar + SIDE * cell, SIDE * cell, 3), _FLOOR, np.uint8)

    def centre(index: int) -> np.ndarray:
        x, y = divmod(index, SIDE)
        return np.array([x * cell, bar + (SIDE - 1 - y) * cell]) + cell // 2

    for index in world.grid.nonzero()[0].tolist():
        left, top = centre(index) - cell // 2
        image[top : top + cell, left : left + cell] = _COLOURS.get(book.kinds[world.grid[index]], 0)
    here, ahead = centre(world.position), centre(world.position + OFFSETS[world.facing])
    cv2.circle(image, here.tolist(), cell // 3, _AGENT, cv2.FILLED)
    cv2.line(image, here.tolist(), ((here + ahead) // 2).tolist(), _AGENT, zoom)
    held = [f"{n} {name}" for name, n in zip(book.kinds, world.inventory, strict=True) if n]
    lines = [(task, 14, 0.4), (", ".join(held[:3]), 148, 0.27), (", ".join(held[3:]), 157, 0.27)]
    for text, y, size in lines:
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(image, text, (2 * zoom, y * zoom), font, size * zoom, _INK, 1, cv2.LINE_AA)
    return image


class CraftLab:
    """One task on one grid, with the interface of the original Craft environment."""

    def __init__(
        self, book: Cookbook, task_name: str, layout: Layout, max_steps: int, visualise: bool
    ) -> None:
        self.task_name, self.hint = task_name, book.hints[task_name]
        self._book, self._goal, self._layout = book, book.goals[task_name], layout
        self._max_steps, self._visualise = max_steps, visualise
        self.world, self._steps = World(book, layout), 0

    def obs_specs(self) -> dict[str, dict[str, Any]]:
        size = feature_count(len(self._book.kinds))
        specs: dict[str, dict[str, Any]] = {
            "features": {"dtype": "float32", "shape": (size,)},
            "task_name": {"dtype": "string", "shape": ()},
        }
        if self._visualise:
            specs["image"] = {"dtype": "float32", "shape": (160, 120, 3)}
        return specs

    def action_specs(self) -> dict[str, int]:
        return {name: action for action, name in enumerate(ACTIONS)}

    def reset(self) -> dict[str, Any]:
        """Starts again on the same layout."""
        self.world, self._steps = World(self._book, self._layout), 0
        return self.observations()

    def step(self, action: int) -> tuple[np.float32, bool, dict[str, Any]]:
        """Returns (reward, done, observations), and resets when done."""
        reward, is_solved, is_out_of_time = self.advance(action)
        done = is_solved or is_out_of_time
        return np.float32(reward), done, self.reset() if done else self.observations()

    def advance(self, action: int) -> tuple[float, bool, bool]:
        """Returns (reward, whether the goal is held, whether time ran out instead)."""
        if not 0 <= action <= USE:
            raise UserError(f"Craft has no action {action}. Pass 0 to {USE}.")
        self.world.act(action)
        self._steps += 1
        reward = self.world.reward_for(self._goal)
        if reward is None:
            return 0.0, False, self._steps >= self._max_steps
        return reward, True, False

    def observations(self) -> dict[str, Any]:
        shown = {
            "features": features(self.world),
            "features_dict": features_by_name(self.world),
            "task_name": self.task_name,
        }
        if self._visualise:
            shown["image"] = self.picture().astype(np.float32) / 255
        return shown

    def picture(self, zoom: int = 1) -> np.ndarray:
        return draw(self._book, self.world, self.task_name, zoom)


class EnvironmentFactory:
    """Draws tasks and layouts. With no paths, it has the 24 shipped tasks.

    Args:
        reuse_environments: Keeps one layout for each task, which is far easier.
    """

    def __init__(
        self,
        recipes_path: str | os.PathLike | None = None,
        hints_path: str | os.PathLike | None = None,
        max_steps: int = 100,
        seed: int = 0,
        visualise: bool = False,
        reuse_environments: bool = False,
    ) -> None:
        if not isinstance(max_steps, int | float) or max_steps < 1:
            raise UserError(f"max_steps must be a number of 1 or more, not {max_steps!r}.")
        self.cookbook = read_cookbook(recipes_path, hints_path)
        self.task_names = sorted(self.cookbook.goals)
        self._max_steps, self._visualise = max_steps, visualise
        self._seed, self._reuses = seed, reuse_environments
        self._random = np.random.default_rng(seed)

    def sample_environment(
        self, task_name: str | None = None, random: np.random.Generator | None = None
    ) -> CraftLab:
        """Copies of a factory draw alike, so each of their users passes its own `random`."""
        book, random = self.cookbook, random or self._random
        task = task_name or self.task_names[random.integers(len(self.task_names))]
        require_known(task, book.goals, "Craft task", "The factory's task_names lists them.")
        if self._reuses:
            random = np.random.default_rng([self._seed, zlib.crc32(task.encode())])
        layout = draw_layout(book, book.goals[task], random)
        return CraftLab(book, task, layout, self._max_steps, self._visualise)


class PyProcessCraftLab(Environment):
    """Shows (features, task name), and draws a new layout for each episode.

    Args:
        initial_env_name: The task, until `initial` or `step` names another.
        config: Its one key, `labels`, may give each task another name, which is then shown.
    """

    def __init__(
        self,
        env_sampler: EnvironmentFactory,
        initial_env_name: str,
        config: Mapping[str, Any] | None = None,
        num_action_repeats: int = 1,
        seed: int = 0,
    ) -> None:
        require_known_keys(config or {}, ["labels"], "Craft's config")
        self._labels = {task: task for task in env_sampler.task_names}
        self._labels |= (config or {}).get("labels", {})
        self._tasks_by_label = {label: task for task, label in self._labels.items()}
        self._sampler, self._next_task = env_sampler, initial_env_name
        self._repeats = range(num_action_repeats)
        self._random = np.random.default_rng(seed)
        size = feature_count(len(env_sampler.cookbook.kinds))
        names = self._labels.values()
        text = spaces.Text(max(map(len, names)), charset="".join(names))
        self.observation_space = spaces.Tuple([spaces.Box(0, np.inf, (size,)), text])
        self.action_space = spaces.Discrete(len(ACTIONS))

    def reset(self) -> tuple[Nest, Info]:
        self._lab = self._sampler.sample_environment(self._next_task, self._random)
        return self._observe(), {}

    def advance(self, action: int) -> tuple[Nest, float, bool, bool, Info]:
        for _ in self._repeats:
            reward, terminated, truncated = self._lab.advance(int(action))
            if terminated or truncated:
                break
        return self._observe(), reward, terminated, truncated, {}

    def seed_episode(self, seed: int, gently: bool = False) -> bool:
        self._random = np.random.default_rng(seed)
        return True

    def initial(self, task_name: Any = None) -> Nest:
        self._ask_for(task_name)
        return super().initial()

    def step(self, action: int, task_name: Any = None) -> tuple[np.float32, np.bool_, Nest]:
        """A new task begins only when the episode ends."""
        self._ask_for(task_name)
        return super().step(action)

    def picture(self) -> np.ndarray:
        return self._lab.picture(_VIDEO_ZOOM)

    def close(self) -> None:
        """A world holds nothing but arrays."""

    def _ask_for(self, task_name: Any) -> None:
        if task_name is not None:
            name = np.asarray(task_name).item()
            name = name.decode() if isinstance(name, bytes) else name
            self._next_task = self._tasks_by_label.get(name, name)

    def _observe(self) -> Nest:
        return features(self._lab.world), self._labels[self._lab.task_name]
