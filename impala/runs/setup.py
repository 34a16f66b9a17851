"""What a run plays, and how its workers, actor and scores are made.

`Setup` is the plain case: one player, in environments that the run starts by itself. Games and
remote simulators subclass it in their own rooms.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from impala.actors.curriculum import Curriculum, CurriculumState
from impala.actors.teacher import LevelScheduler, TeacherSettings
from impala.config.paths import absolute, unused
from impala.config.schema import Config
from impala.environments import envpool
from impala.environments.families import (
    EnvFactory,
    Levels,
    find_levels,
    names_held_out_level,
    recorded,
    recording_for,
)
from impala.environments.level_checks import require_extra
from impala.environments.suites import ScoreSettings
from impala.errors import RunError, UserError
from impala.networks.architecture import VALUE_HEAD, NetworkSettings, choose_torso
from impala.recovery.pool import RecordingPool
from impala.reporting import scores
from impala.reporting.scores import Evaluation, PlayedEpisodes, Results
from impala.runs import checks, machine
from impala.runs.settings import Changes, Start, for_this_level, for_this_machine
from impala.specs.spaces import Spaces, mask_key
from impala.specs.trajectory import DEFAULT_POLICY, Episode, Trajectory, Weights
from impala.storage.checkpoints import Checkpoint
from impala.storage.folder import RunFolder
from impala.storage.stored_run import StoredRun, describe_spaces, fits, masks_as_trained, spaces_in
from impala.workers.envpool_host import EnvPoolHost
from impala.workers.hosts import Host, SerialHost, VectorHost
from impala.workers.plan import LevelBalancer, RowPlan, Seeds, split_among_workers
from impala.workers.pool import EnvironmentPool, PoolSettings
from impala.workers.probe import ProbeSettings, probe
from impala.workers.step_buffer import RowLayout

if TYPE_CHECKING:  # Workers start before TensorFlow is imported, and load while it does.
    from impala.actors.actor import Actor
    from impala.actors.source import TrajectorySource
    from impala.networks.policy_network import PolicyNetwork
    from impala.reporting.logs import Events


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setup:
    """All that is settled, or refused, before a worker starts or the disk changes."""

    # Whether higher returns in training mean a better policy.
    returns_show_progress: ClassVar[bool] = True
    # Whether the run can start further environments, to score its weights in.
    can_start_copies: ClassVar[bool] = True
    # Whether a new run gets more environments on a larger machine.
    follows_the_machine: ClassVar[bool] = True
    episode_type: ClassVar[type[Episode]] = Episode

    config: Config
    levels: Levels
    spaces: Mapping[str, Spaces]  # By policy.
    factory: EnvFactory | None = None
    vectorized: bool = False
    mistake: str = ""  # As in `Probed`.
    step_seconds: float | None = None  # Likewise.
    videos: Path | None = None
    # These are as in `Start`.
    given: Config = dataclasses.field(default_factory=Config)
    checkpoint: Checkpoint | None = None
    checkpoint_files: Sequence[Path] = ()
    changes: Changes = dataclasses.field(default_factory=dict)
    initial_weights: Weights | None = None  # From `init_from`.
    evaluation: "Setup | None" = None  # For `eval_every`.

    @classmethod
    def prepare(cls, start: Start, factory: EnvFactory | None = None) -> Self:
        """Probes the levels, and checks the settings and the checkpoint against them."""
        config, checkpoint, videos = start.config, start.checkpoint, None
        if (tracker := start.given.tracker) != "none":
            require_extra(tracker, tracker)
        if checkpoint and config.video:
            output = absolute(config.output or config.logdir)
            videos = unused(output / "videos" / f"frames-{checkpoint.progress.frames}")
        setup = cls.probe(config, factory, videos)
        # A trained agent may well avoid what random actions run into.
        if setup.mistake and not (checkpoint or start.init_from):
            raise RunError(setup.mistake)
        spaces = setup.spaces
        checks.refuse_what_the_algorithm_lacks(config, spaces.values())
        if checkpoint:
            spaces = masks_as_trained(spaces, spaces_in(checkpoint))
            _require_fit(checkpoint, start.folder, spaces, config)
        config = config.replace(torso=_torso_for(spaces, config.select(NetworkSettings)))
        if start.is_new:
            actions = [own.action for own in spaces.values()]
            config = for_this_level(config, start.given, actions, setup.step_seconds)
        # More cores do nothing for one vector environment, and engines have a rule of their own.
        has_fixed_sizes = setup.vectorized or setup.levels.family.one_per_process
        if start.is_new and cls.follows_the_machine and not has_fixed_sizes:
            config = for_this_machine(config, start.given)
        setup = setup.replace(
            given=start.given,
            config=config,
            spaces=spaces,
            checkpoint=checkpoint,
            checkpoint_files=start.checkpoint_files,
            changes=start.changes,
            initial_weights=start.init_from and _initial_weights(start.init_from, spaces, config),
        )
        if config.mode == "test":
            return setup
        environments = 1 if config.has_fleet else config.num_actors
        checks.refuse_what_memory_lacks(config, setup.layouts(environments))
        return setup.replace(evaluation=setup.for_evaluations()) if config.eval_every else setup

    @classmethod
    def probe(cls, config: Config, factory: EnvFactory | None, videos: Path | None = None) -> Self:
        """Returns the part that needs no run folder, for settings that are filled in."""
        is_test = config.mode == "test"
        levels = find_levels(config, is_test, factory)
        checks.refuse_what_levels_lack(config, levels)
        levels = recorded(levels, recording_for(config, videos))
        most = config.test_num_episodes * len(levels.names) if is_test else config.num_actors
        rows = min(config.num_actors, most)
        shares = machine.shares_a_process(config, levels.family.one_per_process, rows)
        spaces, has_vector_env, mistake, step_seconds = probe(
            levels, config.select(ProbeSettings), shares
        )
        # A vector environment cannot give `info` or masks, or reset, row by row.
        needs_rows = config.info_keys or spaces.has_action_mask or config.max_episode_steps
        # And its rows share a generator, so their episodes cannot be rebuilt.
        needs_rows = needs_rows or (config.deterministic and levels.family is not envpool.FAMILY)
        return cls(
            config=config,
            levels=levels,
            spaces={DEFAULT_POLICY: spaces},
            factory=factory,
            vectorized=has_vector_env and config.native_vector_env and not (is_test or needs_rows),
            mistake=mistake,
            step_seconds=step_seconds,
            videos=videos,
        )

    @property
    def folder(self) -> RunFolder:
        return RunFolder(absolute(self.config.logdir))

    @property
    def stored_by_callbacks(self) -> Mapping[str, Any]:
        return self.checkpoint.progress.callbacks if self.checkpoint else {}

    @property
    def num_groups(self) -> int:
        """How many values of `Episode.group` a test plays: here, one for each level."""
        return len(self.levels.names)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_settings(self, **changes: Any) -> Self:
        return self.replace(config=self.config.replace(**changes))

    def for_evaluations(self) -> Self:
        """Returns what `eval_every` plays. Held-out levels are for test mode, unless named."""
        config = self.config
        setup = self.with_settings(mode="test", level_name=config.eval_levels or config.level_name)
        if not config.eval_levels:
            return setup
        levels = find_levels(setup.config, names_held_out_level(config.eval_levels), self.factory)
        if levels.family.is_game:
            raise UserError(f"{config.eval_levels} has several players. Pass other --eval_levels.")
        found = probe(levels, config.select(ProbeSettings)).spaces
        if found[:2] != (own := self.spaces[DEFAULT_POLICY])[:2]:
            raise UserError(
                f"The agent has {own}, but {config.eval_levels} has {found}. Pass other "
                "--eval_levels."
            )
        return setup.replace(levels=levels)

    def layouts(self, environments: int) -> list[RowLayout]:
        """Returns each policy's rows in a worker that has so many environments."""
        frames = min(maker.cls.stacked_frames for maker in self.levels.makers)  # type: ignore[attr-defined]
        return [RowLayout(own, environments, stacked_frames=frames) for own in self.spaces.values()]

    def batch_specs(self) -> dict[str, Trajectory]:
        from impala.actors.source import batch_spec

        config = self.config
        sizes = config.select(NetworkSettings), config.unroll_length, config.batch_size
        layouts = zip(self.spaces, self.layouts(1), strict=True)
        return {policy: batch_spec(layout, *sizes) for policy, layout in layouts}

    def new_pool(
        self, plans: list[RowPlan], seeds: Seeds, level_id: int | None = None
    ) -> EnvironmentPool:
        """Returns workers that play these plans or, with a `level_id`, a teacher's levels."""
        names, balancer = self.levels.names, None
        if len(names) > 1 and level_id is None and not seeds.is_test:
            steps = self.checkpoint and self.checkpoint.progress.level_steps
            balancer = LevelBalancer([plan.levels[0] for plan in plans], steps or [0] * len(names))
        host = self._host(seeds)
        arguments = *self._pool_arguments(plans, seeds), level_id, balancer
        # EnvPool takes a seed only when it starts.
        if host is not SerialHost or self.levels.family is envpool.FAMILY or self.config.has_fleet:
            return EnvironmentPool(host, *arguments)
        stored = self.checkpoint.acting if self.checkpoint and not seeds.is_test else {}
        return RecordingPool(*arguments, stored)

    def new_actor(self, pool: EnvironmentPool, seeds: Seeds, device: machine.Device) -> "Actor":
        import tensorflow as tf

        from impala.actors.actor import Actor, ActorSettings

        threads = (
            1 if seeds.is_test else machine.count_inference_threads(self.config, pool.num_workers)
        )
        # A league loads its opponents on one device.
        names = device.replicas[:threads] if self.returns_show_progress else ()
        networks: dict[str, dict[str, list[PolicyNetwork]]] = {policy: {} for policy in self.spaces}
        for policy, name in itertools.product(self.spaces, names or [device.name]):
            with tf.device(name):
                networks[policy][name] = self._networks(policy, device.precision)
        draws = pool.episode_seeds if isinstance(pool, RecordingPool) else seeds
        settings, seed = self.config.select(ActorSettings), draws.for_sampling()
        lockstep = machine.steps_in_lockstep(self.config, self.levels.family.shares_a_core)
        return Actor(
            pool, networks, settings, seed, device.use_xla, seeds.is_test, threads, lockstep
        )

    def new_curriculum(self, seed: int, stops: Callable[[], bool]) -> Curriculum:
        """`stops` says when to cut short any episodes that it plays for itself."""
        stored = self.checkpoint.curriculum if self.checkpoint else CurriculumState()
        if self.config.progress_signal == "none":
            return Curriculum(stored)
        return LevelScheduler(self.levels.names, self.config.select(TeacherSettings), seed, stored)

    def write_events(self, source: "TrajectorySource", events: "Events", frames: int) -> None:
        """Adds to TensorBoard whatever the environments have sent for it."""

    def results(self, played: PlayedEpisodes) -> Results:
        return scores.by_level(self.levels, played)

    def table(self, results: Results) -> str:
        return scores.table(list(results.items()))

    def sum_up(self, results: Results) -> Evaluation:
        return scores.sum_up(results, self.config.select(ScoreSettings))

    def _host(self, seeds: Seeds) -> type[Host]:
        if not self.vectorized or seeds.is_test:
            return SerialHost
        return EnvPoolHost if self.levels.family is envpool.FAMILY else VectorHost

    def _pool_arguments(
        self, plans: list[RowPlan], seeds: Seeds
    ) -> tuple[Levels, list[RowLayout], list[list[RowPlan]], Seeds, PoolSettings]:
        is_vectorized = self._host(seeds) is VectorHost  # EnvPool's physics does need the cores.
        workers = machine.count_workers(
            self.config, self.levels.family.one_per_process, is_vectorized
        )
        by_worker = split_among_workers(plans, workers)
        layouts = self.layouts(len(by_worker[0]))
        return self.levels, layouts, by_worker, seeds, self.config.select(PoolSettings)

    def _networks(self, policy: str, precision: str) -> list["PolicyNetwork"]:
        """Returns the networks that act in this policy's rows, the one in training first."""
        from impala.learner.algorithms import build_network

        options = {"for_acting": True, "explores": self.config.mode == "train"}
        return [build_network(self.spaces[policy], self.config, precision, **options)]


