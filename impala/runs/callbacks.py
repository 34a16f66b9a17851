"""A user's code inside a training run: the `Callback` class, and what it may ask of the run."""

import collections
import copy
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from impala.config.schema import Config
from impala.config.user_code import check_name, resolve
from impala.errors import UserError
from impala.runs.load import Policy
from impala.runs.setup import Setup
from impala.storage.checkpoints import Checkpoint, Milestones
from impala.storage.stored_run import StoredRun
from impala.workers.method_calls import MOST_CALL_BYTES, encode_call

if TYPE_CHECKING:
    from impala.learner.learner import Learner
    from impala.reporting.reporter import Reporter

logger = logging.getLogger("impala")


class Callback:
    """Override any of the methods. They run in the trainer, between two updates.

    Attributes:
        every_frames: The frames between two calls of `on_frames`.
        state: A dict of JSON values. Checkpoints keep it, and a resume restores it.
    """

    every_frames: int = 10_000
    state: dict[str, Any]

    def on_start(self, run: "Run") -> None:
        """Comes before the first update of each start, a resume included."""

    def on_episode(self, run: "Run", episode: dict[str, Any]) -> None:
        """Gets each line of episodes.jsonl."""

    def on_frames(self, run: "Run") -> None:
        """Follows each update that passes a multiple of `every_frames`."""

    def on_summary(self, run: "Run", summary: dict[str, Any]) -> None:
        """Gets each line of metrics.jsonl."""

    def on_evaluation(self, run: "Run", scores: dict[str, float]) -> None:
        """Gets the scores of each evaluation, such as `mean_return`."""

    def on_checkpoint(self, run: "Run", path: Path) -> None:
        """Follows each regular checkpoint, and the last."""

    def on_end(self, run: "Run") -> None:
        """Follows the last checkpoint, unless the run has failed."""


