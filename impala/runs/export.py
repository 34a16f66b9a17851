"""Export mode: writes a run's agent as a SavedModel that needs only TensorFlow, and as ONNX."""

import json
import logging
import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from impala.config.paths import absolute
from impala.config.schema import Config
from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.result import Result
from impala.runs import machine
from impala.runs.load import build_stored
from impala.runs.signals import StopRequest
from impala.specs.spaces import Spaces
from impala.storage.files import is_own_json, require_writable, write_json
from impala.storage.folder import RunFolder
from impala.storage.stored_run import StoredRun, open_run

if TYPE_CHECKING:
    from impala.networks.serving import ServedPolicy

logger = logging.getLogger("impala")

EXPORT_FORMAT_VERSION = 3

_INTERFACE = "interface.json"
_WRITTEN = ("saved_model.pb", "fingerprint.pb", "variables", _INTERFACE)
_USAGE = (
    "policy = tf.saved_model.load(FOLDER); state = policy.initial_state(batch_size); "
    "action, state = policy.act(observation, last_reward, first, state). act_greedy takes the same "
    "arguments. If needs_action_mask is true, pass info['action_mask'] as a fifth, in bools. "
    "With several policies, call these on policy.policies[NAME]. The signatures and the ONNX file "
    "take the tensors listed for them: state starts as zeros, and is then the last next_state."
)
_PREPROCESSING = ("num_action_repeats", "width", "height", "env_kwargs", "env_wrappers")


def run_export(given: Config) -> Result:
    if given.onnx:
        require_extra("onnx", "onnx", "onnxruntime", "tf2onnx")
    stored = open_run(RunFolder.at(given.logdir), given.checkpoint)
    target = absolute(given.output) if given.output else stored.folder.path / "export"
    labels, earlier = _labels(stored), _earlier_onnx_files(require_writable(target, "output"))
    onnx_files = {policy: f"{label or 'policy'}.onnx" for policy, label in labels.items()}
    onnx_files = onnx_files if given.onnx else {}
    _refuse_others_files(target, [name for name in onnx_files.values() if name not in earlier])
    networks = {policy: build_stored(stored, policy) for policy in stored.spaces}
    import tensorflow as tf

    from impala.networks import onnx_model
    from impala.networks.serving import ServedPolicy, describe, signature

    modules, interfaces, signatures, models = {}, {}, {}, {}
    for policy, spaces in stored.spaces.items():
        served = ServedPolicy(networks[policy], spaces.observation)
        modules[policy], interfaces[policy] = _as_module(served, spaces)
        modules[policy].weights = list(networks[policy].named_weights().values())
        # Tools take the first signature if they are not told which, so the greedy one leads.
        names = [f"{labels[policy] or 'serving'}_{end}" for end in ("default", "sampled")]
        for name, greedy in zip(names, (True, False), strict=True):
            signatures[name] = signature(served, spaces.has_action_mask, greedy)
        interfaces[policy]["signatures"] = {"names": names, **describe(signatures[names[0]])}
        if file_name := onnx_files.get(policy):
            function = signature(served, spaces.has_action_mask, text_as_bytes=True)
            models[file_name] = onnx_model.convert(function, spaces.observation)
            interfaces[policy]["onnx"] = {"file": file_name, **describe(function)}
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
    with StopRequest(), tempfile.TemporaryDirectory("", ".partial-export-", target) as partial:
        tf.saved_model.save(module, partial, signatures)
        write_json(Path(partial, _INTERFACE), interface)
        for name, model in models.items():
            Path(partial, name).write_bytes(model)
        for file in sorted(path for path in Path(partial).rglob("*") if path.is_file()):
            (place := target / file.relative_to(partial)).parent.mkdir(exist_ok=True)
            file.replace(place)
        for name in earlier - models.keys():
            (target / name).unlink()
            logger.info("Removed the last export's %s. Pass --onnx for a new one.", name)
    also = f", with {', '.join(models)}" if models else ""
    logger.info("Exported the agent at %s frames to %s%s.", f"{progress.frames:,}", target, also)
    return Result(stored.folder.path, progress.frames, progress.seconds)


def _labels(stored: StoredRun) -> dict[str, str]:
    """Returns each policy's name as it can stand in a file's name, or "" for a run's only one."""
    if len(stored.spaces) == 1:
        return dict.fromkeys(stored.spaces, "")
    labels = {policy: re.sub(r"[^A-Za-z0-9]", "_", policy)[:100] for policy in stored.spaces}
    if len(set(labels.values())) == len(labels):
        return labels
    return {policy: f"{label}_{index}" for index, (policy, label) in enumerate(labels.items())}


def _earlier_onnx_files(target: Path) -> set[str]:
    """Names the ONNX files in the folder that the last export wrote."""
    if not is_own_json(target / _INTERFACE, "usage", "level_name", "policies"):
        return set()
    policies = json.loads((target / _INTERFACE).read_bytes())["policies"].values()
    listed = {policy["onnx"]["file"] for policy in policies if "onnx" in policy}
    return listed & {file.name for file in target.glob("*.onnx")}


def _refuse_others_files(target: Path, new_files: list[str]) -> None:
    is_own = is_own_json(target / _INTERFACE, "usage", "level_name")
    for name in (*(() if is_own else _WRITTEN), *new_files):
        if os.path.lexists(target / name):
            raise UserError(
                f"{target / name} is not from an export of impala, and is left as it is. Pass "
                "--output=FOLDER to export somewhere else."
            )


def _as_module(served: "ServedPolicy", spaces: Spaces) -> tuple[Any, dict[str, Any]]:
    """Returns the object to save, and a description of its interface."""
    import tensorflow as tf

    from impala.networks.serving import describe_spec, fresh_seed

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
    module.act, module.act_greedy = acting(greedy=False), acting(greedy=True)
    size = tf.TensorSpec([], tf.int32)
    module.initial_state = tf.function(initial_state, [size], autograph=False)
    inputs = tf.nest.map_structure(
        describe_spec,
        dict(
            zip(("observation", "last_reward", "first", "state"), served.input_specs, strict=True)
        ),
    )
    actions = {"action_space": str(spaces.action), "needs_action_mask": spaces.has_action_mask}
    return module, {"inputs": inputs, **actions}
