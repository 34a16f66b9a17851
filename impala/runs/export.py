"""Export mode: writes a run's agent as a SavedModel that needs only TensorFlow."""

import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from impala.config.paths import absolute
from impala.config.schema import Config
from impala.errors import UserError
from impala.result import Result
from impala.runs import machine
from impala.runs.load import build_stored
from impala.storage.files import is_own_json, require_writable, write_json
from impala.storage.folder import RunFolder
from impala.storage.stored_run import StoredRun, open_run

logger = logging.getLogger("impala")

EXPORT_FORMAT_VERSION = 2

_INTERFACE = "interface.json"
_WRITTEN = ("saved_model.pb", "fingerprint.pb", "variables", _INTERFACE)
_USAGE = (
    "policy = tf.saved_model.load(FOLDER); state = policy.initial_state(batch_size); "
    "action, state = policy.act(observation, last_reward, first, state). act_greedy takes the same "
    "arguments. If needs_action_mask is true, pass info['action_mask'] as a fifth, in bools. "
    "With several policies, call these on policy.policies[NAME]."
)
_PREPROCESSING = ("num_action_repeats", "width", "height", "env_kwargs", "env_wrappers")


def run_export(given: Config) -> Result:
    stored = open_run(RunFolder.at(given.logdir), given.checkpoint)
    target = absolute(given.output) if given.output else stored.folder.path / "export"
    _refuse_others_files(require_writable(target, "output"))
    modules, interfaces = {}, {}
    for policy in stored.spaces:
        modules[policy], interfaces[policy] = _as_module(stored, policy)
    import tensorflow as tf

    module, (only, *others) = tf.Module(), modules
    module.policies = modules
    for name in () if others else ("weights", "act", "act_greedy", "initial_state"):
        setattr(module, name, getattr(modules[only], name))
    progress = stored.checkpoint.progress
    machine.record_start(stored.folder, given, progress.frames)
    interface = {
        "format_version": EXPORT_FORMAT_VERSION,
        "usage": _USAGE,
        "level_name": stored.config.level_name,
        "frames": progress.frames,
        **({} if others else interfaces[only]),
        "policies": interfaces,
        "settings": {name: getattr(stored.config, name) for name in _PREPROCESSING},
    }
    target.mkdir(parents=True, exist_ok=True)
    # The last export stays until this one is whole, and any other file in the folder for good.
    with tempfile.TemporaryDirectory(prefix=".partial-export-", dir=target) as partial:
        tf.saved_model.save(module, partial)
        write_json(Path(partial, _INTERFACE), interface)
        for file in sorted(path for path in Path(partial).rglob("*") if path.is_file()):
            (place := target / file.relative_to(partial)).parent.mkdir(exist_ok=True)
            file.replace(place)
    logger.info("Exported the agent at %s frames to %s.", f"{progress.frames:,}", target)
    return Result(stored.folder.path, progress.frames, progress.seconds)


def _refuse_others_files(target: Path) -> None:
    taken = [name for name in _WRITTEN if os.path.lexists(target / name)]
    if taken and not is_own_json(target / _INTERFACE, "usage", "level_name"):
        raise UserError(
            f"{target / taken[0]} is not from an export of impala, and is left as it is. Pass "
            "--output=FOLDER to export somewhere else."
        )


def _as_module(stored: StoredRun, policy: str) -> tuple[Any, dict[str, Any]]:
    """Returns the object to save, and a description of its interface."""
    network, spaces = build_stored(stored, policy), stored.spaces[policy]
    import tensorflow as tf

    from impala.networks.serving import ServedPolicy

    served = ServedPolicy(network, spaces.observation)

    def fresh_seed() -> Any:
        # `tf.random.uniform` would save this process's global seed with the graph, so that every
        # deployment drew the same actions.
        return tf.raw_ops.RandomUniformInt(shape=[2], minval=0, maxval=2**31 - 1)

    def acting(greedy: bool) -> Any:
        def act(observation: Any, last_reward: Any, first: Any, state: Any) -> Any:
            return act_masked(observation, last_reward, first, state, None)

        def act_masked(
            observation: Any, last_reward: Any, first: Any, state: Any, action_mask: Any
        ) -> Any:
            seed = None if greedy else fresh_seed()
            return served.act(observation, last_reward, first, state, action_mask, seed)

        if spaces.has_action_mask:
            return tf.function(act_masked, [*served.input_specs, served.mask_spec], autograph=False)
        return tf.function(act, served.input_specs, autograph=False)

    def initial_state(batch_size: Any) -> Any:
        return served.initial_state(batch_size)

    module = tf.Module()
    module.weights = list(network.named_weights().values())
    module.act, module.act_greedy = acting(greedy=False), acting(greedy=True)
    size = tf.TensorSpec([], tf.int32)
    module.initial_state = tf.function(initial_state, [size], autograph=False)
    inputs = tf.nest.map_structure(
        lambda spec: f"{spec.dtype.name}[{', '.join(['batch', *map(str, spec.shape[1:])])}]",
        dict(
            zip(("observation", "last_reward", "first", "state"), served.input_specs, strict=True)
        ),
    )
    actions = {"action_space": str(spaces.action), "needs_action_mask": spaces.has_action_mask}
    return module, {"inputs": inputs, **actions}