class Run:
    """A run in training, as its callbacks see it."""

    __slots__ = ("_owner",)  # So that setting a misspelt attribute is an error.

    def __init__(self, owner: "Callbacks") -> None:
        self._owner = owner

    @property
    def config(self) -> Config:
        return self._owner.setup.config

    @property
    def frames(self) -> int:
        return self._owner.learner.frames

    @property
    def mean_return(self) -> float | None:
        """Of the last 100 episodes: those of this start, unless the run is deterministic."""
        return self._owner.reporter.returns.mean()

    @property
    def learning_rate(self) -> float:
        """Takes the place of `config.learning_rate`, which the schedule multiplies."""
        return self._owner.settings.get("learning_rate", self.config.learning_rate)

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._owner.change("learning_rate", value)

    @property
    def entropy_cost(self) -> float:
        return self._owner.settings.get("entropy_cost", self.config.entropy_cost)

    @entropy_cost.setter
    def entropy_cost(self, value: float) -> None:
        if self.config.algorithm in ("dqn", "sac"):
            raise UserError(f"{self.config.algorithm} has no entropy_cost for a callback to set.")
        self._owner.change("entropy_cost", value)

    def log(self, name: str, value: float) -> None:
        """The next summary has the last value, as `callback/NAME`."""
        self._owner.reporter.add_scalars({f"callback/{name}": float(value)})

    def call_environments(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Has each training environment call its method before a coming step, and does not wait.

        Environments that are built later, after a fault or a resume, get all such calls in order.
        """
        self._owner.add_call(encode_call(method, args, kwargs))

    def policy(self, name: str | None = None) -> Policy:
        """Returns an agent as `impala.load` does, with the weights of this moment.

        It is the same object each time. `name` picks one, if the run has several policies.
        """
        return self._owner.policy(name)

    def stop(self) -> None:
        """Has the run save and end before its next update."""
        self._owner.has_asked_to_stop = True


def check_callbacks(names: Sequence[str], given: Sequence[Callback]) -> None:
    """Refuses what it can without importing the user's code, which may import TensorFlow."""
    for name in names:
        check_name(name, "callbacks")
    if not isinstance(given, Sequence) or not all(isinstance(one, Callback) for one in given):
        raise UserError(f"callbacks takes a list of impala.Callback objects, not {given!r}.")


def changed_settings(setup: Setup) -> dict[str, float]:
    """Returns what callbacks had set when the run was saved. A new value of the flag prevails."""
    stored = setup.stored_by_callbacks.get("settings", {})
    return {name: value for name, value in stored.items() if name not in setup.changes}


class Callbacks:
    """Calls a run's callbacks, and keeps what they have changed.

    Attributes:
        settings: The settings that they have replaced.
        calls: All the run's calls of the environments' methods.
    """

    learner: "Learner"
    reporter: "Reporter"

    def __init__(self, setup: Setup, given: Sequence[Callback]) -> None:
        self.setup, self.has_asked_to_stop = setup, False
        self.settings = changed_settings(setup)
        self.calls: list[str] = list(setup.stored_by_callbacks.get("calls", ()))
        self._call_bytes = sum(len(call) + 1 for call in self.calls)
        # Those of callbacks that this start lacks are kept for a later one.
        self._states = dict(setup.stored_by_callbacks.get("states", {}))
        self._callbacks: dict[str, Callback] = {}
        self._policies: dict[str, Policy] = {}
        self._run = Run(self)
        counts: collections.Counter[str] = collections.Counter()
        for callback in (*map(_build, setup.config.callbacks), *given):
            counts[name := type(callback).__name__] += 1
            key = name if counts[name] == 1 else f"{name} {counts[name]}"
            self._callbacks[key] = callback
            stored = copy.deepcopy(self._states.get(key, {}))
            callback.state = copy.deepcopy(getattr(callback, "state", {})) | stored

    def begin(
        self, learner: "Learner", reporter: "Reporter", snapshot: Callable[[], Checkpoint]
    ) -> None:
        self.learner, self.reporter, self._snapshot = learner, reporter, snapshot
        for name, value in self.settings.items():
            logger.info("%s stays at %g, as a callback has set it.", name, value)
            learner.change(name, value)
        self.tell("on_start")
        self._milestones = [
            (callback, Milestones(callback.every_frames, learner.frames))
            for callback in self._callbacks.values()
        ]

    def tell(self, event: str, *arguments: Any) -> None:
        for callback in self._callbacks.values():
            getattr(callback, event)(self._run, *arguments)

    def follow_update(self, episodes: Sequence[dict[str, Any]]) -> None:
        for episode in episodes if self._callbacks else ():
            self.tell("on_episode", episode)
        for callback, milestones in self._milestones:
            if milestones.passed(self.learner.frames):
                callback.on_frames(self._run)

    def change(self, name: str, value: float) -> None:
        self.settings[name] = getattr(Config(**{name: float(value)}), name)  # Checks its bounds.
        self.learner.change(name, self.settings[name])

    def add_call(self, call: str) -> None:
        if not self.setup.can_start_copies:
            raise UserError("Remote simulators have no methods that a callback could call.")
        if self._call_bytes + len(call) >= MOST_CALL_BYTES:
            raise UserError(
                f"The run's calls of its environments exceed {MOST_CALL_BYTES >> 20} MiB. Call "
                "them only when something changes."
            )
        self._call_bytes += len(call) + 1
        self.calls.append(call)

    def policy(self, name: str | None) -> Policy:
        setup, names = self.setup, list(self.setup.spaces)
        name = names[0] if name is None and len(names) == 1 else name
        if name is None or name not in names:
            raise UserError(f"The run has the policies {', '.join(names)}. Name one of them.")
        if name not in self._policies:
            stored = StoredRun(setup.folder, setup.config, setup.spaces, self._snapshot())
            self._policies[name] = Policy(stored, name, setup.config.seed)
        policy = self._policies[name]
        policy.network.load_weights(self.learner.algorithms[name].model.named_weights())
        policy.frames = self.learner.frames
        return policy

    def state(self) -> Mapping[str, Any]:
        """Returns their part of a checkpoint. A bad `state` must not cost the weights."""
        for key, callback in self._callbacks.items():
            try:
                text = json.dumps(dict(callback.state), default=lambda array: array.tolist())
                self._states[key] = json.loads(text)
            except (AttributeError, TypeError, ValueError):
                logger.warning(
                    "The state of %s is not saved. Keep it a dict of numbers, text and lists.", key
                )
        return {"settings": self.settings, "calls": self.calls, "states": self._states}


def _build(name: str) -> Callback:
    make = resolve(name, "callbacks")
    try:
        callback = make()
    except TypeError as error:
        raise UserError(f"Cannot call {name} without arguments, for callbacks: {error}") from error
    if not isinstance(callback, Callback):
        raise UserError(f"{name} must be a subclass of impala.Callback, or return an instance.")
    return callback
