"""`--mode=check`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from impala import Config, RunError, UserError
from impala.train import train


def check(name, **settings):
    return train(Config(mode="check", level_name=f"tests.mistaken_levels:{name}", **settings))


def test_the_report_has_what_was_seen_and_what_to_do_about_it(tmp_path, capsys):
    settings = {"logdir": tmp_path / "run", "test_num_episodes": 3}
    check("Unscaled", **settings)
    assert capsys.readouterr().err == ""  # The default recipe takes any units.
    assert check("Unscaled", algorithm="impala", **settings).mean_return == 10_000
    report, advice = capsys.readouterr()
    for row in (
        r"observation +Box\(-inf, inf, \(1,\), float32\), seen 0 to 4500",
        r"actions +Discrete\(2\)",
        "episodes +3 ended in 30 steps",
        "length +10 to 10",
        r"speed +[\d,]+ steps/s",
    ):
        assert re.search(row, report), row
    assert "--normalize_observations" in advice and "--reward_scale=1e-02" in advice
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "verdict", "warns"),
    [
        ("own", "obeyed\n", False),
        ("", "has no effect", False),
        ("global", "obeyed only through the global generators", True),
        ("fresh", "not obeyed", True),
    ],
)
def test_it_says_whether_the_seed_is_obeyed(capsys, source, verdict, warns):
    check("Draws", env_kwargs={"source": source})
    report, advice = capsys.readouterr()
    assert re.search(f"seed +{verdict}", report) and ("self.np_random" in advice) == warns


def test_a_fault_that_training_would_survive_is_a_mistake(tmp_path):
    (token := tmp_path / "token").touch()
    with pytest.raises(RunError, match=r"step 5 of an episode\. OSError: The simulator went away"):
        check("RaisesOnce", env_kwargs={"token": str(token)})


def test_an_endless_level_is_played_for_a_while_only(capsys):
    train(Config(mode="check", level_name="tests.toy_levels:Endless", max_seconds=0.2))
    assert "--max_episode_steps" in capsys.readouterr().err


def test_a_folder_without_a_run_is_not_taken_for_the_default_level(tmp_path):
    with pytest.raises(UserError, match=r"no run to check\. Pass --level_name"):
        train(Config(mode="check", logdir=tmp_path))


def test_a_game_is_refused():
    with pytest.raises(UserError, match="levels of one player"):
        train(Config(mode="check", level_name="pommerman_ffa"))


def test_no_process_loads_tensorflow():
    code = """
import sys, impala.train, tests.mistaken_levels as levels
class Spy(levels.Ten):
    def pay(self, action):
        return float("tensorflow" in sys.modules)
result = impala.train.train(impala.Config(mode="check"), env_factory=Spy)
sys.exit(result.mean_return != 0 or "tensorflow" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
