"""What runs inside a worker process: a batch of environments, stepped by one call."""

import abc
import contextlib
import dataclasses
import json
import os
import random
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tree
from gymnasium.vector import AutoresetMode, VectorEnv

from impala.environments import gym_registry
from impala.environments.base import Environment, EnvMaker, Info
from impala.environments.gym import PyProcessGym
from impala.environments.isolation import WORKER_VARIABLES, seed_globally
from impala.environments.mistakes import COPIES_ADVICE
from impala.errors import UserError
from impala.py_process import scratch
from impala.py_process.heartbeat import own_heartbeat
from impala.py_process.specs import ArraySpec
from impala.specs.packing import Packed
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Array, Nest
from impala.specs.values import SpaceError
from impala.workers.info_keys import InfoReader
from impala.workers.method_calls import CallLog, make_call
from impala.workers.observation_store import ObservationStore
from impala.workers.plan import ANY_LEVEL, RowPlan, Seeds
from impala.workers.step_buffer import CheckedWriter, RowLayout, RowStatus, StepBuffer, Write

_IDLE, _CONTINUES = RowStatus.IDLE.value, RowStatus.CONTINUES.value  # NumPy is slow with enums.
_STAGGERED_FROM = 512  # Steps. A shorter episode passes within a few batches.
_GOLDEN_RATIO = 0.618034  # Any number of its multiples spread evenly between 0 and 1.


class WorkerOutput(NamedTuple):
    rows: tuple[Packed, ...]  # For each policy, its `RowOutputs`
    events: Array  # "" or JSON: lists by kind, which `EnvironmentPool` reads


class HostSettings(NamedTuple):
    info_keys: tuple[str, ...]
    max_episode_steps: int | None
    stagger_resets: bool
    action_mask_key: str
    num_actors: int
    debug: bool


class Assignment(NamedTuple):
    """Everything that a worker is told when it starts."""

    makers: Sequence[EnvMaker]  # By level id.
    layouts: Sequence[RowLayout]  # The same in every worker; rows beyond `plans` stay idle.
    stores: Sequence[ObservationStore]  # One for each layout.
    calls: CallLog
    worker: int
    plans: Sequence[RowPlan]
    episodes_done: Sequence[int]  # Of each plan, when this worker replaces another.
    seeds: Seeds
    settings: HostSettings
    core: int | None = None  # The one core that the worker and its simulators may use.
    scratch: Path | None = None
    level_ids: Sequence[int] | None = None  # For each row, if the trainer picks the levels.


@dataclasses.dataclass(slots=True)
class Hosted:
    """One of a worker's environments."""

    plan: RowPlan
    episodes_done: int
    builds: int = 0
    level: int = -1
    environment: Any = None
    playing: Any = None  # What steps the episode in progress, if there is one.
    write: Write = dataclasses.field(init=False)  # Stores its observations.


