import csv
import json

import numpy as np
import pytest
import scipy.stats
from matplotlib.figure import Figure

from impala.plot import main
from impala.reporting.curves import draw_run
from impala.reporting.intervals import estimate, interquartile_mean
from impala.storage.folder import RunFolder


def write_lines(path, lines):
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines) + '{"fra')


def write_run(parent, seed, height, level="A$", frames=100, given=None, **settings):
    """Its returns are 0, and `height` in the second half."""
    folder = parent / str(len(list(parent.iterdir())))
    folder.mkdir()
    stored = {"format_version": 3, "seed": seed, "level_name": level, **settings}
    (folder / "config.yaml").write_text(json.dumps(stored))
    places = [{"frames": x, "seconds": x / 10} for x in range(1, frames + 1)]
    episodes = (x | {"level": level, "return": height * (2 * x["frames"] > frames)} for x in places)
    write_lines(folder / "episodes.jsonl", episodes)
    write_lines(folder / "metrics.jsonl", (x | {"entropy": -height} for x in places[9::10]))
    write_lines(folder / "starts.jsonl", [{"settings": given or {}}])
    return str(folder)


@pytest.fixture
def figures(monkeypatch):
    """Collects the figures, without the time that it takes to render them."""
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    return drawn


def compare(tmp_path, *arguments):
    outputs = f"--output={tmp_path / 'all.png'}", f"--table={tmp_path / 'new' / 'table.csv'}"
    assert main([*arguments, *outputs]) == 0
    with (tmp_path / "new" / "table.csv").open() as table:
        return list(csv.DictReader(table))


@pytest.mark.parametrize("count", range(1, 10))
def test_the_interquartile_mean_is_scipys(count):
    scores = np.random.default_rng(count).normal(size=(count, 3))
    np.testing.assert_allclose(interquartile_mean(scores, 0), scipy.stats.trim_mean(scores, 0.25))


def test_the_interval_is_scipys_with_each_level_resampled_apart():
    random = np.random.default_rng(1)
    levels = [random.normal(0, 1, 12), random.normal(5, 2, 7)]

    def pooled(*samples, axis):
        return scipy.stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    expected = scipy.stats.bootstrap(levels, pooled, method="percentile", random_state=random)
    found = estimate([runs[:, None] for runs in levels], "iqm")
    assert [*found.low, *found.high] == pytest.approx(expected.confidence_interval, abs=0.06)


def test_seeds_share_an_interval_and_other_settings_get_their_own_line(tmp_path, figures, capsys):
    runs = [write_run(tmp_path, *x, learning_rate=0.1) for x in enumerate([1, 2, 3, 4, 100])]
    runs.append(write_run(tmp_path, 1, 9, learning_rate=0.2))

    five, one = compare(tmp_path, *runs, runs[0])

    assert (five["experiment"], five["runs"], five["iqm"]) == ("learning_rate=0.1", "5", "3.0")
    assert 1 <= float(five["low"]) < 3 < float(five["high"]) < 100
    assert (one["iqm"], one["low"], one["high"]) == ("9.0", "", "")
    assert "| A$ | learning_rate=0.2 | 1 | 100 | 9 |  |" in capsys.readouterr().out
    (axes,) = figures[0].axes
    assert [line.get_ydata()[-1] for line in axes.lines] == [3, 9]
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == float(five["high"])
    labels = [text.get_text() for text in figures[0].legends[0].texts]
    assert labels == ["learning_rate=0.1 (n=5)", "learning_rate=0.2 (n=1)"]

    assert compare(tmp_path, *runs, "--statistic=mean")[0]["mean"] == "22.0"
    assert compare(tmp_path, *runs, "--metric=entropy", "--axis=seconds")[0]["iqm"] == "-3.0"
    assert [row["runs"] for row in compare(tmp_path, *runs, "--group_by=algorithm")] == ["6"]


def test_levels_are_joined_on_one_scale_whatever_their_presets_and_budgets(tmp_path, figures):
    runs = [
        write_run(tmp_path, seed, share * top, level, frames, {"algorithm": algorithm}, **settings)
        for level, top, frames in (("A", 1, 100), ("B", 1000, 200))
        for algorithm, share in (("impala", 1), ("ppo", 0.5))
        for settings in [{"algorithm": algorithm, "batch_size": int(frames * share)}]
        for seed in (1, 2)
    ]
    rows = compare(tmp_path, *runs)[-2:]
    assert {row["level"] for row in rows} == {"2 levels, min-max normalised"}
    found = [(row["experiment"], row["runs"], float(row["iqm"])) for row in rows]
    assert found == [("algorithm=impala", "4", 1), ("algorithm=ppo", "4", 0.5)]
    assert figures[0].axes[-1].lines[0].get_xydata()[-1] == pytest.approx([1, 1], abs=0.01)


def test_tests_of_atari_games_are_human_normalised(tmp_path, figures):
    for level, score in ("ALE/Pong-v5", 14.6), ("ALE/Boxing-v5", 0.1):  # Human, and random.
        test = {"format_version": 4, "frames": 100, "levels": {level: {"mean": score}}}
        with open(f"{write_run(tmp_path, 1, 0, level)}/test.json", "w") as file:
            json.dump(test, file)
    joined = compare(tmp_path, *map(str, tmp_path.iterdir()), "--metric=test_return")[-1]
    assert joined["level"] == "2 levels, human-normalised"
    assert float(joined["iqm"]) == pytest.approx(50)


def test_a_stored_run_gives_a_picture_and_a_markdown_table(tmp_path):
    outputs = f"--output={tmp_path / 'all.PNG'}", f"--table={tmp_path / 'all.md'}"
    assert main(["tests/data/format_3/run", *outputs]) == 0
    assert (tmp_path / "all.PNG").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "all.md").read_text().startswith("| level | experiment | runs | frames |")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--metric=entropi", "Did you mean entropy?"),
        ("--metric=test_return", "--mode=test"),
        ("--group_by=algoritm", "Did you mean algorithm?"),
        ("tests/data", "no config.yaml"),
    ],
)
def test_bad_input_is_named(tmp_path, capsys, flag, message):
    assert main([write_run(tmp_path, 1, 1), flag, f"--output={tmp_path / 'all.png'}"]) == 2
    assert message in capsys.readouterr().err


def test_a_runs_own_picture_shows_the_spread_and_the_signals(tmp_path, figures):
    episodes = ({"frames": x // 101, "level": "A", "return": x % 101} for x in range(303))
    write_lines(tmp_path / "episodes.jsonl", episodes)
    signals = {"explained_variance": -50, "entropy": 2, "rewarded_share": 0, "policy_lag": 7}
    write_lines(tmp_path / "metrics.jsonl", [{"frames": 2, **signals}])
    draw_run(RunFolder(tmp_path), tmp_path / "curve.png")
    returns, *others = figures[0].axes
    assert set(returns.lines[0].get_ydata()) == {50}
    assert set(returns.collections[0].get_paths()[0].vertices[:, 1]) == {10, 90}
    assert [axes.lines[0].get_ydata().item() for axes in others] == [-1, 2, 0, 7]
