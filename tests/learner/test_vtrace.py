import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from impala.learner import vtrace

TESTS = Path(__file__).resolve().parents[1]
RECORDINGS = [
    TESTS / "data/vtrace_cases.json",
    TESTS.parents[1] / "shared/data/vtrace_vectors.json",
]


def slow_vtrace(log_rhos, discounts, rewards, values, bootstrap_value, rho_bar, pg_bar, lambda_):
    """Equation 1 of the paper, term by term."""
    rhos, length = np.exp(log_rhos), len(values)
    v = np.concatenate([values, bootstrap_value[None]]).astype(np.float64)
    vs = v.copy()
    for s in range(length):
        for t in range(s, length):
            trace = np.prod(discounts[s:t] * lambda_ * np.minimum(1, rhos[s:t]), axis=0)
            delta = np.minimum(rho_bar, rhos[t]) * (rewards[t] + discounts[t] * v[t + 1] - v[t])
            vs[s] += trace * delta
    return vs[:-1], np.minimum(pg_bar, rhos) * (rewards + discounts * vs[1:] - values)


def random_inputs(*shape):
    random = np.random.default_rng(0)
    log_rhos, rewards, values = random.standard_normal((3, *shape), np.float32)
    discounts = np.float32(0.95) * (random.random(shape) > 0.05)
    return log_rhos + 0.5, discounts, rewards, values, random.standard_normal(shape[1:], np.float32)


@pytest.mark.parametrize("path", RECORDINGS, ids=["copied", "all"])
def test_matches_the_original(path):
    if path != RECORDINGS[0] and not path.exists():
        pytest.skip("The full recording is not beside the checkout.")
    cases = json.loads(path.read_text())["cases"]
    assert len(cases) >= 5
    for case in cases:
        returns = vtrace.from_logits(**case["inputs"])
        for name, expected in case["outputs"].items():
            np.testing.assert_allclose(getattr(returns, name), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (8, 4), (9, 4), (33, 8), (5, 2, 3)])
@pytest.mark.parametrize(
    ("rho_bar", "pg_bar", "lambda_"), [(1, 1, 1), (3.7, None, 0.9), (None, 2, 0)]
)
def test_matches_the_formula(shape, rho_bar, pg_bar, lambda_):
    inputs = random_inputs(*shape)
    actual = vtrace.from_importance_weights(*inputs, rho_bar, pg_bar, lambda_=lambda_)
    expected = slow_vtrace(*inputs, rho_bar or np.inf, pg_bar or np.inf, lambda_)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_the_length_may_be_unknown_in_a_graph():
    inputs = random_inputs(7, 3)
    signature = [tf.TensorSpec([None] * x.ndim) for x in inputs]
    compiled = tf.function(
        lambda *x: vtrace.from_importance_weights(*x), signature, autograph=False
    )
    np.testing.assert_allclose(compiled(*inputs), slow_vtrace(*inputs, 1, 1, 1), atol=1e-5)


@pytest.fixture
def v1_shapes():
    """The part of `disable_v2_behavior` that can be undone: sizes are `Dimension` objects."""
    tf.compat.v1.disable_v2_tensorshape()
    yield
    tf.compat.v1.enable_v2_tensorshape()


@pytest.mark.parametrize("shape", [[5, 1], [None, 1], [None, None], [5, None], None], ids=str)
def test_a_v1_graph_gives_whole_traces_whatever_it_knows_of_shapes(v1_shapes, shape):
    ramp = np.arange(5, dtype=np.float32)[:, None]
    logits, actions = np.zeros((5, 1, 2), np.float32), np.zeros((5, 1), np.int32)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = tf.compat.v1.placeholder(tf.float32, shape)
        common = {"discounts": 0 * fed + 0.9, "rewards": fed, "values": fed, "bootstrap_value": [1]}
        returns = [
            vtrace.from_importance_weights(0 * fed, **common),
            vtrace.from_logits(logits + 0 * fed[..., None], logits, actions, **common),
        ]
        for result in session.run(returns, {fed: ramp}):
            np.testing.assert_allclose(result.vs[:, 0], [7.92, 8.80, 8.67, 7.41, 4.9], atol=0.005)


def test_targets_carry_no_gradient():
    inputs = [tf.Variable(x) for x in random_inputs(3, 2)]
    with tf.GradientTape() as tape:
        returns = vtrace.from_importance_weights(*inputs)
    assert tape.gradient(returns, inputs) == [None] * 5


def test_a_wrong_rank_is_an_error():
    *inputs, bootstrap_value = random_inputs(3, 2)
    with pytest.raises(ValueError, match="bootstrap_value must have rank 1"):
        vtrace.from_importance_weights(*inputs, bootstrap_value[None])
    with pytest.raises(ValueError, match="policy_logits must have rank 3"):
        vtrace.log_probs_from_logits_and_actions(np.zeros((3, 2)), np.zeros((3, 2), np.int32))
