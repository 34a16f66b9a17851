"""The wiring from real workers to the learner's targets."""

import contextlib
import logging
import os
import signal

import numpy as np
import pytest
import tensorflow as tf

from impala import RunError
from impala.runs import machine
from impala.specs.packing import Packed
from impala.workers.plan import Seeds
from tests.pipeline import batches, learn, pipeline, set_weights
from tests.processes import wait_until
from tests.toy_levels import level


@pytest.mark.parametrize("use_xla", [False, True])
def test_the_learner_replays_exactly_what_the_actor_did(tmp_path, use_xla):
    settings = {"level_name": level("Echo"), "core": "lstm", "core_size": 16, "learning_rate": 0}
    # Workers answer out of order, the last has an idle row, and batches cut across them.
    sizes = {"num_actors": 7, "num_workers": 4, "batch_size": 3, "unroll_length": 5}
    with pipeline(tmp_path, use_xla, **settings, **sizes) as (trainer, _, _):
        # A new policy is nearly uniform, and would hide a wrong input.
        noise = np.random.default_rng(0)
        set_weights(trainer, lambda _, weight: noise.normal(0, 0.7, weight.shape))
        seen = []
        for batch in batches(trainer, 25):
            assert trainer.update(batch)["behaviour_kl"] < 1e-6
            seen.append(batch)

    def log_rhos(batch):
        objective = trainer.algorithms["default"].evaluate(batch)
        return np.abs(objective.log_rhos.numpy()[batch.steps.valid[1:]])

    assert max(log_rhos(batch).max() for batch in seen) < 1e-3
    # Not every batch needs its state: all of its unrolls may open with a new episode.
    blank = tf.nest.map_structure(np.zeros_like, seen[0].initial_state)
    assert any(log_rhos(batch._replace(initial_state=blank)).max() > 0.05 for batch in seen)

    for steps, decisions in ((batch.steps, batch.decisions) for batch in seen):
        within = ~steps.first[1:]
        received = steps.observation["rest"][0]
        np.testing.assert_array_equal(received[1:][within], decisions.action[:-1][within])
        np.testing.assert_array_equal(steps.last_action[1:][within], received[1:][within])
        np.testing.assert_array_equal(steps.valid[1:], ~steps.truncated[:-1])
    assert sum(batch.steps.truncated.sum() for batch in seen) > 5
    assert sum(batch.steps.terminated.sum() for batch in seen) > 5


def test_a_scripted_level_gives_hand_computed_targets(tmp_path):
    settings = {"level_name": level("Scripted"), "discounting": 0.5, "mlp_sizes": ()}
    sizes = {"num_actors": 1, "batch_size": 1, "unroll_length": 7, "info_keys": "position"}
    with pipeline(tmp_path, **settings, **sizes) as (trainer, pool, _):
        # The value of an observation is the observation.
        set_weights(trainer, lambda name, w: np.full_like(w, "baseline" in name and w.ndim == 2))
        (batch,) = batches(trainer, 1)
        targets = trainer.algorithms["default"].evaluate(batch)
        trainer.update(batch)

    assert batch.steps.observation.ravel().tolist() == [1, 2, 4, 10, 20, 40, 1, 2]
    expected = [
        3 + 0.5 * 5,
        5,  # A life is lost.
        7,  # The episode ends.
        100 + 0.5 * 220,
        200 + 0.5 * 40,  # The time limit: 40 is the last observation, not the next episode's 1.
        40,  # The closing step's target is its own value, so it teaches nothing.
        3 + 0.5 * 2,  # The unroll ends.
    ]
    np.testing.assert_allclose(targets.vs.numpy().ravel(), expected, rtol=1e-6)
    advantages = [5.5 - 1, 5 - 2, 7 - 4, 210 - 10, 220 - 20, 0, 4 - 1]
    np.testing.assert_allclose(targets.pg_advantages.numpy().ravel(), advantages, rtol=1e-6)
    assert trainer.steps == 6
    assert [tuple(episode.values()[2:]) for episode in pool.episodes] == [
        (15.0, 3, {"position": 999}),
        (300.0, 2, {"position": 40}),
    ]


