"""The base class of single agents, and the two agents that never learn."""

import dataclasses
import itertools
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text

from impala.agents.devices import VirtualGPU, device_for
from impala.agents.environment import EnvBuilder, restore_wrappers, wrapper_arrays
from impala.agents.settings import EpisodeReport, TrainingHistory, decode, encode, settings_of
from impala.agents.stored import (
    AgentData,
    AgentType,
    Arrays,
    FilePath,
    Saveable,
    as_file_name,
    flatten_groups,
    numbered,
)
from impala.errors import UserError
from impala.learner.replay import MaskedObservation
from impala.specs.spaces import (
    Spaces,
    choice_counts,
    flat_mask,
    map_parts,
    parts_of,
    require_supported,
)
from impala.specs.trajectory import Nest
from impala.specs.values import as_batch
from impala.storage.files import under


class Experience(NamedTuple):
    """One step: the observations before and after an action, and its outcome."""

    before: MaskedObservation  # Each array has a leading axis of 1.
    action: Nest
    reward: float
    after: MaskedObservation
    terminated: bool
    truncated: bool


@dataclasses.dataclass(eq=False, repr=False)
class Agent(Saveable):
    """An agent with its own Gymnasium environment, `env_spec`, or with the `spaces` of a task.

    Attributes:
        algorithm: The object that holds and updates its weights; None after `unready`.
        training: Whether `take_action` explores and `handle_experience` learns.
        use_cuda: Networks go on a GPU, if there is one.
    """

    needs_discrete_actions: ClassVar[bool] = True

    env_spec: str | None = None
    _: dataclasses.KW_ONLY
    name: str = ""
    env_wrappers: Sequence[Callable[..., Any] | str] = ()
    env_kwargs: Mapping[str, Any] | None = None
    spaces: Spaces | None = None
    training_history: TrainingHistory = dataclasses.field(default_factory=TrainingHistory)
    seed: int | None = None
    training: bool = True
    use_cuda: bool = True

    def __post_init__(self) -> None:
        if self.env_spec is None and self.spaces is None:
            raise UserError("Pass env_spec, a Gymnasium id such as 'CartPole-v1'.")
        self.name = str(self.name or type(self).__name__)
        self.seed = secrets.randbelow(2**31) if self.seed is None else self.seed
        settings_of(self)  # What cannot be saved is refused now, not after training.
        self.env_builder = EnvBuilder(self.env_spec or "", self.env_wrappers, self.env_kwargs)
        spaces = self.spaces or Spaces(self.env.observation_space, self.env.action_space, False)
        self.observation_space: Any = spaces.observation
        self.action_space: Any = spaces.action
        self._check_spaces()
        self._all_allowed = np.ones((1, sum(choice_counts(spaces.action))), bool)
        self._random = np.random.default_rng(self.seed)
        self.algorithm: Any = None
        self._arrays_while_unready: Arrays = {}
        self.check_ready()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, env_spec={self.env_spec!r})"

    @property
    def ready(self) -> bool:
        return self.algorithm is not None

    @property
    def model(self) -> Any:
        return getattr(self.algorithm, "model", None)

    def check_ready(self) -> None:
        if self.ready:
            return
        if self.has_networks:
            self.device = self.device or device_for(self.use_cuda)
        if self.env_spec:
            self.env.reset(seed=self.seed)
        self._build()
        self.reset()
        self._restore_arrays(self._arrays_while_unready)
        self._arrays_while_unready = {}

    def unready(self) -> None:
        """Closes the environment and frees the networks. `check_ready` brings them back."""
        self._arrays_while_unready = self._arrays()
        self.env_builder.close()
        self.algorithm = None
        self._release()

    @property
    def env(self) -> gymnasium.Env:
        if not self.env_spec:
            raise UserError(f"{self.name} was built for a task. Play it with task.run_episode.")
        return self.env_builder.env

    def play_episode(
        self, max_episode_steps: int = 500, training: bool = False, render: bool = True
    ) -> EpisodeReport:
        """Plays one episode. `max_episode_steps` replaces the environment's own time limit."""
        if max_episode_steps < 1:
            raise UserError(f"max_episode_steps must be at least 1, not {max_episode_steps}.")
        self.check_ready()
        self.reset()
        started, env, total = time.monotonic(), self.env, 0.0
        state, info = env.reset(seed=int(self._random.integers(2**31)))
        for frames in range(1, max_episode_steps + 1):
            mask = info.get("action_mask")
            action = self.get_action(state, training, mask)
            following, reward, done, truncated, info = env.step(action)
            truncated = truncated or frames == max_episode_steps
            masks = mask, info.get("action_mask")
            self.handle_experience(
                state, action, float(reward), following, done, truncated, masks, training
            )
            state, total = following, total + float(reward)
            if render:
                self.env_builder.render()
            if done or truncated:
                break
        epsilon = self._facts().get("epsilon") if training else None
        return EpisodeReport(frames, time.monotonic() - started, total, epsilon)

    def train(
        self,
        n_episodes: int = 10000,
        max_episode_steps: int = 500,
        verbose: bool = True,
        render: bool = True,
        checkpoint_every: int = 0,
        update_every: int = 1,
    ) -> None:
        """Episodes count from 0. Those whose index `update_every` divides end with an update."""
        history = self.training_history
        for index in range(n_episodes):
            history.append(self.play_episode(max_episode_steps, training=True, render=render))
            if update_every and index % update_every == 0:
                self._after_episode_update()
            if checkpoint_every and index and index % checkpoint_every == 0:
                self.save()
            if verbose:
                print(f"{self.name}, episode {len(history.history)}: {history.history[-1]}")
                if history.plotting_on and len(history.history) % history.plot_every == 0:
                    history.plot()

    def save(self, path: FilePath | None = None) -> str:
        """Writes one file, and returns its path.

        That is by default `<name>_<env_spec>`, with a number after it if the name is taken.
        """
        data = self.to_data()
        path = path or self._own_files.claim(_default_path(self.name, self.env_spec))
        data.write(path, self._own_files)
        return os.fspath(path)

    @classmethod
    def example(
        cls,
        config: Any,
        render: bool = True,
        n_episodes: int = 500,
        max_episode_steps: int = 500,
        checkpoint_every: int = 100,
        **train_options: Any,
    ) -> Any:
        """Trains and saves the preset's agent. It goes on from the saved one, if there is one."""
        if cls.has_networks:
            VirtualGPU(config.gpu_memory)
        settings = config.build()
        path = _saved_example(settings)
        agent = cls.load(path) if path else cls(**settings)
        options = {"render": render, "checkpoint_every": checkpoint_every, **train_options}
        agent.train(n_episodes, max_episode_steps, **options)
        agent.save()
        return agent

    def reset(self) -> None:
        """Says that the next observation begins an episode."""

    def get_action(self, state: Nest, training: bool = False, action_mask: Nest = None) -> Nest:
        self.check_ready()
        return self._act(self._as_batch(state, action_mask), training)

    def take_action(self, state: Nest, action_mask: Nest = None) -> Nest:
        return self.get_action(state, self.training, action_mask)

    def handle_experience(
        self,
        s: Nest,
        a: Nest,
        r: float,
        succ_s: Nest,
        done: bool = False,
        truncated: bool = False,
        action_masks: tuple[Nest, Nest] = (None, None),
        training: bool | None = None,
    ) -> None:
        """Takes the outcome of the last action. A time limit is `truncated` and not `done`."""
        self.check_ready()
        if self.training if training is None else training:
            before, after = map(self._as_batch, (s, succ_s), action_masks)
            self._learn(Experience(before, a, float(r), after, bool(done), bool(truncated)))
        self._record_reward(float(r))
        if done or truncated:
            self.reset()

    def update_model(self) -> None:
        """Updates the weights from the experience that the agent holds."""

    def clone(self, training: bool | None = None) -> Self:
        copy = self.from_data(self.to_data(), self.device)
        copy.training = self.training if training is None else training
        return copy

    def to_data(self) -> AgentData:
        facts = {**self._facts(), "history": list(map(list, self.training_history.history))}
        return self._as_data(settings_of(self), facts, self._arrays())

    def frozen_data(self) -> AgentData:
        """Returns only what acting needs: no replay buffer, optimiser state or history."""
        self.check_ready()
        settings = settings_of(self) | {"training": False}
        arrays = flatten_groups({"weights": self._state()["weights"]} | self._wrapper_state())
        return self._as_data(settings, {}, arrays)

    @classmethod
    def from_data(cls, data: AgentData, device: str | None) -> Self:
        agent = cls.on_device(device, **{k: decode(x) for k, x in data.settings.items()})
        agent.restore(data)
        agent._random.bit_generator.state = data.random
        return agent

    def restore(self, data: AgentData) -> None:
        """Takes the weights of an agent of the same settings, and whatever else `data` has."""
        self.check_ready()
        self._restore_arrays(data.arrays)
        if data.facts:
            self.training_history.history = [EpisodeReport(*row) for row in data.facts["history"]]
            self._restore_facts(data.facts)

    def _check_spaces(self) -> None:
        kind = type(self).__name__
        require_supported(self.env_spec or "The task", self.observation_space, self.action_space)
        if any(isinstance(part.space, Text) for part in parts_of(self.observation_space)):
            raise UserError(f"{kind} reads no text. Use impala-train, or drop it with a wrapper.")
        if self.needs_discrete_actions and not isinstance(self.action_space, Discrete):
            raise UserError(
                f"{kind} picks one of several actions, not {self.action_space}. Use PPOAgent."
            )

    def _as_batch(self, state: Nest, mask: Nest) -> MaskedObservation:
        space = self.observation_space
        if mask is None and isinstance(space, Dict):
            mask = state.get("action_mask")
        allowed = self._all_allowed if mask is None else flat_mask(mask)[None].astype(bool)
        return MaskedObservation(map_parts(lambda part: as_batch(part, state), space), allowed)

    def _arrays(self) -> Arrays:
        if not self.ready:
            return dict(self._arrays_while_unready)
        return flatten_groups(self._state() | self._buffers() | self._wrapper_state())

    def _wrapper_state(self) -> dict[str, Mapping[str, Any]]:
        return {"wrappers": wrapper_arrays(self.env)} if self.env_spec else {}

    def _restore_arrays(self, arrays: Arrays) -> None:
        for group in {name.partition("/")[0] for name in arrays}:
            if group == "wrappers":
                restore_wrappers(self.env, under("wrappers/", arrays))
            else:
                self._restore(group, under(f"{group}/", arrays))

    # Subclasses override these.

    def _build(self) -> None:
        raise NotImplementedError

    def _act(self, obs: MaskedObservation, training: bool) -> Nest:
        raise NotImplementedError

    def _learn(self, experience: Experience) -> None:
        pass

    def _after_episode_update(self) -> None:
        pass

    def _record_reward(self, reward: float) -> None:
        pass

    def _release(self) -> None:
        pass

    def _state(self) -> dict[str, Mapping[str, Any]]:
        """Returns the live arrays or variables, in groups. Acting needs only `weights`."""
        return {"weights": {}}

    def _buffers(self) -> dict[str, Mapping[str, Any]]:
        """Returns copies of the stored experience, in groups like those of `_state`."""
        return {}

    def _restore(self, group: str, arrays: Arrays) -> None:
        for name, array in self._state()[group].items():
            array[...] = arrays[name]

    def _facts(self) -> dict[str, Any]:
        return {}

    def _restore_facts(self, facts: Mapping[str, Any]) -> None:
        pass


