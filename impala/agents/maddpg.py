"""MADDPG, for teams with continuous actions."""

import functools
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, flatdim, flatten

from impala.agents.maddpg_learner import Member, Share, descend_together
from impala.agents.stored import AgentType, Arrays, prefixed
from impala.agents.team import Team
from impala.config.schema import Config
from impala.errors import RunError, UserError
from impala.learner.replay import ReplayBuffer
from impala.networks.graphs import CompiledOnFirstCall, GraphSettings
from impala.specs.spaces import parts_of
from impala.specs.trajectory import Nest
from impala.storage.files import under


class MADDPGAgent(Team):
    """Integer action sizes mean actions in [-1, 1]. `agents` have `actor` and `critic`."""

    _shares: dict[int, Share]  # Of the present cycle, by seat.

    name = "MADDPG"
    agent_type = AgentType.MADDPG
    defaults: ClassVar = {
        "hidden_layers": (100, 100),
        "actor_lr": 3e-4,
        "critic_lr": 3e-4,
        "gamma": 0.99,
        "tau": 0.02,
        "batch_size": 64,
        "buffer_size": 1_000_000,
        "warm_up": 0,
        "update_freq": 1,
        "number_updates": 1,
        "noise_scale": 0.5,
        "noise_sigma": 1.0,
        "gradient_clip": None,
    }

    def act(self, agent_name: Any, obs: Nest, noise: float = 0.0) -> np.ndarray:
        seat = self._seat_of(agent_name)
        space: Any = self.spaces[seat].action
        with tf.device(self.device):
            output = self._actors[seat](self._read(seat, obs)).numpy().reshape(space.shape)
        deviation = noise * self.config["noise_scale"] * self.config["noise_sigma"]
        action = space.low + (output + 1) / 2 * (space.high - space.low)
        action += deviation * self._random.standard_normal(space.shape)
        return action.clip(space.low, space.high).astype(space.dtype)

    def step(
        self, agent_name: Any, obs: Nest, action: Any, reward: float, next_obs: Nest, done: bool
    ) -> None:
        """Hands over one agent's transition. A time limit is not `done`."""
        seat = self._seat_of(agent_name)
        space: Any = self.spaces[seat].action
        unit = 2 * (np.reshape(action, space.shape) - space.low) / (space.high - space.low) - 1
        outcome = np.array([[reward], [0 if done else self.config["gamma"]]], np.float32)
        self._shares[seat] = Share(
            self._read(seat, obs),
            unit.astype(np.float32).reshape(1, -1),
            outcome[0],
            outcome[1],
            self._read(seat, next_obs),
        )

    def commit(self) -> None:
        """Stores the cycle, if every agent had a part in it, and learns when that is due."""
        shares, self._shares = self._shares, {}
        self.iteration += 1
        if len(shares) == self.num_agents:
            self.buffer.add([shares[seat] for seat in range(self.num_agents)])
        if not self._is_update_due(len(self.buffer)):
            return
        with tf.device(self.device):
            for _ in range(self.config["number_updates"]):
                sample = self.buffer.sample(self.config["batch_size"], self._random)
                self._note_losses(self._descend(sample.items))
            self._move_targets()

    def log_metrics(self, data_logger: Any, step: int, full_log: bool = False) -> None:
        for name, value in self.loss.items():
            data_logger.log_value(
                "loss/critic" if name == "critic" else f"{name}/loss", value, step
            )

    def _note_losses(self, results: list[dict[str, tf.Tensor]]) -> None:
        if not all(own["finite"].numpy() for own in results):
            raise RunError("MADDPG has met a NaN or an infinity. Check the rewards and the rates.")
        pairs = zip(self.agents, results, strict=True)
        self.loss = {str(name): float(own["actor"].numpy()) for name, own in pairs}
        self.loss["critic"] = float(np.mean([own["critic"].numpy() for own in results]))

    def _build(self) -> list[Member]:
        own = self.config
        for spaces in self.spaces:
            if not (isinstance(spaces.action, Box) and spaces.action.is_bounded()):
                raise UserError(
                    f"MADDPG needs actions in a bounded Box, not {spaces.action}. Use IQLAgents."
                )
        config = Config(
            torso="mlp",
            mlp_sizes=own["hidden_layers"],
            optimizer="adam",
            max_gradient_norm=own["gradient_clip"],
        )
        sizes = [(flatdim(spaces.observation), flatdim(spaces.action)) for spaces in self.spaces]
        with tf.device(self.device):
            members = [
                Member(*size, int(np.sum(sizes)), config, [own["seed"], seat])
                for seat, size in enumerate(sizes)
            ]

        def move_targets() -> None:
            for member in members:
                member.move_targets(own["tau"])

        descend = functools.partial(descend_together, members, own["actor_lr"], own["critic_lr"])
        self._actors = [
            CompiledOnFirstCall(member.act, config.select(GraphSettings)) for member in members
        ]
        self._descend = CompiledOnFirstCall(descend, config.select(GraphSettings))
        self._move_targets = CompiledOnFirstCall(move_targets, config.select(GraphSettings))
        self._example = [
            Share(
                *(np.zeros([1, *shape], np.float32) for shape in ([seen], [taken], [], [], [seen]))
            )
            for seen, taken in sizes
        ]
        self.buffer = ReplayBuffer(self._example, int(own["buffer_size"]))
        self._shares = {}
        return members

    def _read(self, seat: int, observation: Nest) -> np.ndarray:
        parts = parts_of(self.spaces[seat].observation)  # A Dict's own order is not saved.
        pieces: Nest = [flatten(part.space, part.pick(observation)) for part in parts]
        values = np.concatenate(pieces, dtype=np.float32)[None]
        if values.shape != (expected := self._example[seat].observation.shape):
            raise UserError(
                f"{self._names[seat]} observes {values.size} numbers, not {expected[1]}. If the "
                "agents differ, pass task.observation_spaces and task.action_spaces."
            )
        return values

    def _arrays(self) -> Arrays:
        arrays = prefixed("replay", self.buffer.state())
        for seat, member in enumerate(self._members):
            arrays |= prefixed(str(seat), member.named_state())
        return arrays

    def _restore(self, arrays: Arrays) -> None:
        for seat, member in enumerate(self._members):
            for name, variable in member.named_state().items():
                variable.assign(arrays[f"{seat}/{name}"])
        self.buffer = ReplayBuffer(self._example, int(self.config["buffer_size"]))
        self.buffer.restore(under("replay/", arrays))
