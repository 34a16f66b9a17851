"""A strict, cheap stand-in for the DeepMind Lab engine. Put this folder on `sys.path` to use it.

It refuses, and dies, as the real engine does in tests/data/dmlab_calls.json. The game is its own:
each episode pays 1 for every four frames of one action (back, step left, step right or fire), and
the top row of the frame shows which. It opens no socket; `Lab.networking` says whether the real
engine would.

Environment variables:
    LAB_STAND_IN_EPISODE_STEPS=25            every episode lasts 25 steps of four frames
    LAB_STAND_IN_SLOW_RESET=level_name:30    that level sleeps for 30 s in every reset
"""

import ctypes
import hashlib
import operator
import os
import resource
import shutil
import signal
import struct
import sys
import tempfile
import time
import zipfile

import numpy as np

IS_STAND_IN = True

_SUITE = "contributed/dmlab30/"
# Written apart from the adapter's list, so that a slip in either shows. Values are episode steps.
_SUITE_LEVELS = {
    stem + ending: steps
    for stem, endings, steps in [
        ("rooms_collect_good_objects_", ("train", "test"), 900),
        ("rooms_exploit_deferred_effects_", ("train", "test"), 900),
        ("rooms_", ("select_nonmatching_object",), 180),
        ("rooms_", ("watermaze",), 1800),
        ("rooms_", ("keys_doors_puzzle",), 900),
        ("language_", ("select_described_object", "answer_quantitative_question"), 900),
        ("language_", ("select_located_object", "execute_random_task"), 1800),
        ("lasertag_one_opponent_", ("small", "large"), 3600),
        ("lasertag_three_opponents_", ("small", "large"), 3600),
        ("natlab_", ("fixed_large_map", "varying_map_regrowth", "varying_map_randomized"), 1800),
        ("skymaze_irreversible_path_", ("hard", "varied"), 900),
        ("psychlab_", ("arbitrary_visuomotor_mapping", "continuous_recognition"), 4500),
        ("psychlab_", ("sequential_comparison",), 4500),
        ("psychlab_", ("visual_search",), 2250),
        ("explore_object_", ("locations_small", "rewards_few"), 1350),
        ("explore_object_", ("locations_large", "rewards_many"), 1800),
        ("explore_", ("obstructed_goals_small", "goal_locations_small"), 1350),
        ("explore_", ("obstructed_goals_large", "goal_locations_large"), 1800),
    ]
    for ending in endings
}
_OTHER_LEVELS = [
    "seekavoid_arena_01",
    "stairway_to_melon",
    *(f"lt_{map_}" for map_ in ("chasm", "hallway_slope", "horseshoe_color", "space_bounce_hard")),
    *(f"nav_maze_{kind}_0{size}" for kind in ("static", "random_goal") for size in (1, 2, 3)),
]
_LEVELS = {_SUITE + name: steps for name, steps in _SUITE_LEVELS.items()}
_LEVELS.update(dict.fromkeys(_OTHER_LEVELS, 900))
_IMAGE_TASKS = ("arbitrary_visuomotor_mapping", "continuous_recognition")
# Read from the engine's level scripts; the recordings do not cover these.
_CONTRIBUTED_WITH_IMAGES = [
    *(f"contributed/psychlab/{task}" for task in ("harlow", *_IMAGE_TASKS)),
    *(
        f"contributed/psychlab/memory_suite_01/{task}_{form}"
        for task in _IMAGE_TASKS
        for form in ("train", "holdout_interpolate", "holdout_extrapolate")
    ),
]
_LEVELS.update(dict.fromkeys([*_CONTRIBUTED_WITH_IMAGES, "contributed/psychlab/odd_one_out"], 4500))
_DATASET_LEVELS = (*(f"psychlab_{task}" for task in _IMAGE_TASKS), *_CONTRIBUTED_WITH_IMAGES)
_COMPILED_MAPS = {  # By the start of a level's name; the first match counts.
    "language_select_located": "twoAreaMap_customFloors",
    "language_": "fourPositions",
    "explore_": "explore_maze",
    "lasertag_": "lasertag",
    "skymaze_": "skymaze",
    "rooms_keys_": "keys_doors",
}
_ENGINE_SETTINGS = {"width", "height", "mixerSeed", "appendCommand", "gpuDeviceIndex"}
_SCRIPT_SETTINGS = {"logLevel", "datasetPath", "allowHoldOutLevels", "episodeLengthSeconds"}
_ACTION_SPEC = [
    ("LOOK_LEFT_RIGHT_PIXELS_PER_FRAME", -512, 512),
    ("LOOK_DOWN_UP_PIXELS_PER_FRAME", -512, 512),
    ("STRAFE_LEFT_RIGHT", -1, 1),
    ("MOVE_BACK_FORWARD", -1, 1),
    ("FIRE", 0, 1),
    ("JUMP", 0, 1),
    ("CROUCH", 0, 1),
]
_PAID_ACTIONS = [(3, -1), (2, -1), (2, 1), (4, 1)]  # (component, value)
_COLOURS = ["red", "green", "blue", "cyan", "magenta", "yellow"]
_ROUND_FRAMES = 40  # An instruction lasts this long.
_FIRST_TRIAL_FRAMES = 160
_NUM_DEBUG_OBSERVATIONS = 29

