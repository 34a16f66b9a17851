"""An export as ONNX, and the signatures of its SavedModel."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import impala
from impala import Config, UserError
from impala.learner.algorithms import build_network
from impala.networks import onnx_model
from impala.networks.instruction import word_ids, word_ids_of_bytes
from impala.networks.serving import signature
from impala.runs.load import Policy
from impala.specs.spaces import Spaces, choice_counts, parts_of
from impala.storage.folder import RunFolder
from impala.storage.stored_run import open_run
from impala.train import main, train
from tests import samples
from tests.networks.helpers import VECTOR, image
from tests.pipeline import SMALL

STORED = Path(__file__).parents[1] / "data" / "format_4"
# Plays the observations in the second argument, and prints the actions.
DEPLOYMENT = """
import json, sys
sys.modules.update(dict.fromkeys(["impala", "tensorflow", "gymnasium", "onnx", "tf2onnx"]))
import numpy as np, onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
state = np.zeros((1, session.get_inputs()[-1].shape[1]), "float32")
for step, observation in enumerate(json.loads(sys.argv[2])):
    inputs = {"observation": [observation], "last_reward": [1.0], "first": [step == 0]}
    action, state = session.run(None, inputs | {"state": state})
    print(action[0])
"""

WORDS = Text(400, min_length=0)
TEXTS = ["", "go to the red ball", " pick  up é ", "a b " * 40, "找到" * 30 + " " + "x" * 40]
EVERY_OBSERVATION = Dict(
    {
        "Joint angles": Box(-3, 3, (2, 3), np.float64),
        "joint_angles": Box(-3, 3, (), np.float16),
        "counts": Box(-9, 9, (2,), np.int8),
        "lamps": Box(0, 1, (2,), bool),
        "room": Discrete(4, start=-2),
        "floor": Discrete(3, start=2),
        "more": Tuple([MultiDiscrete([[2, 3], [4, 2]], np.uint8), MultiBinary([2, 2])]),
    }
)
EVERY_ACTION = Dict(
    choice=Discrete(4, start=-1),
    small=Discrete(3, start=2, dtype=np.int8),
    mask=MultiDiscrete([[2, 3]], np.uint8, start=[[1, 0]]),
    bits=MultiBinary(3),
    boxes=Tuple(
        [
            Box(np.float32([-1, 0, -np.inf, 2]), np.float32([3, np.inf, np.inf, 2])),
            Box(-2, 2, (), np.float64),
            Box(-5, 5, (2, 1), np.int16),
        ]
    ),
)
MEMORY = {"core": "lstm", "core_size": 8, "reward_scale": 0.5}
NORMALIZED = {"normalize_observations": True}
SHOWN_MASK = Dict(seen=VECTOR, action_mask=Box(1, 1, (3,), np.int8))


def case(name, observation, action=None, has_mask=False, marks=pytest.mark.long, **settings):
    spaces = Spaces(observation, action or Discrete(5), has_mask)
    return pytest.param(spaces, settings, id=name, marks=marks)


def rarely(*arguments, **settings):
    return case(*arguments, marks=pytest.mark.extended, **settings)


CASES = [
    case("every space", EVERY_OBSERVATION, EVERY_ACTION, True, (), **MEMORY, **NORMALIZED),
    case("lab", Tuple([image(9, 12, 3), WORDS]), torso="deep", core_skip=True, **MEMORY),
    case("atari", image(38, 41, 4), torso="nature", algorithm="dqn", has_mask=True),
    case("sac", VECTOR, Box(-2, 3, (2,)), algorithm="sac", mlp_activation="elu", **NORMALIZED),
    rarely(
        "appo", VECTOR, Box(-2, 3, (2,)), algorithm="appo", normalizer_epsilon=1e-30, **NORMALIZED
    ),
    rarely("raw spaces", EVERY_OBSERVATION, EVERY_ACTION, mlp_activation="relu"),
    rarely("channels first", image(3, 24, 28), Box(-1, 1, (2,)), torso="shallow", **NORMALIZED),
    rarely("stack", image(2, 24, 28, 3), MultiBinary(4), torso="shallow", **MEMORY),
    rarely("board", Box(0, 9, (7, 7, 3), np.uint8), MultiDiscrete([3, 4]), torso="board"),
    rarely("grid", Box(0, 9, (7, 8, 3), np.uint8), torso="grid", **NORMALIZED),
    rarely("gates", Dict(seen=VECTOR, task=WORDS), text_gates=True, algorithm="ppo"),
    rarely("mask in observation", SHOWN_MASK, Discrete(3), action_mask_key="action_mask"),
    rarely("own torso", MultiDiscrete([2, 2]), torso="tests.toy_torsos:OneHotTorso"),
    rarely("keras torso", MultiDiscrete([2, 2]), torso="tests.toy_torsos:KerasTorso"),
]


def random_policy(spaces, settings):
    """Returns what `impala.load` would for a run whose weights and statistics are all random."""
    config = Config(**{"torso": "mlp", "core": "none", "mlp_sizes": [16], **settings})
    random, weights = np.random.default_rng(0), {}
    for name, weight in build_network(spaces, config).named_weights().items():
        scale = 1 if name == "policy/w" else 0.05
        weights[name] = weight.numpy() + scale * random.standard_normal(weight.shape, np.float32)
    stored = open_run(RunFolder(STORED / "run"), "latest")
    policies = {"default": stored.checkpoint.policies["default"]._replace(weights=weights)}
    checkpoint = stored.checkpoint._replace(policies=policies)
    stored = stored._replace(config=config, spaces={"default": spaces}, checkpoint=checkpoint)
    return Policy(stored, "default", seed=None)


def as_bytes(texts):
    return np.array([text.encode() for text in texts])[:, None].view(np.uint8)


def random_steps(spaces, policy, random):
    """Plays one row. Returns its inputs, in the order of a signature's, and its actions."""
    steps = []
    for step in range(6):
        parts = [
            random.choice(TEXTS) if part.space == WORDS else part.space.sample()
            for part in parts_of(spaces.observation)
        ]
        observation = tf.nest.pack_sequence_as(policy._served.input_specs[0], parts)
        mask = None
        if spaces.has_action_mask:
            counts = choice_counts(spaces.action)
            mask = np.concatenate([random.permutation(count) > 0 for count in counts])
        reward, first = np.float32(2 * random.normal()), step == 0 or random.random() < 0.2
        if first:
            policy.reset()
        action = policy.act(observation, reward, greedy=True, action_mask=mask)
        parts += [mask] if spaces.has_action_mask else []
        steps.append(([*parts, reward, first], tf.nest.flatten(action)))
    return steps


