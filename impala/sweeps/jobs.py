"""One job of a sweep: train a run up to some frame, in another process, and then score it."""

import functools
import math
import os
import socket
import sys
import threading
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from impala import launch
from impala.config.files import format_yaml, parse_yaml
from impala.config.schema import Config
from impala.distributed import cluster
from impala.errors import RunError
from impala.py_process import ArraySpec, PyProcess, PyProcessError
from impala.reporting import console
from impala.runs import evaluation, machine, settings
from impala.storage import checkpoints
from impala.storage.folder import RunFolder
from impala.train import train

OUTPUT_FILE = "output.log"

_JOBS_FOR_A_PROCESS = 12  # TensorFlow never frees all of a graph.
# These decide TensorFlow's threads and kernels, which cannot change once it has started.
_FIXED_FOR_A_PROCESS = (
    "level_name",
    "torso",
    "deterministic",
    "num_threads",
    "num_inference_threads",
)


class Job(NamedTuple):
    config: Config  # With its `logdir`, which exists, and any `stop_at_frames`.
    cores: int
    fresh_episodes: bool = False  # Whether to score on other episodes than the first time.


class JobResult(NamedTuple):
    frames: int = 0
    score: float = 0.0
    finished: bool = False  # Whether the run has nothing left to train.
    error: str = ""


def stopping_after(share: float, config: Config) -> Config:
    """Returns settings with which a run stops after this share of its frames."""
    total = settings.for_new_run(config, None).total_environment_frames
    return config.replace(stop_at_frames=math.ceil(share * total)) if share < 1 else config


class JobProcess:
    """Runs one job after another. It saves its run and ends on `close`, or if its parent dies.

    Loading TensorFlow takes as long as many a job, so a process serves several.
    """

    def __init__(self) -> None:
        self._process = PyProcess(_Trainer)
        self._lock, self._is_closed = threading.Lock(), False
        self._started_for: tuple | None = None
        self._jobs = 0

    def run(self, job: Job) -> JobResult:
        needs = job.cores, *(job.config.given().get(name) for name in _FIXED_FOR_A_PROCESS)
        try:
            with self._lock:
                if self._is_closed:
                    raise CancelledError
                if needs != self._started_for or self._jobs == _JOBS_FOR_A_PROCESS:
                    self._process.close()
                    self._process = PyProcess(_Trainer)
                    self._started_for, self._jobs = needs, 0
            self._jobs += 1
            text = format_yaml(job._asdict() | {"config": job.config.given()})
            frames, score, finished = self._process.call("run", np.array(text.encode()))
        except PyProcessError as error:
            self._started_for = None
            with Path(job.config.logdir, OUTPUT_FILE).open("a") as output:
                print(error, file=output)
            return JobResult(error=first_line(error.cause_message or error))
        return JobResult(int(frames), float(score), bool(finished))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._process.close()


def run_on_node(job: Job) -> JobResult:
    """Runs a job in a worker of Ray."""
    cluster.restore_home()
    if not os.path.isdir(job.config.logdir):
        raise RunError(
            f"The node {socket.gethostname()} has no {job.config.logdir}. Put --logdir on a file "
            "system that every node has at the same path."
        )
    return _process_of_this_worker().run(job)


_process_of_this_worker = functools.cache(JobProcess)


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0]


class _Trainer:
    _default_variables: ClassVar[dict[str, str]] = {"OPENBLAS_NUM_THREADS": "1"}

    @staticmethod
    def _tensor_specs(*_: Any) -> ArraySpec:
        return ArraySpec([3], np.float64)

    def run(self, text: bytes) -> np.ndarray:
        fields = parse_yaml(text, "a job")
        job = Job(**fields | {"config": Config(**fields["config"])})
        folder = RunFolder.at(job.config.logdir)
        folder.wait_for_trainer()  # That of a sweep which was killed just now may still be saving.
        with (folder.path / OUTPUT_FILE).open("ab") as output:
            for stream in sys.stdout, sys.stderr:
                stream.flush()
                os.dup2(output.fileno(), stream.fileno())
        # Not affinity: that would tie it to cores which another program may be using.
        os.environ[machine.CORES_VARIABLE] = str(job.cores)
        with console.showing_messages():
            finished = _train(job.config)
            frames, score = _score(job)
        return np.array([frames, score, finished], np.float64)


def _train(config: Config) -> bool:
    """Returns whether the run has finished. Its `max_seconds` count over all its starts."""
    checkpoint = checkpoints.load_latest(RunFolder.at(config.logdir).checkpoints)
    progress = checkpoint.progress if checkpoint else checkpoints.Progress()
    if config.max_seconds is not None:
        if progress.seconds >= config.max_seconds:
            return True
        config = config.replace(max_seconds=config.max_seconds - progress.seconds)
    if config.stop_at_frames is None:
        train(config)
        return True
    return progress.frames < config.stop_at_frames and train(config).frames < config.stop_at_frames


def _score(job: Job) -> tuple[int, float]:
    """Evaluates the last weights. A test would play held-out levels, which must not pick them."""
    setup = launch.prepare(job.config)
    if not (checkpoint := setup.checkpoint):
        raise RunError("It stopped before its first update. Give it more time.")
    workers = setup.config.num_workers or machine.available_cores()
    setup = setup.for_evaluations().with_settings(num_workers=workers)
    seeds = evaluation.Purpose.EVALUATION, checkpoint.progress.frames, 1 + job.fresh_episodes
    played = evaluation.play(setup, checkpoint.weights(), lambda *_: True, seeds)
    assert played is not None
    result = setup.sum_up(setup.results(played.with_lost_as_worst()))
    console.say(f"Scored for the sweep: {result.text}")
    return checkpoint.progress.frames, result.score.value
