"""Population-based training with Tune's real scheduler, on made-up scores."""

import json
import random
from pathlib import Path

import pytest

SEARCH = "--search={learning_rate: {low: 1e-5, high: 1e-2, log: true}, batch_size: [4, 8, 16]}"
FOUR = SEARCH, "--population=4", "--grid={learning_rate: [1e-4, 2e-4, 3e-4, 4e-4]}"


def test_the_worst_copies_the_best_and_perturbs_its_settings(simulated):
    drawn = random.getstate()
    assert simulated(*FOUR, "--generations=2", "--resample_probability=0") == 0
    first, second = simulated.state.generations
    assert [stage.parent for stage in second] == [3, 1, 2, 3]
    assert second[0].settings["learning_rate"] in (4.8e-4, 3.333e-4)
    assert [stage.settings for stage in second[1:]] == [stage.settings for stage in first[1:]]
    assert [job.seed for job in simulated.jobs[:8]] == [1, 2, 3, 4, 4, 2, 3, 4]
    assert [job.stop_at_frames for job in simulated.jobs[:8]] == [500] * 4 + [None] * 4
    assert random.getstate() == drawn


def test_the_winner_has_its_ancestors_folders_and_schedule_and_stays_in_range(simulated):
    assert simulated(*FOUR, "--generations=20", "--perturbation_factor=3") == 0
    winner = simulated.folder / "winner"
    schedule = json.loads((winner / "schedule.json").read_text())["stages"]
    rates = [stage["settings"]["learning_rate"] for stage in schedule]
    assert rates == list(map(float, (winner / "rates").read_text().split()))
    assert (
        rates[0] <= 4e-4 and rates[-1] == max(j.learning_rate for j in simulated.jobs[:-1]) == 1e-2
    )
    assert [stage["frames"] for stage in schedule] == list(range(50, 1001, 50))
    assert [path.name for path in simulated.folder.glob("generation-*")] == ["generation-020"]


def test_a_copy_does_not_share_its_parents_tracked_run(simulated):
    def score(config):
        if config.stop_at_frames:
            Path(config.logdir, "tracker.json").touch()
        return config.learning_rate

    simulated.score = score
    assert simulated(*FOUR, "--generations=2") == 0
    tracked = sorted(path.parent.name for path in simulated.folder.glob("gen*/*/tracker.json"))
    assert tracked == ["member-1", "member-2", "member-3"]


@pytest.mark.parametrize("jobs", [2, 4, 6, 12])
def test_a_resume_goes_on_as_if_nothing_had_happened(simulated, jobs):
    assert simulated(*FOUR, "--generations=3") == 0
    whole = simulated.state
    simulated.folder, simulated.jobs = simulated.folder.with_name("interrupted"), []
    simulated.interrupt_at = jobs
    assert simulated(*FOUR, "--generations=3") == 130
    assert simulated() == 0
    assert simulated.state.generations == whole.generations
    simulated.jobs = []
    assert simulated() == 0 and not simulated.jobs


def test_every_member_that_fails_starts_again_from_the_best(simulated):
    simulated.score = lambda config: 1 / (config.seed == 2 or "winner" in config.logdir)
    assert simulated(*FOUR, "--generations=2") == 0
    first, second = simulated.state.generations
    assert [bool(stage.error) for stage in first] == [True, False, True, True]
    assert [(stage.parent, stage.score) for stage in second] == [(1, 1.0)] * 4


def test_if_all_fail_the_same_command_tries_again(simulated, capsys):
    simulated.score = lambda _: 1 / 0
    assert simulated(*FOUR) == 1 and "Every member has failed" in capsys.readouterr().err
    simulated.score = lambda _: 1
    assert simulated(*FOUR) == 0 and simulated.state.winner_score == 1
