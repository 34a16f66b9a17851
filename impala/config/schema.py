"""The frozen settings of a run. Every field is also a flag and a key of a config file."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from impala.config.fields import IMPORTED, Group, InFleet, Scope, parse_setting, setting
from impala.config.synonyms import suggest_setting
from impala.errors import UserError

RUN = Group("Run", in_fleet=InFleet.LEARNERS)
TESTS = Group("Testing", in_fleet=InFleet.LEARNERS)
LEVELS = Group("Environments")
ATARI = Group("Atari", Scope.EXPERIMENT)
DOOM = Group("Doom", Scope.EXPERIMENT)
LAB = Group("DeepMind Lab")
EXCHANGE = Group("The exchange")
REMOTE = Group("Remote simulators")
GAMES = Group("Several players")
TEACHER = Group("Teacher")
NETWORK = Group("Network", Scope.NETWORK)
LOSS = Group("Loss")
PPO = Group("APPO and PPO", algorithms=("appo", "ppo"))
APPO = Group("APPO", algorithms=("appo",))
REPLAY = Group("Replay", algorithms=("dqn", "sac"))
DQN = Group("DQN", algorithms=("dqn",))
SAC = Group("SAC", algorithms=("sac",))
OPTIMIZER = Group("Optimiser")
SPEED = Group("Speed", in_fleet=InFleet.LEARNERS)
FLEET = Group("Cluster")
REPORTS = Group("Reports", in_fleet=InFleet.LEARNERS)

_Settings = TypeVar("_Settings", bound=tuple)


@dataclasses.dataclass(frozen=True, init=False)
class Config:
    """Settings, given by keyword. The defaults are those of the original IMPALA trainer.

    A run fills every setting that was not given from its own folder, then from the level's preset.
    """

    logdir: str = setting(
        "",
        RUN,
        "Run folder; training resumes from it. Without it, runs/LEVEL in the current folder, and "
        "for a test or an export with no level, the newest run there.",
        scope=Scope.START,
    )
    mode: str = setting(
        "train",
        RUN,
        "What to do; check plays a level at random and reports on it.",
        choices=("train", "test", "export", "check"),
        scope=Scope.START,
    )
    seed: int = setting(
        1,
        RUN,
        "Seeds weights, sampling and environments.",
        low=0,
        high=2**31 - 1,
        scope=Scope.EXPERIMENT,
        in_fleet=InFleet.MUST_AGREE,
    )
    total_environment_frames: int = setting(
        10**9, RUN, "Training length. A frame is an agent step times the action repeat.", low=1
    )
    max_seconds: float | None = setting(
        None, RUN, "Save and stop after this much training, counted from each start.", above=0
    )
    stop_at_frames: int | None = setting(
        None,
        RUN,
        "Save and stop at this frame count, with the schedules of the whole run.",
        low=1,
        scope=Scope.START,
    )
    target_return: float | None = setting(
        None, RUN, "Save and stop once the weights score this mean return over 100 episodes."
    )
    checkpoint_seconds: float = setting(600.0, RUN, "Time between checkpoints.", above=0)
    keep_checkpoint_every: int | None = setting(
        None, RUN, "Also keep a checkpoint for good after every this many frames.", low=1
    )
    init_from: str = setting(
        "",
        RUN,
        "Another run's folder, whose weights a new run starts from.",
        scope=Scope.EXPERIMENT,
    )
    callbacks: tuple[str, ...] = setting(
        (), RUN, "Your subclasses of impala.Callback, as in my_module:MyCallback."
    )
    deterministic: bool = setting(False, RUN, "Make training repeatable bit for bit.")
    debug: bool = setting(
        False, RUN, "Run eagerly in one process, so that breakpoints work.", scope=Scope.START
    )
    job_name: str = setting(
        "learner",
        RUN,
        "With --task, this process's role.",
        choices=("learner", "actor"),
        scope=Scope.START,
    )
    task: int = setting(
        -1, RUN, "Its index in that role; -1 starts all by itself.", low=-1, scope=Scope.START
    )

    checkpoint: str = setting(
        "latest",
        TESTS,
        "What to test, export or start from: latest, best, or a frame count.",
        scope=Scope.START,
    )
    output: str = setting(
        "",
        TESTS,
        "Folder for a test's results or an export, if not inside the run folder.",
        scope=Scope.START,
    )
    test_num_episodes: int = setting(10, TESTS, "Episodes a level in a test or evaluation.", low=1)
    greedy: bool = setting(False, TESTS, "Test and evaluate with the likeliest action.")
    video: bool | str = setting(
        False,
        TESTS,
        "Record the episodes of a test; true is mp4.",
        choices=("mp4", "gif"),
        scope=Scope.START,
    )
    render: bool = setting(False, TESTS, "Play a test live, in a window.", scope=Scope.START)
    onnx: bool = setting(False, TESTS, "Add an ONNX file to an export.", scope=Scope.START)
    eval_every: int | None = setting(
        None, TESTS, "Pause training to evaluate after every this many frames.", low=1
    )
    eval_levels: str = setting("", TESTS, "Levels to evaluate on, if not those of training.")

    level_name: str = setting(
        "explore_goal_locations_small",
        LEVELS,
        "A Gymnasium id (CartPole-v1, ALE/Pong-v5, my_module:MyEnv-v0), a class or a function "
        "(my_module:MyEnv, path/to/file.py:MyEnv), envpool:ID, a Doom scenario (doom_basic, "
        "my.cfg), a DeepMind Lab level, a game (pommerman_ffa, pettingzoo:classic/rps-v2), "
        "exchange, remote, a comma-separated list, or a suite (dmlab30, atari57, doom, craft).",
        scope=Scope.EXPERIMENT,
    )
    num_actors: int = setting(
        4, LEVELS, "Number of environments or games, or the most remote clients.", low=1, high=65536
    )
    num_action_repeats: int = setting(
        4, LEVELS, "Frames for which an action is held.", low=1, scope=Scope.EXPERIMENT
    )
    width: int = setting(
        96, LEVELS, "Frame width for Atari, Doom and Lab.", low=1, high=4096, scope=Scope.EXPERIMENT
    )
    height: int = setting(
        72,
        LEVELS,
        "Frame height for Atari, Doom and Lab.",
        low=1,
        high=4096,
        scope=Scope.EXPERIMENT,
    )
    env_kwargs: Mapping[str, Any] = setting(
        {},
        LEVELS,
        "Keyword arguments for the level, as in '{is_slippery: false}'. In a value, {env_index} "
        "becomes a number that no other open copy has.",
        scope=Scope.EXPERIMENT,
    )
    env_wrappers: tuple[str, ...] = setting(
        (),
        LEVELS,
        "Functions from a Gymnasium environment to another, as in my_module:fn.",
        scope=Scope.EXPERIMENT,
    )
    action_mask_key: str = setting(
        "",
        LEVELS,
        "The key under which a Dict observation lists the allowed actions, if it does.",
        scope=Scope.EXPERIMENT,
    )
    max_episode_steps: int | None = setting(
        None, LEVELS, "Cut an episode off after this many agent steps, as a time limit.", low=1
    )
    stagger_resets: bool = setting(
        False,
        LEVELS,
        "After an environment's first long episode in training, reset it early, so that they do "
        "not all play the same part of an episode at once.",
    )
    step_timeout: float | None = setting(
        600.0, LEVELS, "Seconds after which one step, reset or start counts as hung.", above=0
    )

    sticky_actions: float | None = setting(
        None,
        ATARI,
        "Chance that a frame repeats the previous action; none is 0.25 for ALE/*-v5 ids and 0 for "
        "NoFrameskip-v4 ids.",
        low=0,
        high=1,
    )
    noop_max: int = setting(30, ATARI, "A game starts with 1 to this many no-ops.", low=0)
    full_action_space: bool = setting(False, ATARI, "Use all legal actions, as a list needs.")
    terminal_on_life_loss: bool = setting(True, ATARI, "A lost life zeroes the discount.")

    all_buttons: bool = setting(
        False, DOOM, "Use one set of actions for every scenario; in Atari, 18 for Skiing too."
    )
    game_variables: tuple[str, ...] = setting(
        ("auto",),
        DOOM,
        "Game variables to observe, as in HEALTH,AMMO2; cfg is the scenario's own list, and auto "
        "is cfg for a .cfg file and none otherwise.",
    )
    doom_buffers: tuple[str, ...] = setting(
        ("auto",),
        DOOM,
        "What to observe beside the screen; cfg and auto are as for game_variables.",
        choices=("auto", "cfg", "none", "depth", "labels", "automap", "audio", "notifications"),
    )
    doom_actions: str = setting(
        "auto",
        DOOM,
        "One button at a time, several, or several with any value for the delta buttons; auto is "
        "combined for a .cfg file and single otherwise.",
        choices=("auto", "single", "combined", "continuous"),
    )
    doom_buttons: tuple[str, ...] = setting((), DOOM, "Buttons in place of the scenario's own.")
    turn_angles: tuple[float, ...] = setting(
        (),
        DOOM,
        "Degrees a frame by which TURN_LEFT_RIGHT_DELTA turns, if not 7.",
        above=0,
        below=180,
    )

    dataset_path: str = setting(
        "", LAB, "Folder of the Brady/Konkle images for Psychlab.", in_fleet=InFleet.OWN
    )
    renderer: str = setting("software", LAB, "Renderer.", choices=("software", "hardware"))
    gpu_device_index: int = setting(0, LAB, "GPU for the hardware renderer.", low=0)
    benchmark_mode: bool = setting(False, LAB, "Play random actions, to time the engine.")
    level_cache_dir: str = setting(
        "", LAB, "Folder in which compiled maps are shared.", in_fleet=InFleet.OWN
    )

    candles: str = setting(
        "",
        EXCHANGE,
        "A CSV file of candles; empty is a synthetic market.",
        scope=Scope.EXPERIMENT,
        in_fleet=InFleet.OWN,
    )
    check_candles: bool = setting(
        True,
        EXCHANGE,
        "Refuse a close beyond its high or low, and read the 1.005 of 995, 1.005, 998 as 1005.",
        scope=Scope.EXPERIMENT,
        if_not_stored=False,
    )

    serve: str = setting("127.0.0.1:7001", REMOTE, "HOST:PORT on which to wait for clients.")
    observation_space: Mapping[str, Any] = setting({}, REMOTE, "As in '{shape: [4]}'.")
    action_space: Mapping[str, Any] = setting({}, REMOTE, "As in '{n: 2}'.")
    spaces_from: str = setting("", REMOTE, "A level whose spaces to take, as in CartPole-v1.")
    accept_anyone: bool = setting(
        False, REMOTE, "Serve other users and machines with no IMPALA_TOKEN.", scope=Scope.START
    )
    client_idle_seconds: float = setting(
        600.0, REMOTE, "Seconds of silence after which a client is dropped.", above=0
    )

    opponents: tuple[str, ...] = setting(
        ("naive",),
        GAMES,
        "Whom the learner plays, each NAME or NAME=SHARE: naive (itself), delta_uniform, "
        "delta_limit or psro (its archive), random, constant:N, run:FOLDER, my_module:MyPlayer, "
        "and in Pommerman simple and still.",
    )
    eval_opponents: tuple[str, ...] = setting(
        (), GAMES, "Opponents in tests and evaluations, if not the fixed ones of training."
    )
    policies: str = setting(
        "auto",
        GAMES,
        "Which seats have one policy; auto is the first of the others that their spaces allow.",
        choices=("auto", "shared", "role", "seat"),
        scope=Scope.NETWORK,
    )
    delta: float = setting(
        0.0, GAMES, "The oldest share of the archive, which delta schemes skip.", low=0, high=1
    )
    archive_every: int = setting(100_000, GAMES, "Frames between additions to the archive.", low=1)
    archive_size: int = setting(16, GAMES, "The most copies in the archive.", low=2, high=64)
    reward_shaping: float = setting(
        0.0, GAMES, "Weight of Pommerman's extra rewards, which no score includes.", low=0, high=1
    )

    progress_signal: str = setting(
        "none",
        TEACHER,
        "What the Exp3 teacher picks levels by; random picks uniformly, and none has no teacher.",
        choices=("none", "reward", "advantage", "gradient_norm", "random"),
    )
    gamma: float = setting(
        0.2,
        TEACHER,
        "The teacher's exploration rate. The discount is --discounting.",
        above=0,
        high=1,
    )
    switch_tasks_every_k_frames: int = setting(
        10_000, TEACHER, "Frames between the teacher's choices.", low=1
    )
    teacher_memory: int | None = setting(
        None, TEACHER, "Periods over which the teacher forgets; none is plain Exp3.", low=1
    )
    actors_same_task: bool = setting(
        True, TEACHER, "If false, each episode draws its own level; needs the signal random."
    )

    torso: str = setting(
        "deep",
        NETWORK,
        "Network that reads the observation; auto is nature for images and mlp otherwise.",
        choices=("auto", "mlp", "shallow", "nature", "deep", "board", "grid", IMPORTED),
    )
    core: str = setting("lstm", NETWORK, "Memory.", choices=("none", "lstm"))
    mlp_sizes: tuple[int, ...] = setting((64, 64), NETWORK, "Layer widths of the mlp.", low=1)
    mlp_activation: str = setting("tanh", NETWORK, "Of the mlp.", choices=("tanh", "relu", "elu"))
    text_gates: bool = setting(
        False, NETWORK, "Let text scale each unit of the mlp's first layer, to tell tasks apart."
    )
    stacked_images: bool = setting(
        True,
        NETWORK,
        "Read a [frames, height, width, channels] Box as one image, not as a vector.",
        if_not_stored=False,
    )
    small_grids: bool = setting(
        False,
        NETWORK,
        "Let the torso auto be grid for an array with sides of 7 to 35, and leave its small "
        "integer codes unscaled. The Gymnasium and EnvPool presets set it.",
    )
    missions: bool = setting(
        True,
        NETWORK,
        "Read the mission of a MiniGrid or BabyAI level. Without it, training is faster.",
    )
    core_size: int = setting(256, NETWORK, "Width of the LSTM.", low=1)
    core_skip: bool = setting(
        False, NETWORK, "Let the heads read the LSTM's input too: a skip connection around it."
    )
    normalize_observations: bool = setting(
        False, NETWORK, "Standardise each value of a Box by its running mean and variance."
    )
    normalizer_epsilon: float = setting(1e-6, NETWORK, "Added to that variance.", low=1e-30)
    initial_log_deviation: float | None = setting(
        -0.5,
        NETWORK,
        "Log of a Box action's first standard deviation, with its bounds at -1 and 1; none gives "
        "the noise a length of 1, however many values it has.",
        scope=Scope.WEIGHTS,
    )

    algorithm: str = setting(
        "impala",
        LOSS,
        "Learning algorithm. The Gymnasium, EnvPool, Atari and Doom presets set appo.",
        choices=("impala", "appo", "ppo", "actor_critic", "reinforce", "dqn", "sac", IMPORTED),
        scope=Scope.WEIGHTS,
    )
    batch_size: int = setting(2, LOSS, "Unrolls in an update.", low=1)
    unroll_length: int = setting(100, LOSS, "Agent steps in an unroll.", low=1)
    discounting: float = setting(0.99, LOSS, "Discount for each agent step.", low=0, high=1)
    entropy_cost: float = setting(0.00025, LOSS, "Weight of the entropy bonus.", low=0)
    baseline_cost: float = setting(0.5, LOSS, "Weight of the value loss.", low=0)
    bounds_cost: float = setting(
        0.1, LOSS, "Weight of the loss that keeps the mean of a Box action within bounds.", low=0
    )
    reward_clipping: str = setting(
        "abs_one",
        LOSS,
        "What the learner sees of a reward. Reported returns are always raw.",
        choices=("abs_one", "soft_asymmetric", "none"),
    )
    reward_scale: float = setting(
        1.0, LOSS, "Multiplies rewards before clipping.", above=0, scope=Scope.WEIGHTS
    )
    loss_reduction: str = setting(
        "sum", LOSS, "How losses combine over time and batch.", choices=("sum", "mean")
    )
    correction: str = setting(
        "vtrace",
        LOSS,
        "Off-policy correction; none is for ablations.",
        choices=("vtrace", "none"),
        algorithms=("impala",),
    )
    clip_rho_threshold: float | None = setting(
        1.0,
        LOSS,
        "V-trace's limit on ratios in value targets; none lifts it.",
        above=0,
        algorithms=("impala",),
    )
    clip_pg_rho_threshold: float | None = setting(
        1.0,
        LOSS,
        "V-trace's limit on ratios in the policy gradient; none lifts it.",
        above=0,
        algorithms=("impala",),
    )
    vtrace_lambda: float = setting(
        1.0, LOSS, "Decay of the trace; in PPO, GAE's lambda.", low=0, high=1
    )
    popart: bool = setting(
        False,
        LOSS,
        "Normalise values level by level, in place of clipping rewards.",
        scope=Scope.WEIGHTS,
        algorithms=("impala", "appo"),
    )
    popart_rate: float = setting(
        3e-4, LOSS, "How far one unroll moves PopArt's statistics.", above=0, high=1
    )
    forced_policy_lag: int = setting(
        0, LOSS, "Hold the actors' weights back by this many updates, for ablations.", low=0
    )

    epochs: int = setting(4, PPO, "Passes over each batch.", low=1)
    minibatches: int = setting(4, PPO, "Gradient steps in a pass.", low=1)
    clip_ratio: float = setting(0.2, PPO, "How far from 1 a ratio still has a gradient.", above=0)
    max_importance_weight: float = setting(
        1.0, PPO, "V-trace's limit on ratios. In a trace that would explode, it is 1.", above=0
    )

    target_kl: float = setting(
        0.0, APPO, "Adapt the step size so that a batch moves the policy this far; 0 is off.", low=0
    )
    adapt_entropy: bool = setting(
        False, APPO, "Raise the entropy bonus while the entropy falls too fast."
    )
    entropy_decay_updates: int | None = setting(
        None,
        APPO,
        "After so many updates, the entropy's floor falls only at the pace of the frame budget; "
        "with none, it keeps falling fast.",
        low=0,
    )
    noise_correlation: float = setting(
        0.0,
        APPO,
        "How much of a continuous action's noise lasts into the next step as training begins. It "
        "fades to 0 in 100 updates.",
        low=0,
        high=0.99,
        scope=Scope.EXPERIMENT,
    )
    step_cost: str = setting(
        "auto",
        APPO,
        "What an environment step costs, which sets how often it is reused; auto measures it, or "
        "is medium with --deterministic.",
        choices=("auto", "low", "medium", "high"),
        scope=Scope.EXPERIMENT,
    )

    replayed_unrolls: int = setting(
        0,
        REPLAY,
        "Stored unrolls to train on beside each fresh one.",
        low=0,
        high=63,
        algorithms=("impala", "appo"),
    )
    replay_size: int = setting(
        100_000,
        REPLAY,
        "Steps that the replay keeps.",
        low=1,
        algorithms=("impala", "appo", "dqn", "sac"),
    )
    n_step: int = setting(3, REPLAY, "Rewards summed before bootstrapping.", low=1)
    replay_start: int = setting(2000, REPLAY, "Steps in the replay before learning starts.", low=1)
    replay_batch_size: int = setting(64, REPLAY, "Samples in a gradient step.", low=1)
    replay_ratio: float = setting(4.0, REPLAY, "Samples trained on for each step played.", above=0)

    double_q: bool = setting(True, DQN, "The learning network picks the action to bootstrap from.")
    dueling: bool = setting(
        True, DQN, "Learn a state's value and each action's advantage apart.", scope=Scope.WEIGHTS
    )
    priority_exponent: float = setting(
        0.0, DQN, "Sample by this power of the error; 0 is uniform, and 0.6 usual.", low=0, high=1
    )
    importance_exponent: float = setting(
        0.4, DQN, "How much of the priorities' bias is undone; it rises to 1.", low=0, high=1
    )
    target_update_every: int = setting(500, DQN, "Gradient steps between target copies.", low=1)
    exploration_frames: int = setting(500_000, DQN, "Frames over which epsilon falls.", low=1)
    final_epsilon: float = setting(0.01, DQN, "Where epsilon ends, from 1.", low=0, high=1)
    test_epsilon: float = setting(0.001, DQN, "Epsilon outside training.", low=0, high=1)

    target_update_rate: float = setting(
        0.005, SAC, "How far a gradient step moves the target critics.", above=0, high=1
    )
    target_entropy: float = setting(
        -1.0, SAC, "The entropy for each value of the action, to which the temperature adapts."
    )

    optimizer: str = setting("rmsprop", OPTIMIZER, "Update rule.", choices=("rmsprop", "adam"))
    learning_rate: float = setting(0.00048, OPTIMIZER, "Initial learning rate.", low=0)
    learning_rate_schedule: str = setting(
        "linear",
        OPTIMIZER,
        "linear falls to 0 at total_environment_frames.",
        choices=("linear", "constant"),
    )
    decay: float = setting(0.99, OPTIMIZER, "RMSProp's decay.", low=0, high=1)
    momentum: float = setting(0.0, OPTIMIZER, "RMSProp's momentum.", low=0, below=1)
    epsilon: float = setting(0.1, OPTIMIZER, "RMSProp's epsilon, inside the root.", above=0)
    adam_beta1: float = setting(0.9, OPTIMIZER, "Adam's first decay.", low=0, below=1)
    adam_beta2: float = setting(0.999, OPTIMIZER, "Adam's second decay.", low=0, below=1)
    adam_epsilon: float = setting(1e-8, OPTIMIZER, "Adam's epsilon, outside the root.", above=0)
    max_gradient_norm: float | None = setting(
        None, OPTIMIZER, "Clip the global gradient norm to this.", above=0
    )

    precision: str = setting(
        "auto",
        SPEED,
        "auto is bfloat16 for convolutional networks on hardware that has it.",
        choices=("auto", "float32", "bfloat16"),
        in_fleet=InFleet.OWN,
    )
    num_workers: int | None = setting(
        None, SPEED, "Environment processes; none follows the cores.", low=1, in_fleet=InFleet.OWN
    )
    num_threads: int | None = setting(
        None,
        SPEED,
        "Threads inside a TensorFlow op; none follows the cores.",
        low=1,
        in_fleet=InFleet.OWN,
    )
    num_inference_threads: int | None = setting(
        None,
        SPEED,
        "Threads that infer actions at once; none follows the cores and the GPUs.",
        low=1,
        high=64,
        in_fleet=InFleet.OWN,
    )
    num_devices: int = setting(1, SPEED, "GPUs that share each update.", low=1, scope=Scope.START)
    native_vector_env: bool = setting(
        True, SPEED, "Train on a level's own vector implementation, if it has one."
    )

    ray_address: str = setting(
        "",
        FLEET,
        "Play on this Ray cluster: HOST:PORT, auto, or local to start a private one.",
        scope=Scope.START,
        in_fleet=InFleet.OWN,
    )
    actors_per_task: int = setting(1, FLEET, "Environments of each --job_name=actor.", low=1)
    max_policy_lag: int = setting(
        100, FLEET, "Drop unrolls whose weights are more updates behind than this.", low=0
    )

    summary_seconds: float = setting(30.0, REPORTS, "Time between summaries.", above=0)
    tracker: str = setting(
        "none",
        REPORTS,
        "Where this start sends the settings, the summaries and the videos of tests.",
        choices=("none", "wandb", "mlflow"),
        scope=Scope.START,
    )
    info_keys: tuple[str, ...] = setting(
        (), REPORTS, "Keys of a Gymnasium `info` whose last value in each episode is logged."
    )
    profile: bool = setting(
        False, REPORTS, "Write a TensorBoard trace of a few updates.", scope=Scope.START
    )

    # The names that the caller chose, which is all that a preset may not override.
    _given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)

    def __init__(self, **settings: Any) -> None:
        if "_given" in settings:
            raise TypeError(
                "dataclasses.replace cannot tell chosen settings from defaults, which presets "
                "override. Use config.replace(name=value)."
            )
        for name in settings.keys() - FIELDS.keys():
            raise UserError(f"Unknown setting {name}.{suggest_setting(name, FIELDS)}")
        for name, field in FIELDS.items():
            value = parse_setting(field, settings.get(name, field.metadata["default"]))
            object.__setattr__(self, name, value)
        object.__setattr__(self, "_given", frozenset(settings))

    def replace(self, **changes: Any) -> "Config":
        """Returns a copy in which these settings are given too."""
        return Config(**{**self.given(), **changes})

    def given(self) -> dict[str, Any]:
        """Returns the settings that were passed, as opposed to left at their defaults."""
        return {name: getattr(self, name) for name in FIELDS if name in self._given}

    def over(self, base: Mapping[str, Any]) -> "Config":
        """Returns this config with `base` in place of the defaults."""
        return Config(**{**base, **self.given()})

    def select(self, kind: type[_Settings]) -> _Settings:
        """Returns the few settings that one part of the package reads.

        `kind` is a named tuple whose fields are settings, or further such tuples.
        """
        values = (
            getattr(self, name) if name in FIELDS else self.select(inner)
            for name, inner in kind.__annotations__.items()
        )
        return kind(*values)

    def is_default(self, name: str) -> bool:
        return getattr(self, name) == FIELDS[name].metadata["default"]

    @property
    def has_popart(self) -> bool:
        """Whether values are normalised. APPO's always are, if only in one unit for all levels."""
        return self.popart or self.algorithm == "appo"

    @property
    def has_fleet(self) -> bool:
        """Whether the actors of this start run in other processes, which Ray connects."""
        return self.mode == "train" and (bool(self.ray_address) or self.task >= 0)


FIELDS = {field.name: field for field in dataclasses.fields(Config) if field.metadata}


def settings_with(**declared: Any) -> list[str]:
    """Names the settings whose fields declare this, as in `settings_with(scope=Scope.START)`."""
    return [name for name, field in FIELDS.items() if declared.items() <= field.metadata.items()]


def with_earlier_behaviour(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the settings that did not exist when a run was stored, as it then behaved."""
    return {name: field.metadata["if_not_stored"] for name, field in FIELDS.items()} | dict(stored)