def test_masks_apply_in_acting_and_in_the_loss(tmp_path):
    with pipeline(tmp_path, level_name=level("Masked")) as (trainer, pool, _):
        metrics = learn(trainer, 3)[-1]
    assert pool.restarts == 0
    assert (metrics["entropy"], metrics["behaviour_kl"]) == pytest.approx((0, 0), abs=1e-6)


@pytest.mark.parametrize(
    ("fault", "cause"), [("raise", "the simulator broke"), ("die", "signal 9")]
)
def test_a_fault_costs_only_partial_unrolls(tmp_path, caplog, fault, cause):
    (tmp_path / "token").touch()
    env_kwargs = {"fault": fault, "token": str(tmp_path / "token")}
    sizes = {"num_actors": 2, "num_workers": 1, "batch_size": 1, "unroll_length": 4}
    with (
        caplog.at_level(logging.WARNING, "impala"),
        pipeline(tmp_path, level_name=level("Faulty"), env_kwargs=env_kwargs, **sizes) as run,
    ):
        trainer, pool, _ = run
        for batch in batches(trainer, 8):
            times = batch.steps.observation.ravel()
            np.testing.assert_array_equal(times[1:], (times[:-1] + 1) % 6)
    assert pool.restarts == 1
    assert cause in caplog.text and "Faulty-v0" in caplog.text
    assert {episode.row for episode in pool.episodes} == {0, 1}
    assert {episode.episode_return for episode in pool.episodes} == {6}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("raise", "the simulator broke"), ("die", "signal 9"), ("nan", "NaN or infinite reward")],
)
def test_a_lasting_fault_ends_the_run_with_its_cause(tmp_path, fault, cause):
    settings = {"level_name": level("Faulty"), "env_kwargs": {"fault": fault, "spares_probe": True}}
    with (
        pipeline(tmp_path, **settings) as (trainer, _, _),
        trainer.source as source,
        pytest.raises(RunError, match=cause),
    ):
        wait_until(lambda: (delivery := source.get()) and not trainer.update(delivery.batch))
    assert all(np.isfinite(weight).all() for weight in trainer.state()["default"].weights.values())


def test_a_long_reset_holds_up_no_other_level(tmp_path, lab, monkeypatch):
    monkeypatch.setenv("LAB_STAND_IN_SLOW_RESET", "rooms_watermaze:600")
    levels = "rooms_keys_doors_puzzle,rooms_watermaze,language_select_located_object"
    settings = {"num_actors": 3, "unroll_length": 5, "torso": "shallow", "core_size": 8}
    seen = set()
    with pipeline(tmp_path, level_name=levels, **settings) as (trainer, pool, _):
        for batch in batches(trainer, 40):
            seen |= set(batch.steps.level.ravel().tolist())
    assert seen == {0, 2}
    assert pool.restarts == 0


def test_with_fewer_actors_than_levels_they_rotate(tmp_path, lab):
    settings = {"num_actors": 2, "unroll_length": 10, "torso": "shallow", "core": "none"}
    with pipeline(tmp_path, level_name="dmlab30", **settings) as (trainer, pool, _):
        wait_until(lambda: trainer.actor.act() and len(pool.episodes) >= 60)
    assert {episode.level for episode in pool.episodes} == set(range(30))


def test_a_full_queue_makes_the_actor_wait(tmp_path):
    settings = {"num_actors": 1, "batch_size": 1, "unroll_length": 6}
    with (
        pipeline(tmp_path, level_name=level("Recall"), **settings) as (trainer, pool, _),
        trainer.source as source,
    ):
        wait_until(lambda: source.seconds().learner > 0.5)
        assert not pool.episodes
        # One unroll in the queue, and one waiting for room.
        assert int(trainer.actor._rounds) == 2 * 6 + 1


