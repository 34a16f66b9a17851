import numpy as np
import pytest
import tensorflow as tf

from benchmarks.synthetic import random_batch
from impala.learner.algorithms import Impala
from tests.networks.helpers import VECTOR, assert_near, build, lab


def setup(space=VECTOR, dtype=tf.float32, **settings):
    agent, config = build(space, dtype, **{"mlp_sizes": (8,), **settings})
    return agent, Impala(agent, config), random_batch(agent, space, 5, 4)


def flatten(variables):
    return np.concatenate([np.ravel(v) for v in variables.values()])


def test_counters_schedule_and_metrics():
    _, learner, batch = setup(total_environment_frames=90, num_action_repeats=3, learning_rate=0.1)
    valid = batch.steps.valid[1:].numpy()
    count = valid.sum()
    assert count == 16

    history = [learner.update(batch) for _ in range(3)]

    assert [learner.updates, learner.steps, learner.frames] == [3, 3 * count, 9 * count]
    rates = [float(metrics["learning_rate"]) for metrics in history]
    assert rates == pytest.approx([0.1, 0.1 * (1 - 3 * count / 90), 0])
    assert [metrics["policy_lag"] for metrics in history] == [0, 1, 2]
    metrics = history[0]
    actions = batch.decisions.action[:-1].numpy()[valid]
    assert np.array_equal(metrics["action_counts"], np.bincount(actions, minlength=3))
    terms = metrics["policy_loss"] + metrics["baseline_loss"] + metrics["entropy_loss"]
    assert float(metrics["total_loss"]) == pytest.approx(float(terms))
    assert metrics.pop("finite")
    assert {value.dtype for value in metrics.values()} == {tf.float32}


@pytest.mark.parametrize("limit", [None, 0.5, 1e6])
def test_the_step_follows_the_clipped_gradient(limit):
    # These settings make RMSProp plain gradient descent with a rate of 1.
    agent, config = build(VECTOR, learning_rate=2, decay=1, epsilon=3, max_gradient_norm=limit)
    batch, weights = random_batch(agent, VECTOR, 5, 4), agent.named_weights()
    with tf.GradientTape() as tape:
        loss = sum(Impala(agent, config).evaluate(batch).losses.values())
    gradient, before = flatten(tape.gradient(loss, weights)), flatten(weights)
    norm = np.linalg.norm(gradient)
    assert norm > 1

    metrics = Impala(agent, config).update(batch)

    assert float(metrics["gradient_norm"]) == pytest.approx(norm, rel=1e-5)
    assert_near(before - flatten(weights), gradient * min(1, (limit or np.inf) / norm), 1e-4)


@pytest.mark.parametrize(
    ("settings", "jit_compile"),
    [
        ({}, False),
        ({"momentum": 0.9}, True),
        ({"optimizer": "adam"}, True),
        ({"optimizer": "adam", "max_gradient_norm": 1}, False),
    ],
)
def test_a_non_finite_gradient_changes_nothing(settings, jit_compile):
    agent, learner, batch = setup(reward_clipping="none", **settings)
    update = tf.function(learner.update, jit_compile=jit_compile)
    assert update(batch)["finite"]
    state = {**agent.named_weights(), **learner.named_state()}
    # RMSProp's momentum slot is scratch space while the momentum is 0.
    state = {k: v for k, v in state.items() if settings or "/momentum/" not in k}
    before = flatten(state)
    for field, value in [("observation", np.nan), ("reward", np.inf), ("reward", 1e30)]:
        steps = batch.steps._replace(**{field: getattr(batch.steps, field) + value})
        assert not update(batch._replace(steps=steps))["finite"]
        assert np.array_equal(flatten(state), before)


@pytest.mark.parametrize("settings", [{"momentum": 0.9}, {"optimizer": "adam"}])
def test_named_state_is_enough_to_resume(settings):
    agent, learner, batch = setup(total_environment_frames=400, **settings)
    resumed_agent, resumed, _ = setup(total_environment_frames=400, seed=2, **settings)
    learner.update(batch)
    resumed_agent.load_weights({name: w.numpy() for name, w in agent.named_weights().items()})
    for name, variable in resumed.named_state().items():
        variable.assign(learner.named_state()[name])

    learner.update(batch)
    resumed.update(batch)

    assert np.array_equal(flatten(resumed_agent.named_weights()), flatten(agent.named_weights()))


@pytest.mark.long
def test_mixed_precision_agrees_eagerly_compiled_and_under_xla():
    space = lab(23, 30)

    def train(dtype, compile_step):
        agent, learner, _ = setup(space, dtype, torso="shallow", core="lstm")
        before, update = flatten(agent.named_weights()), compile_step(learner.update)
        losses = [update(random_batch(agent, space, 5, 4, i))["total_loss"] for i in range(2)]
        assert {weight.dtype for weight in agent.trainable_variables} == {tf.float32}
        return losses, flatten(agent.named_weights()) - before, update

    expected_losses, expected_change, _ = train(tf.float32, lambda update: update)
    for jit_compile in (None, False, True):
        losses, change, update = train(
            tf.bfloat16,
            lambda f, jit=jit_compile: f if jit is None else tf.function(f, jit_compile=jit),
        )
        assert_near(losses, expected_losses, 0.02)
        assert_near(change, expected_change, 0.15)
        assert jit_compile is None or update.experimental_get_tracing_count() == 1

    program = update.experimental_get_compiler_ir(
        random_batch(build(space, torso="shallow", core="lstm")[0], space, 5, 4)
    )("hlo")
    assert "bf16" in program
    for host_call in ("custom-call(", "send(", "recv(", "outfeed(", "infeed(", "conditional("):
        assert host_call not in program


def test_it_learns_a_bandit():
    agent, learner, batch = setup(optimizer="adam", learning_rate=0.03, discounting=0)
    rewards = tf.cast(batch.steps.last_action == 2, tf.float32)
    batch = batch._replace(steps=batch.steps._replace(reward=rewards))
    update = tf.function(learner.update)
    for _ in range(30):
        update(batch)
    logits = agent.unroll(batch.steps, ()).policy.logits
    assert np.mean(tf.nn.softmax(logits)[..., 2]) > 0.6