@pytest.mark.parametrize(("spaces", "settings"), CASES)
def test_onnxruntime_acts_as_a_loaded_agent_does(spaces, settings):
    import onnxruntime

    policy, random = random_policy(spaces, settings), np.random.default_rng(0)
    function = signature(policy._served, spaces.has_action_mask, text_as_bytes=True)
    session = onnxruntime.InferenceSession(onnx_model.convert(function, spaces.observation))
    names = [spec.name for spec in function.input_signature if spec.name != "state"]
    outputs = list(function.get_concrete_function().structured_outputs)
    spaces.observation.seed(0)
    seen = set()
    for batch_size in (1, 7):
        rows = [random_steps(spaces, policy, random) for _ in range(batch_size)]
        memory = {}
        if policy.config.core == "lstm":
            memory["state"] = np.zeros((batch_size, session.get_inputs()[-1].shape[1]), "float32")
        for step in zip(*rows, strict=True):
            inputs, actions = (list(zip(*side, strict=True)) for side in zip(*step, strict=True))
            inputs = [as_bytes(x) if isinstance(x[0], str) else np.array(x) for x in inputs]
            results = session.run(outputs, dict(zip(names, inputs, strict=False)) | memory)
            if memory:
                memory["state"] = results.pop()
            for result, expected in zip(results, map(np.array, actions), strict=True):
                assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
                np.testing.assert_allclose(result, expected, atol=1e-4)
                seen |= set(map(str, expected))
    assert len(seen) > len(results), "Any network might take just one action."


