import subprocess
import sys
from pathlib import Path

import pytest

ONE_OF_EACH = ["transfers", "impala-text", "appo-mlp", "reinforce-deep"]


@pytest.mark.long
@pytest.mark.parametrize("cases", [ONE_OF_EACH, pytest.param([], marks=pytest.mark.extended)])
def test_the_path_of_gpus_gives_the_results_of_the_cpu(cases):
    command = [sys.executable, "-m", "tests.learner.devices", *cases]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