def _saved_example(settings: dict[str, Any]) -> str | None:
    """Returns the default file that `example` saved with these same wrappers, if there is one."""
    paths = numbered(_default_path(settings["name"], settings["env_spec"]))
    wrappers = encode(settings.get("env_wrappers", ()))
    for path in filter(os.path.getsize, itertools.takewhile(os.path.exists, paths)):
        if AgentData.read(path).settings.get("env_wrappers") == wrappers:
            return path
    return None


def _default_path(name: str, env_spec: str | None) -> str:
    return f"{name}_{as_file_name(env_spec or 'task')}"


class RandomModel:
    """Draws each allowed action equally often, or in proportion to `probabilities`."""

    def __init__(
        self, n_actions: int, random: np.random.Generator | None = None, probabilities: Any = 1.0
    ) -> None:
        self.n_actions = n_actions
        self._random = random or np.random.default_rng()
        self._probabilities = np.broadcast_to(probabilities, n_actions)

    def predict(self, allowed: Any = True) -> int:
        probabilities = self._probabilities * allowed
        if not probabilities.any():
            raise UserError("No action that this agent plays is allowed here. Check the mask.")
        return int(self._random.choice(self.n_actions, p=probabilities / probabilities.sum()))


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class RandomAgent(Agent):
    agent_type = AgentType.RANDOM

    @property
    def model(self) -> RandomModel | None:
        return self.algorithm

    def _build(self) -> None:
        self.algorithm = RandomModel(int(self.action_space.n), self._random)

    def _act(self, obs: MaskedObservation, training: bool) -> int:
        return self.algorithm.predict(obs.action_mask[0]) + int(self.action_space.start)


@dataclasses.dataclass(eq=False, repr=False, init=False)
class MixedStrategyAgent(RandomAgent):
    """Plays action `i` with the probability `support_vector[i]`, whatever it sees."""

    agent_type = AgentType.MixedStrategyAgent

    support_vector: Sequence[float] = ()

    def __init__(self, support_vector: Sequence[float], name: str = "", **settings: Any) -> None:
        probabilities = np.asarray(support_vector, float)
        if (probabilities < 0).any() or not np.isclose(probabilities.sum(), 1):
            raise UserError(f"support_vector must be chances that sum to 1, not {support_vector}.")
        self.support_vector = probabilities.tolist()
        if not (settings.get("env_spec") or settings.get("spaces")):
            settings["spaces"] = Spaces(Box(0, 1), Discrete(len(probabilities)), False)
        super().__init__(name=name, **settings)

    def _build(self) -> None:
        if (count := int(self.action_space.n)) != len(self.support_vector):
            raise UserError(f"support_vector needs a chance for each of {count} actions.")
        self.algorithm = RandomModel(count, self._random, self.support_vector)

    def _as_batch(self, state: Any, mask: Any) -> MaskedObservation:
        return MaskedObservation((), self._all_allowed if mask is None else np.array([mask], bool))