def _torso_for(spaces: Mapping[str, Spaces], settings: NetworkSettings) -> str:
    for own in spaces.values():
        mask_key(own.observation, own.action, settings.action_mask_key)
    torsos = {choose_torso(own.observation, settings) for own in spaces.values()}
    return torsos.pop() if len(torsos) == 1 else "auto"  # Then each policy picks its own.


def _require_fit(
    checkpoint: Checkpoint, folder: RunFolder, spaces: Mapping[str, Spaces], config: Config
) -> None:
    if not fits(checkpoint, spaces):
        raise UserError(
            f"The agent in {folder.path} was trained on {describe_spaces(spaces_in(checkpoint))}, "
            f"but {config.level_name} now has {describe_spaces(spaces)}. Use the level as it was, "
            "or train afresh in a new --logdir."
        )


def _initial_weights(source: StoredRun, spaces: Mapping[str, Spaces], config: Config) -> Weights:
    _require_fit(source.checkpoint, source.folder, masks_as_trained(spaces, source.spaces), config)
    if (config.algorithm == "sac") != (source.config.algorithm == "sac"):
        raise UserError(
            f"SAC's policy has another form than the others', so the {source.config.algorithm} run "
            f"in {source.folder.path} cannot start a run of {config.algorithm}. Pass "
            f"--algorithm={source.config.algorithm}."
        )
    if config.algorithm == "sac":  # Its critics are the learner's state.
        return {name: {**x.weights, **x.learner} for name, x in source.checkpoint.policies.items()}
    # Under PopArt, the value head's outputs are in the units of particular levels.
    left_out = f"{VALUE_HEAD}/" if config.has_popart or source.config.has_popart else ()
    return {
        policy: {name: weight for name, weight in own.items() if not name.startswith(left_out)}
        for policy, own in source.checkpoint.weights().items()
    }
