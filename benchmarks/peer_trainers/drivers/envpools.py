"""The common work on EnvPool's own C++ simulators."""

import re
from pathlib import Path
from typing import Any

from envpool.registration import registry

from peer_trainers.job import Job


def task(job: Job) -> tuple[str, dict[str, Any]]:
    """Returns EnvPool's id and its keyword arguments. The option `env_threads` sizes its pool."""
    workload = job.workload
    options = {"num_threads": job.options["env_threads"], "seed": job.seed}
    if not workload.is_doom:
        # Its defaults for Atari are the common work's: 84x84, 4 frames, no sticky actions.
        return workload.level.removeprefix("ALE/"), options
    # Its scenario renders four times the pixels that the others do.
    scenario = Path(registry.make_spec("Basic-v1").config.cfg_path).read_text()
    small = Path(job.folder, "basic.cfg")
    small.write_text(re.sub(r"RES_\w+", "RES_160X120", scenario))
    return "Basic-v1", options | {
        "cfg_path": str(small),
        "img_height": workload.frame[0],
        "img_width": workload.frame[1],
        "stack_num": 1,
        "frame_skip": workload.action_repeat,
        "use_combined_action": True,
    }