@pytest.mark.parametrize("threads", [1, 2])
def test_a_batch_keeps_its_images_and_states_while_slots_are_reused(tmp_path, threads):
    settings = {"level_name": level("Screen"), "torso": "shallow", "core": "lstm", "core_size": 8}
    settings |= {"num_actors": 6, "num_workers": 3, "batch_size": 2, "unroll_length": 3}
    settings |= {"learning_rate": 0, "num_inference_threads": threads}
    with pipeline(tmp_path, **settings) as (run, pool, _), run.source as source:
        assert run.actor.num_threads == threads
        held = []
        while len(held) < 200:
            if delivery := source.get():
                held.append(delivery.batch if len(held) % 40 == 0 else None)
                assert run.update(delivery.batch)["behaviour_kl"] < 1e-6
                for batch in filter(None, [delivery.batch, *held]):
                    images = source.read("default", batch).steps.observation["image"].numpy()
                    times = images[..., 0, 0, 0] // 10
                    assert (images == 10 * times[..., None, None, None]).all()
                    np.testing.assert_array_equal(times[1:], (times[:-1] + 1) % 7)
    # It wrote 1,200 images.
    assert np.count_nonzero(pool.stores[0].memory.arrays[0].any((1, 2, 3))) < 300


def test_an_atari_stack_is_stored_once_a_frame_and_read_as_the_game_gave_it(tmp_path):
    settings = {"level_name": "ALE/Breakout-v5", "num_actors": 1, "batch_size": 1}
    settings |= {"unroll_length": 30, "max_episode_steps": 25, "torso": "shallow"}
    with pipeline(tmp_path, **settings) as (run, pool, config):
        (batch,) = batches(run, 1)
        steps = run.source.read("default", batch).steps
    assert len(np.unique(batch.steps.observation)) == 31 and batch.steps.first.sum() == 2
    game = pool.levels.makers[0].build(0)
    game.seed_episode(Seeds(config.seed, 0, False).for_episode(row=0, number=0))
    for stack, first, (action,) in zip(
        steps.observation, steps.first, steps.last_action, strict=True
    ):
        np.testing.assert_array_equal(
            stack[0], (game.reset() if first else game.advance(action))[0]
        )


def test_recurrent_states_are_written_before_any_action_leaves(tmp_path):
    """Otherwise a second thread can read a row's old state, on its next step."""
    with pipeline(tmp_path, level_name=level("Recall"), core="lstm", core_size=4) as (run, *_):
        (rows,) = run.actor.rows.values()
        (spec,) = rows.received_specs
        outputs = lambda record: rows._prepare(Packed(record, ()))  # noqa: E731
        act = tf.function(lambda x: rows._inference._act("/CPU:0", 0, None, outputs(x), None))
        graph = act.get_concrete_function(tf.TensorSpec(spec.shape, tf.uint8)).graph
    writes = {op for op in graph.get_operations() if op.type == "ResourceScatterUpdate"}
    # Each result passes through an identity that waits for the whole function; skip that one.
    assert len(writes) == 4
    assert all(writes <= set(result.op.inputs[0].op.control_inputs) for result in graph.outputs)


def workers_by_round(tmp_path, monkeypatch, seconds, rounds, within):
    """Acts in lockstep with two workers, and returns those that each round served."""
    monkeypatch.setattr(machine, "steps_in_lockstep", lambda *_: True)
    monkeypatch.setattr("impala.actors.actor._LOCKSTEP_SECONDS", seconds)
    sizes = {"num_actors": 4, "num_workers": 2, "batch_size": 2, "unroll_length": 4}
    served = []
    with pipeline(tmp_path, level_name=level("Echo"), **sizes) as (trainer, pool, _):
        send = pool.send
        monkeypatch.setattr(pool, "send", lambda ids, x: (served.append(set(ids)), send(ids, x)))
        with within(pool):
            while len(served) < rounds:
                trainer.actor.act()
    return served


def test_in_lockstep_a_round_serves_every_worker(tmp_path, monkeypatch):
    served = workers_by_round(tmp_path, monkeypatch, 60, 30, contextlib.nullcontext)
    assert all(workers == {0, 1} for workers in served)


def test_in_lockstep_a_stalled_worker_holds_up_nobody(tmp_path, monkeypatch):
    @contextlib.contextmanager
    def stalling(pool):
        os.kill(pool._workers[1].pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pool._workers[1].pid, signal.SIGCONT)

    served = workers_by_round(tmp_path, monkeypatch, 0.01, 120, stalling)
    assert served.count({0}) >= 119  # The other's first reply may have come before it stopped.
