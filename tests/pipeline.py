"""Ways to run the real pipeline from a test."""

import contextlib
import json
import os
import socket
import subprocess
import sys

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from impala import Config, launch
from impala.actors.source import LocalSource
from impala.runs import machine
from impala.runs.training import build_learner
from impala.storage import checkpoints
from impala.workers.plan import Seeds, training_plans

# Most tests are of the pipeline, and count on one gradient step for each batch.
PLAIN = {"algorithm": "impala"}
SMALL = {**PLAIN, "num_actors": 4, "batch_size": 2, "unroll_length": 8, "summary_seconds": 1e-3}


class Run:
    """A learner with its source and curriculum. Other attributes are the learner's."""

    def __init__(self, learner, source, curriculum):
        self.learner, self.source, self.curriculum = learner, source, curriculum
        self.actor = source.actor

    def __getattr__(self, name):
        return getattr(self.learner, name)

    def update(self, batch):
        self.learner.update(batch)
        self.curriculum.apply(self.source)
        ((_, metrics),) = self.learner.take_metrics().values()
        return metrics


@contextlib.contextmanager
def pipeline(logdir, use_xla=False, device=None, **settings):
    """Yields (run, pool, config), for a test that acts and learns in turn."""
    setup = launch.prepare(Config(logdir=logdir, **PLAIN | settings))
    config = setup.config
    device = device or machine.start_tensorflow(config)._replace(use_xla=use_xla)
    seeds = Seeds(config.seed, resumes=0, is_test=False)
    curriculum = setup.new_curriculum(0, lambda: False)
    plans = training_plans(config.num_actors, len(setup.levels.names))
    with setup.new_pool(plans, seeds, curriculum.level_id) as pool:
        source = LocalSource(setup.new_actor(pool, seeds, device), setup.batch_specs(), device.name)
        yield (
            Run(build_learner(setup, source, device, curriculum), source, curriculum),
            pool,
            config,
        )


def network_of(run, policy="default"):
    return run.algorithms[policy].model


def set_weights(run, change):
    for algorithm in run.algorithms.values():
        for name, weight in algorithm.model.named_weights().items():
            weight.assign(change(name, weight.numpy()))
    run.publish_weights()


def batches(trainer, count):
    while count:
        for batch in trainer.actor.act()[:count]:
            count -= 1
            yield batch


def learn(trainer, updates):
    return [trainer.update(batch) for batch in batches(trainer, updates)]


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def latest(logdir):
    return checkpoints.load_latest(logdir / "checkpoints")


def events_in(logdir):
    return EventAccumulator(str(logdir), tensor_size_guidance={"scalars": 0}).Reload()


def start_command(*flags, **options):
    """Starts `python -m impala.train` as from a shell that has no TensorFlow settings."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    command = [sys.executable, "-m", "impala.train", *flags]
    return subprocess.Popen(command, env=environment, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
