"""What a run says while none of its environments steps."""

import logging
import types

from impala.workers import pool_log
from tests.pipeline import pipeline
from tests.processes import wait_until


def test_it_speaks_at_doubling_intervals_and_starts_again_after_a_step(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "impala")
    silence, spoken = pool_log.Silence("Maps."), []
    for second in range(120):
        monkeypatch.setattr(pool_log, "time", types.SimpleNamespace(monotonic=second.__float__))
        caplog.clear()
        silence.follow(has_steps=second == 99)
        spoken += [second] * len(caplog.messages)
    assert spoken == [15, 30, 60, 115]


def test_a_run_says_that_it_waits_for_maps(tmp_path, lab, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "impala")
    monkeypatch.setenv("LAB_STAND_IN_SLOW_RESET", "rooms_watermaze:600")
    monkeypatch.setattr(pool_log, "_PATIENCE_SECONDS", 0.1)
    settings = {"num_actors": 1, "unroll_length": 2, "torso": "shallow", "core": "none"}
    with pipeline(tmp_path, level_name="rooms_watermaze", **settings) as (trainer, _, _):
        wait_until(lambda: not trainer.actor.act() and "compiles a map" in caplog.text, 30)
