"""Installs each peer in a virtual environment of its own, since their requirements conflict."""

import os
import subprocess
import sys
from pathlib import Path

# Everybody gets the same simulators. Sample Factory needs an older Gymnasium.
_COMMON = ("torch==2.13.0", "ale-py==0.12.1", "vizdoom==1.3.3", "mujoco==3.11.0", "imageio")
_OPENCV = "opencv-python-headless==5.1.0.95"
_CURRENT = (*_COMMON, "gymnasium==1.4.0", _OPENCV, "envpool==1.2.5")
_SB3 = ("stable-baselines3==2.9.2", "sbx-rl==0.28.0", "jax==0.10.2")

REQUIREMENTS = {
    "sample-factory": (*_COMMON, "sample-factory==2.1.1", "gymnasium==0.29.1"),
    "stable-baselines3": (*_CURRENT, *_SB3),
    "rl-zoo": (
        *_CURRENT,
        *_SB3,
        "rl_zoo3==2.9.2",
        "box2d==2.3.10",
        "pygame-ce",
        "minigrid",
        "minatar",
    ),
    "rl-games": (*_CURRENT, "rl-games==1.6.5"),
    "rllib": (*_COMMON, "ray[rllib]==2.61.0", _OPENCV),
}


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "impala" / "peers"


def python(folder: Path, package: str) -> Path:
    return folder.absolute() / package / "bin" / "python"


def install(folder: Path, package: str) -> None:
    """Installs a peer, unless the same versions are there already."""
    receipt = folder / package / "installed.txt"
    wanted = "\n".join(REQUIREMENTS[package])
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing {package} in {receipt.parent}", flush=True)
    interpreter = python(folder, package)
    try:
        if not interpreter.exists():
            subprocess.run([sys.executable, "-m", "venv", receipt.parent], check=True)
        subprocess.run(
            [interpreter, "-m", "pip", "install", "--quiet", *REQUIREMENTS[package]], check=True
        )
    except subprocess.CalledProcessError:
        sys.exit(f"Could not install {package}. Fix the error above, or leave it out of --peers.")
    receipt.write_text(wanted)
