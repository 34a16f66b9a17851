"""The benchmarks' arithmetic, on made-up records."""

import importlib
import json
from pathlib import Path

import pytest


@pytest.fixture
def peer_trainers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return lambda name: importlib.import_module(f"peer_trainers.{name}")


def test_a_window_skips_the_warm_up_and_ends_on_an_update(peer_trainers):
    updates = [{"time": time} for time in (0, 1, 4, 6, 8, 10, 12, 14)]
    window = peer_trainers("throughput").window
    assert window(updates, seconds=7) == ({"time": 4}, {"time": 12})
    assert window(updates, seconds=11) is None


def test_a_target_needs_a_hundred_episodes(peer_trainers):
    curve = peer_trainers("time_to_target").Curve(target=10)
    curve.extend([{"return": 50, "seconds": n, "frames": n} for n in range(1, 200)])
    assert curve.reached and curve.points[-1] == (100, 100, 50)


def test_a_miss_counts_as_slower_than_any_hit(peer_trainers):
    def run(trainer, seconds):
        task = {"workload": "doom", "target": 70, "cap_seconds": 100, "frames": 1}
        return {"trainer": trainer, "seconds": seconds, "reached": seconds < 100, **task}

    results = peer_trainers("results").resume(Path("absent.json"))
    results["runs"] = [run("impala", 20), *(run("sb3-ppo", seconds) for seconds in (10, 100, 100))]
    table = peer_trainers("tables").learning_table(results)
    assert "| under 0.20 |" in table and "| not reached | 10, over 100, over 100 |" in table


def test_a_soak_that_is_cut_short_still_shows_its_samples(peer_trainers, monkeypatch, capsys):
    tree = peer_trainers("process_tree")
    soak, sizes = importlib.import_module("soak"), iter(range(100, 900, 100))

    def watch(self, seconds):
        if (size := next(sizes, None)) is None:
            raise tree.RunError("exited with status 143")
        monkeypatch.setattr(self, "own_megabytes", lambda: size)
        return True

    monkeypatch.setattr(tree.ProcessTree, "watch", watch)
    monkeypatch.setattr(soak, "Command", lambda _: tree.Command(["true"]))
    with pytest.raises(tree.RunError):
        soak.main()
    assert "| 750 |" in capsys.readouterr().out
    assert soak.report([(second, 500.0, 40) for second in range(8)])
    assert not soak.report([(second, 500.0, 40 + second) for second in range(8)])


def test_rllib_needs_a_wrapper_of_its_own_or_ours(peer_trainers):
    job = peer_trainers("job").Job("pong", "run", 1, 2, False, {})
    command = peer_trainers("trainers").peer_command
    with pytest.raises(ValueError, match="wrapper"):
        command("rllib", job, Path("peers"))
    assert command("rllib", job, Path("peers"), ["confine"]).wrapper == ["confine"]
    # A wrapper's exit status fails the run, and RLlib's own is 1 once its workers are killed.
    assert not command("rllib", job, Path("peers"), guarded=True).wrapper


def test_peers_on_envpool_have_a_ratio_of_their_own(peer_trainers):
    speeds = {"impala-float32": 600, "impala": 900, "limit": 800, "sbx": 200, "sb3-envpool": 300}
    common = {"workload": "pong", "layout": {}, "seed": 1, "began": ""}
    results = peer_trainers("results").resume(Path("absent.json"))
    results["runs"] = [{"trainer": k, "steps_per_second": v, **common} for k, v in speeds.items()]
    table = peer_trainers("tables").speed_tables(results)
    assert "| impala, float32 | 600 | 600 to 600 | 1 | 3.00 | 2.00 | 75% |" in table
    assert "| impala, bfloat16 | 900 | 900 to 900 | 1 | 4.50 | 3.00 |  |" in table


def test_a_ratio_compares_runs_of_the_same_round(peer_trainers):
    results = peer_trainers("results").resume(Path("absent.json"))
    common = {"workload": "hopper", "layout": {}, "began": ""}
    results["runs"] = [
        {"trainer": trainer, "seed": seed, "steps_per_second": speed, **common}
        for trainer, speeds in {"impala": (20, 30, 80), "sbx": (10, 30, 40)}.items()
        for seed, speed in enumerate(speeds, 1)
    ]
    assert "| impala | 30 | 20 to 80 | 3 | 2.00 |" in peer_trainers("tables").speed_tables(results)