_runfiles_path = "<runfiles>"


def set_runfiles_path(path):
    global _runfiles_path
    _runfiles_path = path


def runfiles_path():
    return _runfiles_path


class Lab:
    def __init__(
        self,
        level,
        observations,
        config={},  # noqa: B006 (None is an error)
        renderer="software",
        level_cache=None,
        temp_folder=None,
    ):
        for position, (value, kind) in enumerate(
            [(level, str), (observations, list), (config, dict), (renderer, str)], start=1
        ):
            _require_type(position, value, kind, kind.__name__)
        if renderer not in ("hardware", "software"):
            raise RuntimeError(
                f'Failed to set renderer must be "hardware" or "software" actual "{renderer}"!'
            )
        for key, value in config.items():
            _check_engine_setting(key, value)
        _check_script(level, config)

        # For tests to read; the real engine has none of these.
        self.level, self.config, self.renderer = level, dict(config), renderer
        self.networking = "+set net_enabled 0" not in config.get("appendCommand", "")
        self.seed = self.last_action = None

        self._name = level.removeprefix(_SUITE)
        self._size = int(config.get("height", 240)), int(config.get("width", 320))
        self._specs = _observation_specs(*self._size)
        for name in observations:
            if name not in self._specs:
                raise ValueError(f"Unknown observation '{name}'.")
        self._observed = list(observations)
        self._cache, self._given_folder, self._own_folder = level_cache, temp_folder, None
        self._started = self._running = self._closed = False
        self._frames = self._lifetime_frames = 0
        if "episodeLengthSeconds" in config:
            self._episode_frames = round(60 * float(config["episodeLengthSeconds"]))
        else:
            steps = os.environ.get("LAB_STAND_IN_EPISODE_STEPS") or _LEVELS[level]
            self._episode_frames = 4 * int(steps)

    def __getattr__(self, name):
        raise AttributeError(f"'deepmind_lab.Lab' object has no attribute '{name}'")

    def reset(self, episode=-1, seed=None):
        if self._closed:
            _die(signal.SIGSEGV)
        if seed is None:
            seed = int.from_bytes(os.urandom(4))
        if not isinstance(seed, int):
            raise ValueError(f"'seed' must be int or None, was '{_type_name(seed)}'.")
        if not -(2**63) <= seed < 2**63:
            raise OverflowError("Python int too large to convert to C long")
        self._running = False
        if self._name in _DATASET_LEVELS and not self.config.get("datasetPath"):
            raise RuntimeError(
                'Failed to start environment - "...game_scripts/datasets/'
                "brady_konkle_oliva2008.lua:37: \n Follow instructions to download datasets here: "
                '\n "data/brady_konkle_oliva2008/README.md"\n and update DATASET_PATH to point '
                "the data folder."
            )
        slow_level, _, seconds = os.environ.get("LAB_STAND_IN_SLOW_RESET", "").rpartition(":")
        if slow_level in (self._name, self.level):
            time.sleep(float(seconds))

        self.seed = seed % 2**32
        self._world = self.seed ^ int(self.config.get("mixerSeed", 0))
        self._load_map()
        digest = hashlib.shake_128(f"{self.level} {self._world}".encode())
        height, width = self._size
        self._scenery = np.frombuffer(digest.digest(height * width * 3), np.uint8)
        self._frames = 0
        self._started = self._running = True
        return True

    def step(self, action, num_steps=1):
        _require_type(1, action, np.ndarray, "numpy.ndarray")
        num_steps = operator.index(num_steps)
        if not self._running:
            raise RuntimeError("Environment in wrong status to advance.")
        if action.shape != (7,):
            raise ValueError("action must have shape (7)")
        if action.dtype != np.intc:
            raise ValueError("action must have dtype np.intc")
        # The engine reads seven adjacent integers, whatever the strides. A reversed or broadcast
        # view has no such memory behind it, so zeros stand for what would be read.
        adjacent = action.strides[0] >= action.itemsize
        memory = ctypes.string_at(action.ctypes.data, 28) if adjacent else bytes(28)
        self.last_action = struct.unpack("7i", memory)

        before = self._lifetime_frames
        self._lifetime_frames += num_steps
        if self._name in _DATASET_LEVELS and before < _FIRST_TRIAL_FRAMES <= self._lifetime_frames:
            _load_image(self.config["datasetPath"])
        played = min(num_steps, self._episode_frames - self._frames)
        self._frames += num_steps
        self._running = self._frames < self._episode_frames
        component, value = _PAID_ACTIONS[self._world % 4]
        return played / 4 if self.last_action[component] == value else 0.0

    def observations(self):
        if not self._running:
            raise RuntimeError("Environment in wrong status for call to observations()")
        return {name: self._observe(name) for name in self._observed}

    def events(self):
        if not self._started:
            raise RuntimeError("Environment in wrong status for call to events()")
        return []

    def is_running(self):
        return self._running

    def num_steps(self):
        return self._frames

    def action_spec(self):
        return [{"min": low, "max": high, "name": name} for name, low, high in _ACTION_SPEC]

    def observation_spec(self):
        for name in ("RGB_INTERLACED", "RGBD_INTERLACED"):
            print(f"Using deprecated observation format: '{name}'", file=sys.stderr)
        return [
            {"name": name, "shape": shape, "dtype": dtype}
            for name, (shape, dtype) in self._specs.items()
        ]

    def close(self):
        if self._closed:
            return False
        self._closed, self._running = True, False
        if self._own_folder:
            shutil.rmtree(self._own_folder)
        return True

    def _observe(self, name):
        shape, dtype = self._specs[name]
        if name == "RGB_INTERLEAVED":
            frame = (self._scenery + np.uint8(self._frames % 256)).reshape(shape)
            frame[0] = 85 * (self._world % 4)
            return frame
        if name != "INSTR":
            return np.zeros(shape, dtype)
        if not self._name.startswith("language_"):
            return ""
        turn = self._world + self._frames // _ROUND_FRAMES
        return f"Pick the {_COLOURS[(turn + 1) % 6]} object in the {_COLOURS[(turn + 2) % 6]} room"

    def _load_map(self):
        maps = [name for start, name in _COMPILED_MAPS.items() if self._name.startswith(start)]
        if self._cache is None or not maps:
            return
        if not (self._given_folder or self._own_folder):
            self._own_folder = tempfile.mkdtemp(prefix="dmlab_temp_folder_")
        folder = os.path.join(self._given_folder or self._own_folder, "baselab")
        os.makedirs(folder, exist_ok=True)
        path = os.path.join(folder, f"{maps[0]}.pk3")
        if os.path.exists(path):
            os.remove(path)
        # A language level returns to the same map; the others make one for each seed.
        layout = self._name if self._name.startswith("language_") else f"{self._name} {self._world}"
        key = f"{maps[0]}_noaas_{hashlib.md5(layout.encode()).hexdigest()}"
        if not self._cache.fetch(key, path):
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr(f"maps/{maps[0]}.bsp", layout.ljust(2000))
            self._cache.write(key, path)
        if not zipfile.is_zipfile(path):
            os.write(2, f"Didn't find map '{maps[0]}'\n: No such file or directory\n".encode())
            os._exit(1)