def test_bytes_give_the_words_that_strings_do():
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcxyz.\t\x7f"), length)) for length in range(200)]
    texts = [*TEXTS, *(f"{word} é{word}" for word in words)]
    ids = word_ids(tf.constant(texts), WORDS)
    np.testing.assert_array_equal(word_ids_of_bytes(as_bytes(texts), WORDS), ids)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The export of a stored run that has memory and normalises its observations."""
    folder = tmp_path_factory.mktemp("export")
    assert (
        main(["--mode=export", f"--logdir={STORED / 'run'}", "--onnx", f"--output={folder}"]) == 0
    )
    return folder


def plays(file):
    observations = json.dumps(samples.OBSERVATIONS.tolist())
    command = [sys.executable, "-I", "-c", DEPLOYMENT, file, observations]
    return list(map(int, subprocess.check_output(command, text=True).split()))


def stored_actions():
    return json.loads((STORED / "acted.json").read_text())["greedy_actions"]


def test_the_file_plays_with_onnxruntime_alone(exported):
    assert plays(exported / "policy.onnx") == stored_actions()
    described = json.loads((exported / "interface.json").read_text())["onnx"]
    assert described["outputs"] == {"action": "int64[batch]", "next_state": "float32[batch, 9]"}


def test_the_first_signature_is_the_greedy_step(exported):
    loaded = tf.saved_model.load(str(exported))
    assert list(loaded.signatures) == ["serving_default", "serving_sampled"]
    state, actions = tf.zeros([1, 9]), []
    for step, observation in enumerate(samples.OBSERVATIONS):
        inputs = {"observation": observation[None], "last_reward": [1.0], "first": [step == 0]}
        outputs = loaded.signatures["serving_default"](**inputs, state=state)
        state, actions = outputs["next_state"], [*actions, int(outputs["action"][0])]
    assert actions == stored_actions()
    inputs = {name: np.repeat(tf.constant(value), 100, 0) for name, value in inputs.items()}
    drawn = loaded.signatures["serving_sampled"](**inputs, state=tf.zeros([100, 9]))
    assert set(drawn["action"].numpy()) == {0, 1}


@pytest.mark.extended
def test_the_command_of_tf2onnx_converts_the_step(exported, tmp_path):
    flags = ["--saved-model", exported, "--output", tmp_path / "step.onnx"]
    subprocess.run([sys.executable, "-m", "tf2onnx.convert", *flags], check=True)
    import onnxruntime

    session = onnxruntime.InferenceSession(tmp_path / "step.onnx")
    state, actions = np.zeros((1, 9), np.float32), []
    for step, observation in enumerate(samples.OBSERVATIONS):
        inputs = {"observation": observation[None], "last_reward": [1.0], "first": [step == 0]}
        action, state = session.run(["action", "next_state"], inputs | {"state": state})
        actions.append(action[0])
    assert actions == stored_actions()


def test_an_export_replaces_its_own_onnx_file_and_nobody_elses(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "export")
    config = Config(mode="export", logdir=STORED / "run", output=folder)
    (folder / "other.onnx").write_text("mine")
    train(config)
    assert [file.name for file in folder.glob("*.onnx")] == ["other.onnx"]
    (folder / "other.onnx").rename(folder / "policy.onnx")
    with pytest.raises(UserError, match=r"policy\.onnx is not from an export"):
        train(config.replace(onnx=True))
    assert (folder / "policy.onnx").read_text() == "mine"


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(UserError, match=r"pip install '\.\[onnx\]'"):
        train(Config(mode="export", logdir=STORED / "run", output=tmp_path, onnx=True))


def test_an_op_that_onnx_lacks_is_refused():
    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32, "observation")])
    def act(observation):
        return {"action": tf.math.digamma(observation + 1)}

    with pytest.raises(UserError, match=r"cannot be converted to ONNX: .*Digamma"):
        onnx_model.convert(act, Box(0, 1, ()))


@pytest.mark.extended
def test_each_policy_of_a_game_gets_a_file_and_signatures(tmp_path):
    import onnxruntime

    game = {"level_name": "pettingzoo:classic/tictactoe-v3", "policies": "seat", **SMALL}
    train(Config(logdir=tmp_path, total_environment_frames=64, **game))
    train(Config(mode="export", logdir=tmp_path, onnx=True))
    board, allowed = np.zeros((3, 3, 2), np.int8), np.int8(np.arange(9) % 2)
    for seat in ("player_1", "player_2"):
        session = onnxruntime.InferenceSession(tmp_path / "export" / f"{seat}.onnx")
        inputs = {"observation_observation": board[None], "observation_action_mask": allowed[None]}
        observation = {"observation": board, "action_mask": allowed}
        expected = impala.load(tmp_path, policy=seat).act(observation, greedy=True)
        signatures = tf.saved_model.load(str(tmp_path / "export")).signatures
        assert session.run(None, inputs)[0] == signatures[f"{seat}_default"](**inputs)["action"]
        assert session.run(None, inputs)[0] == expected