def test_a_stopped_benchmark_goes_on_and_repeats_the_closest_peers(
    peer_trainers, monkeypatch, tmp_path
):
    peers, made = importlib.import_module("peers"), []
    speeds = {"impala": 9, "sb3-a2c": 4, "sbx": 1, "sb3-envpool": 20}

    def run_once(_, workload, trainer, layout, seed):
        made.append((trainer, seed))
        run = {"workload": workload, "trainer": trainer, "layout": layout, "seed": seed}
        return run | {"steps_per_second": speeds[trainer]}

    monkeypatch.setattr(peers, "run_once", run_once)
    monkeypatch.setattr(peers.venvs, "install", lambda *_: None)
    flags = "--workloads hopper --ours impala --peers sb3-a2c sbx sb3-envpool --repeats 2"
    flags += f" --layouts 1 --closest 0.5 --resume --stop_after 1e-9 --results {tmp_path}/r.json"
    monkeypatch.setattr("sys.argv", ["peers.py", *flags.split()])
    for calls in range(1, 12):
        assert peers.main() == 0
        assert len(made) == min(calls, 9)
    repeated = [(name, seed) for seed in (1, 2) for name in ("impala", "sb3-a2c", "sb3-envpool")]
    assert made == [("sb3-a2c", 0), ("sbx", 0), ("sb3-envpool", 0), *repeated]
    assert "| SBX PPO | 1 | 1 to 1 | sweep |" in (tmp_path / "r.md").read_text()


def test_the_suite_counts_a_peer_that_misses_as_its_time_limit(peer_trainers):
    def runs(task, trainer, *outcomes):
        common = {"workload": task, "trainer": trainer, "cap_seconds": 100}
        return [common | {"seconds": seconds, "reached": hit} for seconds, hit in outcomes]

    made = runs("a", "impala", (10, True), (20, True), (5, False))
    made += runs("a", "zoo-ppo", (30, False)) + runs("a", "zoo-sbx-ppo", (40, True))
    made += runs("b", "impala", (8, True)) + runs("b", "zoo-ppo", (103, False))
    made += [*runs("c", "impala", (1, True)), {"workload": "c", "trainer": "zoo-ppo", "error": ""}]
    assert peer_trainers("tables").suite_table({"runs": made}).splitlines()[2:] == [
        "| a | 20 | zoo-sbx-ppo | 40 | 0.50 |",
        "| b | 8 | zoo-ppo | over 100 | 0.08 |",
        "",
        "Geometric mean of the 2 ratios: 0.20",
    ]


def test_a_peer_is_stopped_once_it_cannot_be_the_best_or_is_far_behind(peer_trainers):
    def cap(*outcomes):
        keys = "trainer", "seconds", "reached"
        runs = [{"workload": "a", **dict(zip(keys, one, strict=True))} for one in outcomes]
        return peer_trainers("tables").peer_cap({"runs": runs}, "a", "zoo-ppo", patience=4)

    ours = ("impala", 10, True), ("impala", 20, True), ("impala", 5, False)
    assert cap(*ours) == cap(*ours, ("zoo-sbx-ppo", 30, False), ("zoo-ppo", 30, True)) == 80
    assert cap(*ours, ("zoo-sbx-ppo", 30, True)) == 30
    assert cap() == cap(("impala", 5, False)) == float("inf")


def test_the_table_of_scores_has_a_row_for_each_trainer(peer_trainers):
    run = {"workload": "task", "seed": 1, "seconds": 2, "frames": 3, "target": "4"}
    runs = [run | {"trainer": name, "scores": {"mean": 5}} for name in ("zoo-ppo", "impala")]
    results = {"setup": {"cpu": "any", "cores": 2, "bfloat16": False}, "runs": runs}
    table = peer_trainers("tables").scores_table(results)
    assert table.index("| task | impala |") < table.index("| task | zoo-ppo |")


@pytest.mark.parametrize(
    ("later", "kept"), [([10] * 200, 1), ([10] * 50 + [4] * 100, 0.4), ([9] * 30, 0.9)]
)
def test_only_episodes_after_the_target_can_be_a_collapse(
    peer_trainers, tmp_path, monkeypatch, later, kept
):
    scored = peer_trainers("scored")
    monkeypatch.setattr(scored, "_run", lambda _: "")
    lines = [json.dumps({"frames": i, "return": x}) for i, x in enumerate([0] * 100 + later, 1)]
    (tmp_path / "episodes.jsonl").write_text("\n".join(lines))
    assert scored._share_kept(tmp_path, 100, 10) == pytest.approx(kept)
