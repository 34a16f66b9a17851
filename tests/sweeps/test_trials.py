"""Seeds, grids and Optuna's searches, on made-up scores."""

import csv
import math

import pytest

from impala.config.flags import parse_flags

GRID = "--grid={learning_rate: [1e-3, 3e-3], mlp_sizes: [[8], [8, 8]]}"
SEARCH = "--search={learning_rate: {low: 1e-6, high: 1, log: true}}"


def table(simulated):
    with (simulated.folder / "results.csv").open() as file:
        return list(csv.DictReader(file))


def nearness(config):
    return -abs(math.log10(config.learning_rate / 1e-2))


def test_a_grid_ends_with_a_table_and_a_config_confirmed_on_fresh_seeds(simulated, capsys):
    def score(config):
        luck = config.seed if config.seed < 10 else config.seed % 2
        return 1000 * config.learning_rate + len(config.mlp_sizes) + luck

    simulated.score = score
    assert simulated(GRID, "--seeds=2", "--seed=5", "--confirm_seeds=2") == 0
    rows = [(row["trial"], row["mlp_sizes"], float(row["score"])) for row in table(simulated)]
    assert rows[:2] == [("trial-003", "8,8", 10.5), ("trial-002", "8", 9.5)] and len(rows) == 4
    assert float(table(simulated)[0]["standard_error"]) == pytest.approx(0.5)
    assert [job.seed for job in simulated.jobs] == [5, 6] * 4 + [1005, 1006]
    assert "trial-003 scores 5.500 ± 0.500 over 2 runs" in capsys.readouterr().out
    best = parse_flags([f"--config={simulated.folder / 'best.yaml'}"])
    assert (best.learning_rate, best.mlp_sizes) == (3e-3, (8, 8))
    assert best == simulated.jobs[-1].replace(logdir="", seed=5)


def test_a_crash_loses_one_run_and_the_same_command_tries_it_again(simulated, capsys):
    simulated.score = lambda c: c.learning_rate / (c.seed != 2 or c.learning_rate != 3e-3)
    flags = "--grid={learning_rate: [1e-3, 3e-3]}", "--seeds=2", "--confirm_seeds=0"
    assert simulated(*flags) == 0
    assert "trial-001/seed-2 with learning_rate=0.003 has failed: " in capsys.readouterr().err
    # Its surviving seed has the higher score, which must not make it the best.
    states = [(row["trial"], row["state"], row["seeds"]) for row in table(simulated)]
    assert states == [("trial-000", "finished", "2"), ("trial-001", "failed", "1")]
    simulated.score, simulated.jobs = lambda config: config.learning_rate, []
    assert simulated(*flags) == 0
    assert [(job.learning_rate, job.seed) for job in simulated.jobs] == [(3e-3, 2)]
    assert table(simulated)[0]["trial"] == "trial-001"


@pytest.mark.parametrize("fails_from, message", [(0, "No trial has"), (1000, "not confirmed")])
def test_a_sweep_with_no_sound_result_fails(simulated, capsys, fails_from, message):
    simulated.score = lambda config: 1 / (config.seed < fails_from)
    assert simulated(GRID) == 1 and message in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--seeds=3", "--grid={level_name: [CartPole-v1, Acrobot-v1]}"])
def test_seeds_or_levels_alone_have_no_best(simulated, flag):
    assert simulated(flag) == 0
    assert len(simulated.jobs) == sum(int(row["seeds"]) for row in table(simulated)) > 1
    assert not (simulated.folder / "best.yaml").exists()


def test_a_resume_may_add_seeds_but_not_change_a_setting(simulated, capsys):
    assert simulated("--seeds=2") == 0 == simulated("--seeds=3") == simulated()
    assert [job.seed for job in simulated.jobs] == [1, 2, 3]
    stored = simulated.state
    for flag in "--seeds=2", "--discounting=0.5", "--total_environment_frames=5", GRID:
        assert simulated(flag) == 2 and "Use a new --logdir" in capsys.readouterr().err
    assert simulated.state == stored


def test_a_search_starts_from_the_given_value_homes_in_and_prunes(simulated):
    simulated.score = nearness
    assert simulated(SEARCH, "--learning_rate=1e-6", "--trials=30") == 0
    trials = simulated.state.trials
    assert trials[0].settings == {"learning_rate": 1e-6} and len(trials) == 30
    # Of random draws, a third would be within a factor of ten.
    assert sum(trial.score() > -1 for trial in trials[10:]) >= 12
    best = max(trials, key=lambda trial: trial.score())
    assert best.finished and simulated.state.confirmations[0].settings == best.settings
    pruned = [trial for trial in trials if trial.pruned]
    assert len(pruned) >= 5 and {trial.runs[0].frames for trial in pruned} <= {250, 500}
    stops = [job.stop_at_frames for job in simulated.jobs if f"{best.name}/" in job.logdir]
    assert stops == [250, 500, None]
    assert [job.stop_at_frames for job in simulated.jobs[-3:]] == [None] * 3


def test_a_trials_seeds_are_pruned_together_and_only_if_asked(simulated):
    simulated.score = nearness
    flags = SEARCH, "--grid={learning_rate: [1e-2, 2e-2, 3e-2, 4e-2, 1]}", "--trials=5", "--seeds=3"
    assert simulated(*flags) == 0
    last = simulated.state.trials[-1]
    assert last.pruned and [run.frames for run in last.runs] == [250] * 3
    simulated.folder, simulated.jobs = simulated.folder.with_name("unpruned"), []
    assert simulated(*flags, "--prune=false", "--confirm_seeds=0") == 0
    assert [job.stop_at_frames for job in simulated.jobs] == [None] * 15


def test_a_search_draws_whole_numbers_and_choices_and_outlasts_failures(simulated):
    simulated.score = lambda config: config.unroll_length / (config.mlp_sizes != (4,))
    search = "--search={unroll_length: {low: 2, high: 64, log: true}, mlp_sizes: [[4], [8, 8]]}"
    assert simulated(search, "--trials=12") == 0
    assert {job.mlp_sizes for job in simulated.jobs} == {(4,), (8, 8)}
    lengths = {trial.settings["unroll_length"] for trial in simulated.state.trials}
    assert len(lengths) > 3 and all(type(one) is int and 2 <= one <= 64 for one in lengths)


def test_an_interrupted_search_keeps_its_trials_and_can_grow(simulated):
    simulated.score, simulated.interrupt_at = nearness, 10
    assert simulated(SEARCH, "--trials=6") == 130
    before = simulated.state.trials
    assert simulated("--trials=8") == 0
    trials = simulated.state.trials
    assert [t.settings for t in trials[: len(before)]] == [t.settings for t in before]
    assert len({trial.settings["learning_rate"] for trial in trials}) == 8
    jobs = [(job.logdir, job.stop_at_frames) for job in simulated.jobs]
    assert len(jobs) == len(set(jobs))
