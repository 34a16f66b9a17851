import pytest

from impala.actors.source import ActorSeconds
from impala.reporting.reporter import Clocks, diagnose

START = Clocks(0, ActorSeconds(0, 0, 0), 0, 0, 0)
# The actor spends 6 s of 10 in inference, but much of that may be waiting for a core.
LATER = Clocks(10, ActorSeconds(3, 6, 1), updating=2, trainer_cpu=8, workers_cpu=12)


@pytest.mark.parametrize(
    ("cores", "shares", "bottleneck", "advice"),
    [
        (8, [0.3, 0.6, 0.1], "inference", "raise --num_actors"),
        (2, [0.6, 0.3, 0.1], "environments", "add cores"),
    ],
)
def test_busy_cores_are_divided_by_use_and_idle_ones_by_waiting(cores, shares, bottleneck, advice):
    diagnosis = diagnose(START, LATER, cores, policy_lag=1)
    assert list(diagnosis.shares.values()) == pytest.approx(shares)
    assert (diagnosis.bottleneck, diagnosis.busy_cores) == (bottleneck, 2)
    assert advice in diagnosis.advice


@pytest.mark.parametrize("cores", [2, 8])
@pytest.mark.parametrize("actor", [(8, 1, 1), (1, 8, 1), (1, 1, 8)])
def test_no_advice_adds_to_a_harmful_lag(cores, actor):
    later = LATER._replace(actor=ActorSeconds(*actor), workers_cpu=4, trainer_cpu=16)
    advice = diagnose(START, later, cores, policy_lag=30).advice
    assert "--num_actors" not in advice and "raise --batch_size" in advice
