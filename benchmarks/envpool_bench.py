"""Compares the steps/s of training with and without `envpool:`. It takes about two minutes.

Both sides have the same small MLP, and make one pass over each sample.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

# The least ratio that each level should reach.
LEVELS = "Hopper-v5", "MiniGrid-DoorKey-5x5-v0"


def steps_a_second(level: str, seconds: float, actors: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "level_name": level,
            "logdir": folder,
            "algorithm": "impala",
            "torso": "mlp",
            "missions": False,  # Or an LSTM would read the text, beside the MLP.
            "num_actors": actors,
            "batch_size": actors // 2,
            "total_environment_frames": 10**9,
            "max_seconds": seconds,
            "summary_seconds": seconds / 10,
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        command = [sys.executable, "-m", "impala.train", *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    # The first summaries include the tracing of the graphs.
    first, last = json.loads(lines[len(lines) // 4]), json.loads(lines[-1])
    return (last["frames"] - first["frames"]) / (last["seconds"] - first["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="Of training, for each side.")
    parser.add_argument("--num_actors", type=int, default=256)
    flags = parser.parse_args()
    print("| Level | Steps/s | With `envpool:` | Ratio |\n|---|---|---|---|")
    for level in LEVELS:
        plain, pooled = (
            steps_a_second(name, flags.seconds, flags.num_actors)
            for name in (level, f"envpool:{level}")
        )
        print(f"| `{level}` | {plain:,.0f} | {pooled:,.0f} | {pooled / plain:.1f} |")


if __name__ == "__main__":
    main()
