"""Checks and times the update that `learner_bench.py --dump` wrote. Needs only JAX and NumPy."""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np

# Relative errors. float32 leaves room for the TF32 products of NVIDIA GPUs.
TOLERANCE = {"float32": 0.03, "bfloat16": 0.2}
COMPARED_METRICS = ("policy_loss", "baseline_loss", "entropy_loss", "gradient_norm")


def load(folder: Path, program: str, signature: dict[str, Any]) -> tuple[Any, dict[str, jax.Array]]:
    """Returns a compiled program and its inputs. The small batch repeats to fill a larger one."""
    text = (folder / f"{program}.mlir").read_text()
    executable = jax.extend.backend.get_backend().compile_and_load(text, jax.devices()[:1])
    saved = np.load(folder / "inputs.npz")
    shapes = signature["inputs"].items()
    return executable, {
        name: jax.device_put(np.resize(saved[name], shape)) for name, shape in shapes
    }


def run(executable: Any, inputs: dict[str, jax.Array], names: list[str]) -> dict[str, jax.Array]:
    outputs = jax.block_until_ready(executable.execute(list(inputs.values())))
    return dict(zip(names, outputs, strict=True))


def compare(folder: Path, manifest: dict[str, Any]) -> None:
    outputs = run(*load(folder, "small", manifest["small"]), manifest["small"]["outputs"])
    before, expected = np.load(folder / "inputs.npz"), np.load(folder / "results.npz")
    weights = [name for name in expected if name in before]

    def change(after: Any) -> np.ndarray:
        return np.concatenate([np.ravel(after[name] - before[name]) for name in weights])

    pairs = {name: (outputs[name], expected[name]) for name in COMPARED_METRICS}
    pairs["weight change"] = (change(outputs), change(expected))
    errors = {name: np.linalg.norm(a - b) / np.linalg.norm(b) for name, (a, b) in pairs.items()}
    for name, error in errors.items():
        print(f"{name:14} relative error {error:.1e}")
    if not all(error <= TOLERANCE[manifest["precision"]] for error in errors.values()):
        raise SystemExit("The results differ from TensorFlow's on the CPU.")


def measure(folder: Path, manifest: dict[str, Any], repeats: int) -> None:
    executable, inputs = load(folder, "full", manifest["full"])
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        outputs = run(executable, inputs, manifest["full"]["outputs"])
        seconds.append(time.perf_counter() - start)
        if not outputs["finite"]:
            raise SystemExit("The update is not finite.")
        inputs = {name: outputs.get(name, value) for name, value in inputs.items()}
    median = statistics.median(seconds[1:])
    print(f"update {median * 1e3:.1f} ms, {manifest['samples'] / median:,.0f} samples/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5, help="timed updates; 0 only compares")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)  # The counters are int64.
    manifest = json.loads((arguments.folder / "manifest.json").read_text())
    print(f"{jax.devices()[0].device_kind}, {manifest['precision']}, JAX {jax.__version__}")
    compare(arguments.folder, manifest)
    if arguments.repeats:
        measure(arguments.folder, manifest, arguments.repeats)


if __name__ == "__main__":
    main()
