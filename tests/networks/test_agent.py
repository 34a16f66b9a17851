import random

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from benchmarks.synthetic import random_batch
from impala.config.schema import Config
from impala.networks.policy_network import PolicyNetwork
from tests.networks import reference
from tests.networks.helpers import VECTOR, assert_near, at, build, image, lab

SEED = tf.constant([1, 2])


def with_observation(agent, observation):
    """Returns the logits for a [2, 2] unroll that shows `observation`."""
    steps = random_batch(build(VECTOR)[0], VECTOR, 1, 2).steps._replace(observation=observation)
    return agent.unroll(steps, ()).policy.logits


@pytest.mark.parametrize(
    ("space", "torso", "core", "actions", "count"),
    [
        (lab(72, 96), "deep", "lstm", 9, 1_628_010),
        (lab(72, 96), "shallow", "lstm", 9, 1_230_426),
        (image(84, 84, 4), "nature", "none", 6, 8224 + 32_832 + 36_928 + 1_606_144 + 513 * 7),
        (VECTOR, "mlp", "none", 2, 2 * (320 + 4160) + 65 * 3),
    ],
)
def test_parameter_counts(space, torso, core, actions, count):
    agent = PolicyNetwork(space, spaces.Discrete(actions), Config(torso=torso, core=core))
    assert sum(w.shape.num_elements() for w in agent.named_weights().values()) == count
    assert sum(w.shape.num_elements() for w in agent.trainable_variables) == count


def test_weight_names_are_the_checkpoint_format():
    agent, _ = build(lab(20, 20), torso="shallow", core="lstm")
    layers = ["torso/0/conv_0", "torso/0/conv_1", "torso/0/linear", "policy", "baseline"]
    lstms = ["core", "instruction/1/lstm"]
    assert set(agent.named_weights()) == {
        *(f"{layer}/{name}" for layer in layers for name in ("w", "b")),
        *(f"{lstm}/{name}" for lstm in lstms for name in ("w_input", "w_hidden", "b")),
        "instruction/1/embedding",
    }


def test_initial_weights_depend_only_on_the_seed():
    def weights(seed):
        agent = PolicyNetwork(
            VECTOR, spaces.Discrete(2), Config(torso="mlp", core="none", seed=seed)
        )
        return agent.named_weights()["policy_mlp/linear_1/w"].numpy()

    assert np.array_equal(weights(1), weights(1))
    assert not np.array_equal(weights(1), weights(2))
    np.testing.assert_allclose(weights(1).T @ weights(1), 2 * np.eye(64), atol=1e-5)


@pytest.mark.parametrize("torso", ["OneHotTorso", "KerasTorso"])
def test_the_seed_fixes_a_users_torso_too(torso):
    def weights(seed):
        config = Config(torso=f"tests.toy_torsos:{torso}", core="none", seed=seed)
        named = PolicyNetwork(
            spaces.MultiDiscrete([2, 2]), spaces.Discrete(2), config
        ).named_weights()
        return np.concatenate([named["torso/0"].numpy(), named["torso/1"].numpy()], None)

    before = random.getstate()
    assert np.array_equal(weights(1), weights(1))
    assert not np.array_equal(weights(1), weights(2))
    assert random.getstate() == before


