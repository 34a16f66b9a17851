import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.long
def test_the_dump_describes_its_programs(tmp_path):
    flags = "--observation=cartpole --torso=mlp --core=none --unroll_length=6 --batch_size=3"
    command = [sys.executable, "benchmarks/learner_bench.py", *flags.split(), f"--dump={tmp_path}"]
    subprocess.run(command, check=True, cwd=ROOT, env={**os.environ, "PYTHONPATH": str(ROOT)})

    manifest = json.loads((tmp_path / "manifest.json").read_text())
    for program in ("small", "full"):
        signature = re.search(r"@main\(.*", (tmp_path / f"{program}.mlir").read_text())[0]
        sizes = re.findall(r"%arg\d+: tensor<((?:\d+x)*)", signature)
        shapes = [[int(size) for size in text.split("x")[:-1]] for text in sizes]
        assert shapes == list(manifest[program]["inputs"].values())
        assert signature.split("->")[1].count("tensor<") == len(manifest[program]["outputs"])
    assert manifest["full"]["inputs"]["batch/0"] == [7, 3, 4]
    inputs, results = np.load(tmp_path / "inputs.npz"), np.load(tmp_path / "results.npz")
    assert list(inputs) == list(manifest["small"]["inputs"])
    assert not np.array_equal(results["policy/w"], inputs["policy/w"])