def _type_name(value):
    kind = type(value)
    return kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"


def _require_type(position, value, kind, kind_name):
    if not isinstance(value, kind):
        found = "None" if value is None else _type_name(value)
        raise TypeError(f"argument {position} must be {kind_name}, not {found}")


def _check_engine_setting(key, value):
    if not (isinstance(key, str) and isinstance(value, str)):
        raise TypeError("bad argument type for built-in operation")
    if key not in ("width", "height", "mixerSeed", "gpuDeviceIndex"):
        return
    if not value.removeprefix("-").isdecimal():
        fault = f"Invalid int setting {value}\n"
    elif key in ("width", "height") and (int(value) <= 0 or int(value) % 4):
        fault = f"'{key}' must be a positive multiple of 4. Actual {value}"
    elif key == "mixerSeed" and not 0 <= int(value) < 2**32:
        fault = "Invalid mixerSeed value, must be a positive integer not greater than '4294967295'."
    else:
        return
    raise RuntimeError(f"Failed to apply setting '{key} = {value}' - \"{fault}\"")


def _check_script(level, config):
    unknown = sorted(config.keys() - _ENGINE_SETTINGS - _SCRIPT_SETTINGS)
    if level not in _LEVELS:
        script = f"{_runfiles_path}/baselab/game_scripts/levels/{level}.lua"
        fault = f"Level not found: Failed to open file '{script}'\""
    elif unknown and level.startswith(_SUITE):
        fault = (
            "...game_scripts/decorators/setting_overrides.lua:140: "
            f'Invalid setting: "{unknown[0]}" = "{config[unknown[0]]}"'
        )
    elif config.get("logLevel", "INFO") not in ("NONE", "ERROR", "WARN", "INFO"):
        fault = f"...game_scripts/common/log.lua:130: Invalid logLevel: {config['logLevel']}"
    elif level.endswith("_test") and config.get("allowHoldOutLevels") != "true":
        fault = (
            "...game_scripts/decorators/test_only.lua:33: This level must only be used during "
            "evaluation. For training, use the *_train.lua version of the level. If you really "
            'want to use this level, add the setting "allowHoldOutLevels" = "true" explicitly'
        )
    else:
        return
    raise RuntimeError(f'Failed to init environment - "{fault}')