@pytest.mark.parametrize(
    ("torso", "height", "width", "skip"),
    [("shallow", 27, 37, True), ("nature", 47, 53, False), ("deep", 9, 14, False)],
)
def test_outputs_and_gradients_match_the_plain_network(torso, height, width, skip):
    space = lab(height, width)
    agent, _ = build(space, torso=torso, core="lstm", core_skip=skip, reward_scale=0.7)
    batch = random_batch(agent, space, 4, 3, seed=2)
    assert 0 < np.mean(batch.steps.first[1:-1]) < 1
    weights = agent.named_weights()

    def differentiate(network):
        with tf.GradientTape() as tape:
            logits, baseline = network()
            loss = tf.reduce_sum(tf.sin(logits[:-1])) + tf.nn.l2_loss(baseline[:-1])
        gradients = tape.gradient(loss, weights)
        return logits, baseline, tf.nest.map_structure(tf.convert_to_tensor, gradients)

    def fast():
        outputs = agent.unroll(batch.steps, batch.initial_state)
        return outputs.policy.logits, outputs.baseline

    actual = tf.function(lambda: differentiate(fast), autograph=False)()
    expected = differentiate(
        lambda: reference.lab_agent(weights, torso, batch.steps, batch.initial_state, 0.7, skip)
    )
    tf.nest.map_structure(lambda a, e: assert_near(a, e, 1e-4), actual, expected)


@pytest.mark.parametrize(
    ("space", "settings", "dtype", "jit_compile", "tolerance"),
    [
        (lab(23, 30), {"torso": "shallow", "core": "lstm"}, tf.float32, False, 1e-5),
        (lab(23, 30), {"torso": "shallow", "core": "lstm"}, tf.bfloat16, True, 2e-2),
        (VECTOR, {"core": "lstm", "core_skip": True}, tf.bfloat16, False, 2e-2),
        (image(9, 14, 3), {"torso": "deep"}, tf.float32, False, 1e-5),
        (image(36, 40, 4), {}, tf.bfloat16, False, 2e-2),
        (VECTOR, {}, tf.float32, True, 1e-5),
    ],
)
def test_acting_step_by_step_matches_the_unroll(space, settings, dtype, jit_compile, tolerance):
    learner_agent, _ = build(space, **settings)
    agent, _ = build(space, dtype, for_acting=True, **settings)
    batch = random_batch(agent, space, 7, 4)
    assert 0 < np.mean(batch.steps.first[1:-1]) < 1
    mask = np.random.default_rng(0).integers(3, size=(8, 4, 1)) != np.arange(3)
    steps, state = batch.steps._replace(action_mask=tf.constant(mask)), batch.initial_state
    signature = tf.nest.map_structure(
        lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), (at(steps, 0), state)
    )
    act = tf.function(
        lambda step, state, seed: agent.act(step, state, seed),
        input_signature=[*signature, tf.TensorSpec([2], tf.int32)],
        jit_compile=jit_compile,
        autograph=False,
    )

    actions, log_probabilities = [], []
    for t in range(8):
        action, log_probability, state = act(at(steps, t), state, SEED + t)
        actions.append(action)
        log_probabilities.append(log_probability)

    policy = learner_agent.unroll(steps, batch.initial_state).policy
    assert_near(log_probabilities, policy.log_probability(tf.stack(actions)), tolerance)
    assert np.take_along_axis(mask, np.array(actions)[..., None], 2).all()
    assert act.experimental_get_tracing_count() == 1


def test_a_first_step_forgets_the_previous_episode():
    agent, _ = build(VECTOR, core="lstm")
    batch = random_batch(agent, VECTOR, 1, 2)
    step = at(batch.steps, 0)._replace(first=tf.constant([True, False]))
    logits = agent.policy(step, batch.initial_state)[0].logits
    for other_step, other_state in [
        (step._replace(reward=-tf.sign(step.reward)), batch.initial_state),
        (step._replace(last_action=(step.last_action + 1) % 3), batch.initial_state),
        (step, agent.initial_state(2)),
    ]:
        other = agent.policy(other_step, other_state)[0].logits
        assert np.array_equal(other[0], logits[0])
        assert not np.allclose(other[1], logits[1])