class Host(abc.ABC):
    """The object in a worker process. Subclasses step the simulators and fill the buffers.

    Faults are handled here. An environment that raises costs only its episode and its unfinished
    unroll, and is built again. An error that escapes `step` makes the pool replace the worker.
    """

    _default_variables = WORKER_VARIABLES
    # If false, it saves the cost of `report_playing` for each episode: one that has just been
    # reported is then known to be over, and the row's next to begin with the following step.
    reports_ends_apart = True

    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._settings = assignment, assignment.settings
        if assignment.scratch:
            scratch.move_in(assignment.scratch)
        if assignment.core is not None:
            os.sched_setaffinity(0, {assignment.core})
        self._seed = assignment.seeds.for_row(assignment.plans[0].row, builds=0)
        seed_globally(self._seed)
        self._hosted = list(map(Hosted, assignment.plans, assignment.episodes_done))
        self._buffers = [
            StepBuffer(layout, store, assignment.worker * layout.rows)
            for layout, store in zip(assignment.layouts, assignment.stores, strict=True)
        ]
        self._free_slots = [
            buffer.free_slots
            for buffer, store in zip(self._buffers, assignment.stores, strict=True)
            if store.parts
        ]
        self._checkers = [
            CheckedWriter(buffer, layout, self._settings.action_mask_key, self.report)
            for buffer, layout in zip(self._buffers, assignment.layouts, strict=True)
        ]
        self._packed = tuple(buffer.packed for buffer in self._buffers)
        self._num_actions = sum(len(buffer.last_actions) for buffer in self._buffers)
        self._beat = own_heartbeat().beat
        self._passes: int | None = None
        self._in_progress: dict[int, tuple] = {}
        self._events: dict[str, list] = {}
        self._calls: list[bytes] = []
        self._call_bytes = 0

    def step(self, *arguments: np.ndarray) -> WorkerOutput:
        """Moves every environment on, as `specs/trajectory.py` describes. The first call resets.

        Args:
            arguments: [rows, ...] actions for each part of each policy's action space; [rows] free
                slots for each store that has parts; and any `EnvironmentPool.step_argument`. Under
                a test's plans, how often they have been begun comes last.
        """
        if not self._assignment.plans[0].repeats:
            arguments, before, self._passes = arguments[:-1], self._passes, int(arguments[-1])
            for hosted in self._hosted if before not in (None, self._passes) else ():
                hosted.episodes_done = 0
        self._read_new_calls()
        actions, rest = arguments[: self._num_actions], arguments[self._num_actions :]
        for free_slots, given in zip(self._free_slots, rest, strict=False):
            free_slots[:] = given
        self._advance(actions, *rest[len(self._free_slots) :])
        events, self._events = self._events, {}
        return WorkerOutput(self._packed, json.dumps(events) if events else "")

    def close(self) -> None:
        for hosted in self._hosted:
            self._discard(hosted)

    def report(self, kind: str, event: Any) -> None:
        self._events.setdefault(kind, []).append(event)

    def report_playing(self, row: int, *group: Any) -> None:
        """Gives the `Episode.group` of the row's episode in progress, or none if it has none.

        If this worker dies, the pool then knows which episodes were lost.
        """
        if self._in_progress.get(row, ()) != group:
            self._in_progress[row] = group
            self.report("playing", (row, group))

    def report_lost(self, row: int) -> None:
        """Says that the row's episode, if one is in progress, will not be finished."""
        if group := self._in_progress.get(row):
            self.report("lost", group)
            self.report_playing(row)

    @abc.abstractmethod
    def _advance(self, actions: Sequence[np.ndarray]) -> None:
        """Fills the buffers."""

    def _build(self, index: int, level: int) -> Any:
        hosted = self._hosted[index]
        hosted.level, hosted.builds = level, hosted.builds + 1
        own_heartbeat().beat_for_start_up(index)
        seed = self._assignment.seeds.for_row(hosted.plan.row, hosted.builds)
        try:
            hosted.environment = self._assignment.makers[level].build(seed, self._env_index(hosted))
        except Exception as error:
            if hosted.builds == 1:  # The probe's copy did start, when it was alone.
                error.add_note(COPIES_ADVICE)
            raise
        if self._calls:
            self._make_calls(hosted.environment.adapted, first=0)
        return hosted.environment

    def _adapted(self) -> Iterator[Any]:
        """Yields the open Gymnasium or PettingZoo environments."""
        for index, hosted in enumerate(self._hosted):
            if hosted.environment:
                self._beat(index)
                yield hosted.environment.adapted

    def _read_new_calls(self) -> None:
        if (size := self._assignment.calls.released(self._assignment.worker)) > self._call_bytes:
            first = len(self._calls)
            self._calls += self._assignment.calls.read(self._call_bytes, size)
            self._call_bytes = size
            for env in self._adapted():
                self._make_calls(env, first)

    def _make_calls(self, env: Any, first: int) -> None:
        for number in range(first, len(self._calls)):
            try:
                make_call(env, self._calls[number])
            except Exception as error:
                cause = str(error) if isinstance(error, UserError) else traceback.format_exc()
                self.report("failed_calls", (number, json.loads(self._calls[number])[0], cause))

    def _env_index(self, hosted: Hosted) -> int:
        """Returns a number that no other open environment of the run has."""
        if hosted.plan.repeats:
            return hosted.plan.start  # Unlike the row, it counts on across a fleet's groups.
        is_beside_training = bool(self._assignment.seeds.evaluation)
        return hosted.plan.row + is_beside_training * self._settings.num_actors

    def _for_each(self, indices: Iterable[int], action: Callable[[int], object]) -> None:
        """Calls `action` for these environments. A fault in one does not stop the others."""
        for index in indices:
            try:
                self._beat(index)
                action(index)
            except Exception as error:
                self._fail(index, error)

    def _fail_bad_values(self) -> None:
        for buffer, checker in zip(self._buffers, self._checkers, strict=True):
            for row, error in checker.take_faults().items():
                # One fault for each environment, however many of its rows hold the value.
                if self._hosted[index := row // (buffer.seats or 1)].playing:
                    self._fail(index, error)

    def _fail(self, index: int, error: Exception) -> None:
        """Reports a fault and closes the environment. The next step builds it again."""
        if self._settings.debug:
            raise error
        self._beat(index)
        hosted = self._hosted[index]
        if not hosted.playing:  # It failed between two episodes, so none is lost.
            self.report_playing(hosted.plan.row)
        self.report_lost(hosted.plan.row)
        self._report_fault(index, error)
        for buffer in self._buffers:
            buffer.set_idle(index)
        self._discard(hosted)

    def _report_fault(self, index: int, error: Exception) -> None:
        hosted = self._hosted[index]
        summary = cause = str(error)
        if not isinstance(error, SpaceError):  # Its traceback would show only our own code.
            summary = f"{type(error).__name__}: {error}"
            cause = "".join(traceback.format_exception(error))
        self.report("faults", (hosted.plan.row, hosted.level, summary, cause))

    def _discard(self, hosted: Hosted) -> None:
        environment, hosted.environment, hosted.playing = hosted.environment, None, None
        if environment:
            # A broken simulator often cannot close, and the others still have to.
            with contextlib.suppress(Exception):
                environment.close()

    @staticmethod
    def _tensor_specs(
        method_name: str, kwargs: Mapping[str, Any], constructor_kwargs: Mapping[str, Any]
    ) -> WorkerOutput:
        def specs(layout: RowLayout) -> Packed:
            return tree.map_structure(
                lambda array: ArraySpec((layout.rows, *array.shape[1:]), array.dtype),
                layout.packing().allocate(0),
            )

        layouts = constructor_kwargs["assignment"].layouts
        return WorkerOutput(tuple(map(specs, layouts)), ArraySpec([], str))


class OnePlayerHost(Host):
    """Has a row for each environment, and keeps the totals of its episode."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        (self._buffer,), (self._checker,) = self._buffers, self._checkers
        self._status, self._step = self._buffer.status, self._buffer.step
        rows = len(self._status)
        self._returns = np.zeros(rows)
        self._lengths = np.zeros(rows, np.int64)
        self._infos: list[dict[str, float]] = [{} for _ in range(rows)]

    def _keep_actions(self, actions: Sequence[np.ndarray]) -> None:
        for stored, values in zip(self._buffer.last_actions, actions, strict=True):
            stored[...] = values

    def _report_episode(self, index: int, level: int) -> None:
        totals = float(self._returns[index]), int(self._lengths[index]), self._infos[index]
        self.report("episodes", (self._assignment.plans[index].row, level, *totals))
        self._forget_episode(index)

    def _forget_episode(self, index: int) -> None:
        self._returns[index] = self._lengths[index] = 0
        self._infos[index] = {}


class SerialHost(OnePlayerHost):
    """Steps its environments one after another.

    With episodes of one length, all rows would be at the same step, and a batch would hold only
    that part of an episode, while the policy forgot the rest. So with `stagger_resets`, a row's
    first long episode is followed by a share of as many steps, and then by a truncation. No episode
    that begins in those steps is scored, since scoring those that end would favour short ones.
    """

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._info_reader = InfoReader(self._settings.info_keys, self.report)
        self._level_ids: Any = assignment.level_ids
        self._has_new_rows = False
        self._draws = random.Random(self._seed)
        self._staggers = self._settings.stagger_resets and assignment.plans[0].repeats
        # For each row: 0 before its first long episode, then the `_lengths` to cut at, and then -1.
        self._stagger_at = np.zeros(len(self._status), np.int64)
        self._open()

    def _open(self) -> None:
        # Building now overlaps with the trainer's own start-up.
        self._for_each(range(len(self._hosted)), self._prepare)

    def _advance(self, actions: Sequence[np.ndarray], level_ids: np.ndarray | None = None) -> None:
        self._keep_actions(actions)
        self._level_ids = None if level_ids is None else level_ids.tolist()
        step, beat = self._step, self._beat
        for flags in step.first, step.terminated, step.truncated:
            flags.fill(False)
        step.valid.fill(True)
        if self._has_new_rows:
            self._status[self._status == RowStatus.STARTS] = RowStatus.CONTINUES
            self._has_new_rows = False
        rewards = np.zeros(len(step.reward))
        ended: list[int] = []
        moves = self._buffer.by_row(actions)
        # Every training step passes through this loop, so anything rare happens outside it.
        for index, (hosted, action) in enumerate(zip(self._hosted, moves, strict=False)):
            try:
                if (env := hosted.playing) is None:
                    step.valid[index] = False
                    self._begin_episode(index)
                    continue
                beat(index)
                try:
                    outcome = env.advance(action)
                except Exception as error:
                    outcome = self._advance_after(error, index, action)
                observation, rewards[index], terminated, truncated, info = outcome
                if info:
                    self._read_info(index, env, info, terminated)
                if terminated:
                    step.terminated[index] = True
                    ended.append(index)
                    continue
                hosted.write(observation)
                if truncated:
                    step.truncated[index] = True
                    ended.append(index)
            except Exception as error:
                self._fail(index, error)
        step.reward[:] = rewards
        self._returns += rewards
        self._lengths += step.valid
        self._fail_bad_values()
        if self._settings.max_episode_steps:
            ended += self._cut_at(self._settings.max_episode_steps, ended)
        if self._staggers:
            ended += self._cut_at(self._stagger_at, ended)
        if ended:
            self._for_each(ended, self._end_episode)
            self._fail_bad_values()

    def _advance_after(self, error: Exception, index: int, action: Nest) -> tuple:
        """Takes a step that has failed in some other way, if there is one."""
        raise error

    def _reset(self, index: int) -> tuple[Nest, Info]:
        return self._hosted[index].environment.reset()

    def _draw_level(self, index: int, count: int) -> int:
        return self._draws.randrange(count)

    def _cut_at(self, limits: int | np.ndarray, ended: Sequence[int]) -> list[int]:
        """Truncates the episodes that are at their limit and have not ended. Returns their rows."""
        due = (self._lengths == limits).nonzero()[0].tolist()
        rows = len(self._hosted)  # Further rows are padding.
        cut = [i for i in due if i < rows and self._lengths[i] and i not in ended]
        self._for_each(cut, self._cut_short)
        return cut

    def _cut_short(self, index: int) -> None:
        if environment := self._hosted[index].playing:
            self._step.truncated[index] = True
            environment.cut_short()

    def _end_episode(self, index: int) -> None:
        hosted = self._hosted[index]
        if hosted.playing is None:  # Its last step was at fault.
            return
        length, stagger_at = self._lengths.item(index), self._stagger_at.item(index)
        if self._staggers and stagger_at > 0:
            self._stagger_at[index] = stagger_at - length or -1
            self._forget_episode(index)
        else:
            if self._staggers and not stagger_at and length >= _STAGGERED_FROM:
                share = hosted.plan.start * _GOLDEN_RATIO % 1
                self._stagger_at[index] = int(share * length) or -1
            self._report_episode(index, hosted.level)
            hosted.episodes_done += 1
        hosted.playing = None
        if self._step.truncated[index]:  # This is a closing step, and the next call resets.
            self.report_playing(hosted.plan.row)
        else:
            self._begin_episode(index)

    def _begin_episode(self, index: int) -> None:
        hosted = self._hosted[index]
        self._beat(index)
        if self._prepare(index) is None:
            self._status[index] = RowStatus.IDLE
            self.report_playing(hosted.plan.row)
            return
        self._forget_episode(index)
        self._beat(index)
        (observation, info), environment = self._reset(index), hosted.environment
        hosted.write(observation)
        self._buffer.forget_earlier_frames(index)
        self._step.action_mask[index] = True
        if info:
            self._read_info(index, environment, info, terminated=False)
        self._step.first[index] = True
        self._step.level[index] = hosted.level
        hosted.playing = environment
        self.report_playing(hosted.plan.row, hosted.level)
        if self._status[index] == _IDLE:
            self._status[index] = RowStatus.STARTS
            self._has_new_rows = True

    def _prepare(self, index: int) -> Environment | None:
        """Returns the environment for the row's next episode, if it has one."""
        hosted, ids = self._hosted[index], self._level_ids
        level = hosted.plan.level(hosted.episodes_done) if ids is None else ids[index]
        if level == ANY_LEVEL:
            level = self._draw_level(index, len(self._assignment.makers))
        return self._environment_for(index, level)

    def _environment_for(self, index: int, level: int | None) -> Any:
        hosted = self._hosted[index]
        if level != hosted.level:
            self._discard(hosted)
        if level is not None and hosted.environment is None:
            hosted.write = self._checker.writer(index, self._build(index, level).observation_space)
        return hosted.environment

    def _read_info(
        self, index: int, environment: Environment, info: Info, terminated: bool
    ) -> None:
        if environment.has_lives and info.get("life_lost"):
            self._step.terminated[index] = True
        if (mask := info.get("action_mask")) is not None and not terminated:
            self._checker.write_mask(index, mask)
        if self._settings.info_keys:
            self._infos[index] |= self._info_reader.read(info)


def has_vector_env(maker: EnvMaker, spaces: Spaces) -> bool:
    """Whether the level has a vector environment that can stand for single ones with `spaces`."""
    if (vector := _make_vector_env(maker, size=1)) is None:
        return False
    with contextlib.closing(vector):
        return (
            vector.metadata.get("autoreset_mode") is AutoresetMode.NEXT_STEP
            # ale-py's, for one, preprocesses frames that its single environment leaves raw.
            and vector.single_observation_space == spaces.observation
            and vector.single_action_space == spaces.action
        )


def _make_vector_env(maker: EnvMaker, size: int) -> VectorEnv | None:
    if maker.cls is not PyProcessGym or maker.kwargs["num_action_repeats"] != 1:
        return None
    config = maker.kwargs["config"]
    spec = config.get("spec") or gym_registry.find_spec(maker.kwargs["name"])
    # Keyword arguments and wrappers are written for the single environment.
    if spec.vector_entry_point is None or spec.additional_wrappers:
        return None
    if config["kwargs"] or config.get("wrappers"):
        return None
    return gymnasium.make_vec(spec, size, vectorization_mode="vector_entry_point")


class VectorHost(OnePlayerHost):
    """Steps all its rows at once, through a Gymnasium id's own vector implementation.

    That resets a row in the step after its episode ends, so a termination gets a closing step too.
    """

    reports_ends_apart = False

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._rows = slice(len(assignment.plans))
        self._vector = vector = self._open_vector()
        self._write = self._checker.writer(self._rows, vector.single_observation_space)
        self._shape = (len(assignment.plans),)
        self._ended = np.zeros(self._shape, bool)
        self._has_started = False

    def close(self) -> None:
        self._vector.close()

    def _adapted(self) -> Iterator[Any]:
        yield self._vector

    def _open_vector(self) -> Any:
        return _make_vector_env(self._assignment.makers[0], len(self._assignment.plans))

    def _reset_vector(self) -> tuple[Nest, Info]:
        row = self._assignment.plans[0].row
        return self._vector.reset(seed=self._assignment.seeds.for_row(row, builds=1))

    def _advance(self, actions: Sequence[np.ndarray]) -> None:
        self._keep_actions(actions)
        if self._has_started:
            self._step_all(actions)
        else:
            self._reset_all()
        for error in self._checker.take_faults(unused=self._step.terminated).values():
            raise error  # A vector environment cannot rebuild one row.
        for index in self._ended.nonzero()[0].tolist():
            self._report_episode(index, level=0)

    def _reset_all(self) -> None:
        plans = self._assignment.plans
        self._take(*self._reset_vector())
        self._step.first[self._rows] = self._has_started = True
        self._status[self._rows] = RowStatus.STARTS
        for plan in plans:
            self.report_playing(plan.row, 0)

    def _step_all(self, actions: Sequence[np.ndarray]) -> None:
        step, rows = self._step, self._rows
        step.first[rows] = self._ended
        step.valid[rows] = ~self._ended
        action = actions[0][rows]
        if type(step.last_action) is not np.ndarray:
            action = tree.unflatten_as(step.last_action, [part[rows] for part in actions])
        observation, reward, terminated, truncated, info = self._vector.step(action)
        self._take(observation, info)
        reward = self._for_each_row("reward", reward, None)
        terminated = self._for_each_row("terminated", terminated, bool)
        self._ended = terminated | self._for_each_row("truncated", truncated, bool)
        self._status[rows] = _CONTINUES
        step.reward[rows] = reward
        step.terminated[rows] = terminated
        step.truncated[rows] = self._ended ^ terminated
        self._returns[rows] += reward
        self._lengths += step.valid

    def _take(self, observation: Nest, info: Info) -> None:
        self._write(observation)
        if info and info.get("action_mask") is not None:
            self._checker.report_unused_mask()  # A level that is known to have masks is not here.

    def _for_each_row(self, name: str, value: Any, dtype: type | None) -> np.ndarray:
        values: np.ndarray = np.asarray(value, dtype)
        if values.shape != self._shape:
            raise SpaceError(f"{name} has the shape {values.shape}, not {self._shape}.")
        return values
