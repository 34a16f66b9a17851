"""What the agents that draw from a policy share: acting, and the steps they have yet to learn."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from impala.agents.stored import Arrays
from impala.agents.with_network import NetworkAgent
from impala.errors import UserError
from impala.learner.replay import MaskedObservation
from impala.networks.actions import draw_specs
from impala.networks.encoder import zeros
from impala.specs.trajectory import Array, Nest, bare_step


class Context(NamedTuple):
    """What an LSTM reads besides the observation."""

    state: Nest
    last_action: Nest
    reward: Array
    first: Array


class Choice(NamedTuple):
    draw: Nest
    log_probability: Array


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PolicyAgent(NetworkAgent):
    """It draws its actions outside training too."""

    needs_discrete_actions: ClassVar[bool] = False

    def reset(self) -> None:
        self._context: Context = self._start
        self._chosen: tuple[Context, Choice] | None = None

    def _build_algorithm(self, shares_body: bool = False, **settings: Any) -> None:
        super()._build_algorithm(shares_body, **settings)
        state, action = _as_numpy((self.model.initial_state(1), zeros(self.action_space, 1)))
        self._start: Context = Context(state, action, np.zeros(1, np.float32), np.ones(1, bool))
        self._records: list[Any] = []  # Nests like `_blank_record`, with a leading axis of 1.

    def _act(self, seen: MaskedObservation, training: bool) -> Nest:
        seed = self._random.integers(2**31, size=2, dtype=np.int32)
        choice, action, state = _as_numpy(self._run(self._infer, seen, self._context, seed))
        self._chosen = self._context, choice
        self._context = Context(state, action, np.zeros(1, np.float32), np.zeros(1, bool))
        return tree.map_structure(lambda part: part[0], action)

    def _infer(
        self, seen: MaskedObservation, context: Context, seed: tf.Tensor
    ) -> tuple[Choice, Nest, Nest]:
        state, last_action, reward, first = context
        step = bare_step(*seen, last_action=last_action, reward=reward, first=first)
        draw, log_probability, state = self.model.act(step, state, seed)
        return Choice(draw, log_probability), self.model.actions.for_environment(draw), state

    def _note_reward(self, reward: float) -> None:
        self._context = self._context._replace(reward=np.array([reward], np.float32))

    def _take_choice(self) -> tuple[Context, Choice]:
        chosen, self._chosen = self._chosen, None
        if chosen is None:
            raise UserError(f"{self.name} learns from its own actions. Call take_action first.")
        return chosen

    def _blank_choice(self) -> Choice:
        specs = draw_specs(self.action_space)
        draw = tree.map_structure(lambda x: np.zeros([1, *x.shape], x.dtype.name), specs)
        return Choice(draw, np.zeros(1, np.float32))

    def _blank_record(self) -> Nest:
        raise NotImplementedError

    def _drop(self) -> None:
        super()._drop()
        self._records = []

    def _memories(self) -> dict[str, Mapping[str, Any]]:
        columns = tree.flatten(stacked(self._records)) if self._records else []
        return {"records": {str(index): column for index, column in enumerate(columns)}}

    def _restore(self, part: str, arrays: Arrays) -> None:
        if part != "records":
            return super()._restore(part, arrays)
        columns, like = [arrays[str(i)][:, None] for i in range(len(arrays))], self._blank_record()
        self._records = [tree.unflatten_as(like, row) for row in zip(*columns, strict=True)]


def stacked(records: list[Any]) -> Any:
    columns = zip(*map(tree.flatten, records), strict=True)
    return tree.unflatten_as(records[0], [np.concatenate(column) for column in columns])


def _as_numpy(nest: Nest) -> Nest:
    return tree.map_structure(lambda part: part.numpy(), nest)