def test_image_layouts_give_the_same_function():
    frames = np.random.default_rng(0).integers(256, size=(2, 2, 37, 41, 3), dtype=np.uint8)
    grey, floats = frames[..., :1], spaces.Box(0, 1, (37, 41, 3), np.float64)

    def logits(space, observation):
        return with_observation(build(space)[0], tf.constant(observation))

    expected = logits(image(37, 41, 3), frames)
    assert_near(logits(image(3, 37, 41), frames.transpose(0, 1, 4, 2, 3)), expected, 1e-5)
    assert_near(logits(floats, frames / 255), expected, 1e-5)
    assert_near(logits(image(37, 41), grey[..., 0]), logits(image(37, 41, 1), grey), 1e-5)


def test_the_mlp_reads_a_nest_by_key():
    space = spaces.Dict(
        z=spaces.Discrete(3, start=-1),
        b=spaces.Tuple([image(2, 1), spaces.Box(0, 9, (), np.int64)]),
    )
    agent, _ = build(space, mlp_sizes=(5,))
    observation = {
        "z": tf.fill([2, 2], 1),
        "b": (np.full((2, 2, 2, 1), 51, np.uint8), [[7] * 2] * 2),
    }

    weights = agent.named_weights()
    flat = tf.constant([[0.2, 0.2, 7, 0, 0, 1]])
    hidden = tf.tanh(reference.linear(weights, "policy_mlp/linear_0", flat))
    expected = reference.linear(weights, "policy", hidden)
    assert_near(with_observation(agent, observation)[1, 1:], expected, 1e-5)


@pytest.mark.parametrize("text_gates", [False, True])
@pytest.mark.parametrize("torso", ["mlp", "shallow"])
def test_every_part_reaches_the_heads_without_a_core(torso, text_gates):
    space = spaces.Dict(frame=image(20, 20, 1), goal=spaces.Text(16), position=VECTOR)
    agent, _ = build(space, torso=torso, text_gates=text_gates)
    one, other = (random_batch(agent, space, 1, 2, seed).steps for seed in (0, 1))
    outputs = agent.unroll(one, ())
    for key in space:
        observation = {**one.observation, key: other.observation[key]}
        changed = agent.unroll(one._replace(observation=observation), ())
        assert not np.allclose(changed.policy.logits, outputs.policy.logits)
        assert not np.allclose(changed.baseline, outputs.baseline)


def test_text_gates_the_first_layer_only():
    space = spaces.Tuple([VECTOR, spaces.Text(6)])
    agent, _ = build(space, text_gates=True, mlp_sizes=(5, 4))
    vectors, ids = random_batch(agent, space, 1, 2).steps.observation

    weights = agent.named_weights()
    text = reference.instruction(weights, "instruction/1", ids[1])
    gates = 2 * tf.sigmoid(reference.linear(weights, "policy_mlp/gate", text))
    first = gates * tf.tanh(reference.linear(weights, "policy_mlp/linear_0", vectors[1]))
    second = tf.tanh(reference.linear(weights, "policy_mlp/linear_1", first))
    expected = reference.linear(weights, "policy", second)
    assert np.ptp(gates) > 0.1
    assert_near(with_observation(agent, (vectors, ids))[1], expected, 1e-5)


def test_prepare_hashes_words_into_a_fixed_width():
    agent, _ = build(spaces.Text(6))
    prepare = tf.function(
        lambda texts: agent.prepare(texts), [tf.TensorSpec([None], tf.string)], autograph=False
    )
    a, b = tf.strings.to_hash_bucket_fast(["a", "b"], 1000).numpy() + 1
    assert prepare(["", " a  b", "b a b a"]).numpy().tolist() == [[0, 0, 0], [a, b, 0], [b, a, b]]
    assert prepare([""]).numpy().tolist() == [[0, 0, 0]]


def test_loading_other_weights_is_refused():
    agent, _ = build(VECTOR, for_acting=True)
    with pytest.raises(ValueError, match="core/w_hidden"):
        agent.load_weights(build(VECTOR, core="lstm")[0].named_weights())
    with pytest.raises(ValueError, match="incompatible"):
        agent.load_weights(build(VECTOR, actions=4)[0].named_weights())
