"""The trainer's CPU time for each step, with environments and a network that cost nothing.

No number of cores removes that time, so it sets the ceiling on a large machine. Each layout runs in
this checkout and, with --against, in another, in turns. Both need only the public `train`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

# Workers, environments in each, and whether an observation has 84x84x4 bytes or 17 floats.
LAYOUTS = {
    "32 x 8, frames": (32, 8, True),
    "8 x 32, frames": (8, 32, True),
    "32 x 1, frames": (32, 1, True),
    "32 x 32, floats": (32, 32, False),
}
UNROLL_LENGTH, EPISODE_LENGTH = 32, 1000
HERE = Path(__file__).resolve().parent


class Free(gymnasium.Env):
    action_space = spaces.Discrete(6)

    def __init__(self, frames: bool) -> None:
        parts = {"small": spaces.Box(-1, 1, (17,), np.float32)}
        parts |= {"frames": spaces.Box(0, 255, (84, 84, 4), np.uint8)} if frames else {}
        self.observation_space = spaces.Dict(parts)
        self._observation, self._steps = self.observation_space.sample(), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._steps = 0
        return self._observation, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self._steps += 1
        return self._observation, 0.0, self._steps == EPISODE_LENGTH, False, {}


gymnasium.register("Free-v0", Free)


def torso() -> Any:
    import sonnet as snt

    class Torso(snt.Module):
        def __call__(self, observation: Any) -> Any:
            return observation["small"]

    return Torso()


def measure(layout: str, seconds: float) -> float:
    """Returns microseconds, between the second summary and the last."""
    from impala import Config
    from impala.train import train

    workers, each, frames = LAYOUTS[layout]
    readings: list[tuple[float, int]] = []
    with tempfile.TemporaryDirectory() as logdir:
        config = Config(
            level_name="overhead:Free-v0",
            algorithm="impala",
            env_kwargs={"frames": frames},
            torso="overhead:torso",
            num_workers=workers,
            num_actors=workers * each,
            batch_size=workers * each // 2,
            unroll_length=UNROLL_LENGTH,
            total_environment_frames=10**10,
            summary_seconds=seconds / 3,
            checkpoint_seconds=1000,
            logdir=logdir,
        )

        def on_summary(line: dict[str, Any]) -> bool:
            readings.append((time.process_time(), line["steps"]))
            return len(readings) == 5

        train(config, on_summary)
    (cpu_before, steps_before), (cpu, steps) = readings[1], readings[4]
    return 1e6 * (cpu - cpu_before) / (steps - steps_before)


def in_checkout(checkout: Path, layout: str, seconds: float) -> float:
    code = f"import json, overhead; print(json.dumps(overhead.measure({layout!r}, {seconds})))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (checkout, HERE)))}
    output = subprocess.check_output([sys.executable, "-P", "-c", code], env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout of impala")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--seconds", type=float, default=6.0)
    parser.add_argument("--runs", type=int, default=3)
    flags = parser.parse_args()
    checkouts = [HERE.parent, *([flags.against.resolve()] if flags.against else [])]
    for layout in flags.layouts:
        runs = [
            [in_checkout(checkout, layout, flags.seconds) for checkout in checkouts]
            for _ in range(flags.runs)
        ]
        medians = [statistics.median(own) for own in zip(*runs, strict=True)]
        text = f"{layout}: {medians[0]:.2f} µs a step"
        if flags.against:
            text += f", against {medians[1]:.2f}: {medians[0] / medians[1]:.2f} times"
        print(f"{text}. All runs: {np.round(runs, 2).T.tolist()}", flush=True)


if __name__ == "__main__":
    main()