def _observation_specs(height, width):
    rgb, rgbd = ((height, width, 3), np.uint8), ((height, width, 4), np.uint8)
    return {
        "RGB_INTERLEAVED": rgb,
        "RGBD_INTERLEAVED": rgbd,
        "RGB": ((3, height, width), np.uint8),
        "RGBD": ((4, height, width), np.uint8),
        "BGR_INTERLEAVED": rgb,
        "BGRD_INTERLEAVED": rgbd,
        "MAP_FRAME_NUMBER": ((1,), np.float64),
        "RGB_INTERLACED": rgb,
        "RGBD_INTERLACED": rgbd,
        "VEL.TRANS": ((3,), np.float64),
        "VEL.ROT": ((3,), np.float64),
        "INSTR": ((), str),
        "TEAM.SCORE": ((2,), np.float64),
        "FRAMES_REMAINING_AT_60": ((1,), np.float64),
        **{f"DEBUG.{index}": ((1,), np.float64) for index in range(_NUM_DEBUG_OBSERVATIONS)},
    }


def _load_image(dataset_path):
    if dataset_path == "dummy":
        return
    path = f"{dataset_path}/1348.png"
    if os.path.isfile(path):
        with open(path, "rb") as image:
            if image.read(24)[16:] == struct.pack(">II", 256, 256):
                return
    message = f'Check failed: result.ok() [modifyControl] - [image.load] - "{path}" could not be'
    os.write(2, f"{message} read.".encode())
    _die(signal.SIGABRT)


def _die(signal_number):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
