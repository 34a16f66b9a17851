import pytest

from impala.actors.source import ActorSeconds
from impala.reporting.speed import (
    Clocks,
    Resources,
    SpeedSettings,
    TimeSplit,
    speed_advice,
    split_time,
)

START = Clocks(0, ActorSeconds(0, 0, 0), 0, 0, 0, 0)
# The actor spends 6 s of 10 in inference, but much of that may be waiting for a core.
LATER = Clocks(10, ActorSeconds(3, 6, 1), updating=2, trainer_cpu=8, workers_cpu=12, idle=40)
SMALL_MLP = SpeedSettings(num_actors=32, torso="mlp", mlp_sizes=(64, 64), debug=False)
EIGHT_CORES = Resources(cores=8, workers=4, threads=4, has_gpu=False)


@pytest.mark.parametrize(
    ("cores", "shares", "bottleneck", "idle"),
    [(8, [0.3, 0.6, 0.1], "inference", 4), (2, [0.6, 0.3, 0.1], "environments", 0)],
)
def test_busy_cores_are_divided_by_use_and_idle_ones_by_waiting(cores, shares, bottleneck, idle):
    split = split_time(START, LATER, cores)
    assert list(split.shares.values()) == pytest.approx(shares)
    assert (split.bottleneck, split.busy_cores, split.idle_cores) == (bottleneck, 2, idle)


@pytest.mark.parametrize(
    ("stage", "idle", "lag", "settings", "resources", "flags"),
    [
        ("environments", 4, 1, {}, {}, ["--num_workers"]),
        ("environments", 0, 1, {}, {}, []),
        ("environments", 4, 1, {}, {"workers": 32}, ["--num_actors", "--num_workers"]),
        ("environments", 4, 30, {}, {"workers": 32}, []),
        ("environments", 4, 1, {}, {"workers": 0}, []),
        ("inference", 4, 1, {}, {}, ["--num_actors"]),
        ("inference", 4, 30, {}, {}, []),
        ("inference", 4, 1, {}, {"workers": 1}, []),
        ("learner", 4, 1, {}, {}, []),
        ("learner", 4, 1, {"torso": "nature"}, {}, ["--num_threads"]),
        ("learner", 4, 1, {"torso": "nature"}, {"has_gpu": True}, []),
        ("learner", 4, 1, {"torso": "deep"}, {"threads": 8}, ["--torso=shallow"]),
        ("learner", 0, 1, {"mlp_sizes": (1024,)}, {}, ["--mlp_sizes"]),
    ],
)
def test_advice_names_only_what_can_help_here(stage, idle, lag, settings, resources, flags):
    split = TimeSplit({}, 2, idle, stage)
    advice = speed_advice(
        split, lag, SMALL_MLP._replace(**settings), EIGHT_CORES._replace(**resources)
    )
    assert [word.strip(",") for word in advice.split() if word.startswith("--")] == flags
    assert bool(advice) == bool(flags)
