"""Trains Doom while its workers, its engines and the trainer itself are killed or hung at random.

Exits with 1 unless every fault is counted, every resume restores the last checkpoint exactly,
nothing is left behind, and the agent still reaches the demo's score. With --deterministic, the run
must instead end with the weights, optimiser state and episodes of an undisturbed one, and may be
of another level. Needs Linux.
"""

import argparse
import collections
import contextlib
import io
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from peer_trainers import trainers
from peer_trainers.process_tree import ProcessTree, RunError, launch

from impala import Config
from impala.storage import checkpoints
from impala.train import train

DEMO_SCORE = 70
FLAGS = {
    "level_name": "doom_basic",
    "num_actors": 8,  # Half the preset's, so that a new worker starts sooner.
    "total_environment_frames": 10**7,  # More than the faults will take.
    "checkpoint_seconds": 2,
    "summary_seconds": 0.2,
    "step_timeout": 2,
}
# For --deterministic, in place of Doom's.
WORKLOADS = {
    "doom": {},
    "cartpole-lstm": {
        "level_name": "CartPole-v1",
        "core": "lstm",
        "core_size": 16,
        "algorithm": "impala",
        "batch_size": 6,
    },
    "cartpole-dqn": {"level_name": "CartPole-v1", "algorithm": "dqn", "priority_exponent": 0.6},
    "atari": {
        "level_name": "ALE/Breakout-v5",
        "replay_size": 2000,
        "torso": "shallow",
        "num_actors": 4,
        "batch_size": 3,
    },
}
FAULTS = {"kill": signal.SIGKILL, "hang": signal.SIGSTOP}
FRAMES_IN_AN_UPDATE = 8 * 8 * 4  # The preset's batch and unroll, and the action repeat.
_LAST_FRAMES = 100_000
_PATIENCE_SECONDS = 180.0


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise RunError(complaint)


