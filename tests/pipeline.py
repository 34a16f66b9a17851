"""Ways to run the real pipeline from a test."""

import contextlib
import json
import os
import socket
import subprocess
import sys

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from impala import Config
from impala.environments.plan import Seeds
from impala.runs import checkpoints, runtime, setup, training
from impala.runs.guides import choose_guide
from impala.runs.trainer import Trainer

SMALL = {"num_actors": 4, "batch_size": 2, "unroll_length": 8, "summary_seconds": 1e-3}


@contextlib.contextmanager
def pipeline(logdir, use_xla=False, **settings):
    """Yields (trainer, pool, config), for a test that acts and learns in turn."""
    prepared = setup.prepare(Config(logdir=logdir, **settings))
    device = runtime.start_tensorflow(prepared.config)._replace(use_xla=use_xla)
    seeds = Seeds(prepared.config.seed, resumes=0, is_test=False)
    guide = choose_guide(prepared, seed=0)
    with training.training_pool(prepared, seeds, guide.order) as pool:
        yield Trainer(prepared, pool, device, seeds.for_sampling(), guide), pool, prepared.config


def agent_of(trainer, policy="default"):
    return trainer.trainees[policy].agent


def set_weights(trainer, change):
    for trainee in trainer.trainees.values():
        for name, weight in trainee.agent.named_weights().items():
            weight.assign(change(name, weight.numpy()))
        trainee.give_weights()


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