def read_log(path: Path) -> list[dict]:
    """Leaves out a last line that is half written."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return list(map(json.loads, lines))


def last_checkpoint(logdir: Path) -> checkpoints.Checkpoint:
    checkpoint = checkpoints.load_latest(logdir / "checkpoints")
    assert checkpoint is not None
    return checkpoint


def alive(tree: ProcessTree) -> list[psutil.Process]:
    found = []
    for process in tree.members():
        with contextlib.suppress(psutil.Error):
            found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return found


def doom_files() -> set[Path]:
    return set(Path("/dev/shm").glob("ViZDoom*"))


class Life:
    """One start of the trainer."""

    def __init__(self, tree: ProcessTree, logdir: Path, dice: random.Random, is_doom: bool) -> None:
        self._is_doom = is_doom
        self._tree = tree
        self._logdir = logdir
        self._dice = dice
        self._wait_for(self.summaries, "a first update")
        self._trainer = psutil.Process(tree.pid)

    def summaries(self) -> list[dict]:
        lines = read_log(self._logdir / "metrics.jsonl")
        return [line for line in lines if line["time"] > self._tree.launched]

    def strike(self, frames_after: int) -> str:
        """Injects one fault, and returns its name once the run has counted it and gone on."""
        before = self.summaries()[-1]
        engines, kind = self._wait_for_every_engine(), self._dice.choice(list(FAULTS))
        target = self._dice.choice(["engine", "worker"]) if self._is_doom else "worker"
        victim = self._dice.choice(engines if target == "engine" else self._workers())
        victim.send_signal(FAULTS[kind])
        name = f"{kind}: {target}"
        self._wait_for(lambda: self._latest("restarts") > before["restarts"], f"the {name}")
        self._wait_for(lambda: victim not in alive(self._tree), f"the end of the {target}")
        self._wait_for_every_engine()
        frames = self._latest("frames") + frames_after
        self._wait_for(lambda: self._latest("frames") > frames, "more training")
        return name

    def kill(self) -> None:
        """Kills the trainer alone, and checks that the rest goes by itself."""
        self._wait_for(lambda: checkpoints.newest_first(self._logdir / "checkpoints"), "a save")
        time.sleep(self._dice.uniform(0, FLAGS["checkpoint_seconds"]))
        self._trainer.kill()
        deadline = time.monotonic() + 20
        while left := alive(self._tree):
            require(time.monotonic() < deadline, f"These outlived the trainer: {left}")
            time.sleep(0.1)
        left = list(self._tree.scratch.glob("impala-*"))
        require(not left, f"These folders were left behind: {left}")

    def _latest(self, key: str) -> int:
        return self.summaries()[-1][key]

    def _workers(self) -> list[psutil.Process]:
        """Their shared arrays tell them from the trainer's other children."""
        return [
            child
            for child in self._trainer.children()
            if "impala-arrays" in Path(f"/proc/{child.pid}/maps").read_text()
        ]

    def _wait_for_every_engine(self) -> list[psutil.Process]:
        def engines() -> list[psutil.Process]:
            with contextlib.suppress(psutil.Error):
                return [process for process in alive(self._tree) if process.name() == "vizdoom"]
            return []

        count = FLAGS["num_actors"] if self._is_doom else 0
        self._wait_for(lambda: len(engines()) == count, "one engine for each row")
        return engines()

    def _wait_for(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if not self._tree.watch(0.2) or time.monotonic() > deadline:
                raise self._tree.error(f"Waited in vain for {what}")


def check_restoring(logdir: Path) -> None:
    """Resumes a copy with no time to train, so that what it saves is what it restored."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        copy = Path(shutil.copytree(logdir, Path(folder, "run")))
        train(Config(logdir=copy, max_seconds=1e-9, num_actors=1))
        saved, restored = last_checkpoint(logdir), last_checkpoint(copy)
    require(restored.progress.resumes == saved.progress.resumes + 1, "The copy saved nothing.")
    np.testing.assert_equal(restored.policies, saved.policies)


def check_time_axis(logdir: Path) -> None:
    for name in ("metrics.jsonl", "episodes.jsonl"):
        for key in ("frames", "seconds"):
            values = [line[key] for line in read_log(logdir / name)]
            require(values == sorted(values), f"{key} runs backwards in {name}.")


def outcome(logdir: Path) -> dict[str, object]:
    keys = "frames", "return", "length"
    episodes = [[line[key] for key in keys] for line in read_log(logdir / "episodes.jsonl")]
    require(episodes, "No episode has ended.")
    return {"episodes": episodes} | last_checkpoint(logdir).policies["default"]._asdict()


def run_to_the_end(flags: dict, log: Path) -> None:
    with launch(trainers.our_command(flags), log) as tree:
        while tree.watch(0.2):
            pass
        require(not alive(tree), "Processes outlived the finished run.")


def train_through_chaos(arguments: argparse.Namespace, logdir: Path) -> None:
    dice, faults, frames = random.Random(arguments.seed), collections.Counter[str](), 0
    is_exact = arguments.deterministic
    flags = FLAGS | WORKLOADS[arguments.workload] | {"logdir": logdir, "deterministic": is_exact}
    log, shared_before = logdir.with_name("output.log"), doom_files()
    for number in range(1, arguments.kills + 1):
        with launch(trainers.our_command(flags), log) as tree:
            life = Life(tree, logdir, dice, arguments.workload == "doom")
            gained = life.summaries()[0]["frames"] - frames
            is_whole = is_exact or 0 < gained <= FRAMES_IN_AN_UPDATE
            require(is_whole, f"Resuming moved the frames by {gained}.")
            while faults.total() < arguments.faults * number / arguments.kills:
                faults[life.strike(arguments.frames_between)] += 1
            life.kill()
            require(doom_files() <= shared_before, "Shared memory was left behind.")
            reached = life.summaries()[-1]["frames"]
        if is_exact:
            require("no longer repeatable" not in log.read_text(), "An episode was not rebuilt.")
        else:
            check_restoring(logdir)
        frames = last_checkpoint(logdir).progress.frames
        print(f"Kill {number} at {reached:,} frames, with {frames:,} saved.", flush=True)

    print(f"{faults.total()} faults {dict(faults)} and {arguments.kills} kills of the trainer.")
    if is_exact:
        # The last checkpoint can be newer than the last summary.
        flags |= {"stop_at_frames": max(reached, frames) + arguments.frames_between}
        run_to_the_end(flags, log)
        run_to_the_end(flags | {"logdir": (calm := logdir.with_name("undisturbed"))}, log)
        np.testing.assert_equal(outcome(logdir), found := outcome(calm))
        count, frames = len(found["episodes"]), last_checkpoint(calm).progress.frames
        print(f"After {frames:,} frames and {count:,} episodes, it equals the undisturbed run.")
    else:
        run_to_the_end(flags | {"total_environment_frames": frames + _LAST_FRAMES}, log)
        result = train(Config(logdir=logdir, mode="test", test_num_episodes=100))
        require(result.mean_return >= DEMO_SCORE, f"The agent scores less than {DEMO_SCORE}.")
    check_time_axis(logdir)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--faults", type=int, default=100, help="of workers and engines")
    parser.add_argument("--kills", type=int, default=20, help="of the trainer")
    parser.add_argument("--frames_between", type=int, default=2000, help="two faults")
    parser.add_argument("--seed", type=int, default=1, help="picks the faults")
    parser.add_argument("--deterministic", action="store_true", help="compare with a calm run")
    parser.add_argument("--workload", choices=WORKLOADS, default="doom", help="what to train")
    arguments = parser.parse_args()
    if arguments.workload != "doom" and not arguments.deterministic:
        parser.error("only doom has a score to reach, so the others need --deterministic")
    if arguments.kills < 1:
        parser.error("--kills must be at least 1")
    folder = tempfile.mkdtemp(prefix="chaos-")
    try:
        train_through_chaos(arguments, Path(folder, "run"))
    except (RunError, AssertionError) as error:
        print(f"Failed: {error}\nThe run and its output are in {folder}.", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
