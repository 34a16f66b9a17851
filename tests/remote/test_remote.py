"""Real clients on real sockets, against the actor and against whole runs."""

import contextlib
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from impala import Config, UserError, launch, load
from impala.client import AgentProxy, AgentProxyException, NetString, wire
from impala.client.netstring import frame
from impala.remote.requests import BadRequest, StateReader
from impala.remote.setup import declared_space
from impala.train import train
from tests.pipeline import events_in, free_port, latest, network_of, pipeline, read_lines
from tests.processes import wait_until

REMOTE = {"level_name": "remote", "observation_space": {"shape": [2]}, "action_space": {"n": 3}}
TOKEN = "a secret of some length"


class Served:
    """An actor at work, whose batches are kept."""

    def __init__(self, port, trainer, pool):
        self.port, self.trainer, self.pool, self.batches = port, trainer, pool, []

    def client(self, exploit=False, **options):
        proxy = AgentProxy(("127.0.0.1", self.port), timeout=60, **options)
        proxy.connect()
        assert proxy.init(exploit) == "ready"
        return proxy

    def raw(self):
        return NetString(socket.create_connection(("127.0.0.1", self.port), timeout=60))

    def transitions(self):
        """Returns (state's name, reward, the next state's name or None at the end) of each."""
        return sorted(
            (
                steps.observation[t, b, 0],
                steps.reward[t + 1, b],
                None if steps.terminated[t + 1, b] else steps.observation[t + 1, b, 0],
            )
            for _, steps, _ in self.batches.copy()
            for t, b in np.argwhere(steps.valid[1:])
        )

    def expect(self, *transitions):
        wait_until(lambda: len(self.transitions()) >= len(transitions), 30)
        assert self.transitions() == list(transitions)


@contextlib.contextmanager
def serving(logdir, **settings):
    port, stop = free_port(), threading.Event()
    settings = REMOTE | {"serve": f":{port}", "unroll_length": 4, "batch_size": 2} | settings
    with pipeline(logdir, **settings) as (trainer, pool, _), ThreadPoolExecutor() as threads:
        served = Served(port, trainer, pool)

        def act():
            while not stop.is_set():
                served.batches += [
                    trainer.source.read("default", one) for one in trainer.actor.act()
                ]

        acting = threads.submit(act)
        try:
            wait_until(lambda: is_listening(port))
            yield served
        finally:
            stop.set()
        acting.result()
        assert pool.restarts == 0


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("run"), core="lstm", core_size=8, num_actors=4) as served:
        yield served


@pytest.fixture
def server(shared_server):
    with contextlib.closing(shared_server.raw().skt):
        wait_until(lambda: shared_server.pool.clients == 0)
    time.sleep(0.5)  # For the batch of whoever left last.
    shared_server.batches.clear()
    shared_server.pool.episodes.clear()
    shared_server.pool.lost_episodes.clear()
    return shared_server


def play(proxy, *steps):
    """A step is (reward, state's name), and terminal if that is None."""
    return [proxy.update(r, None if s is None else [s, 0.5], s is None) for r, s in steps]


@pytest.mark.parametrize("dialect", wire.DIALECTS)
def test_endings_truncations_and_resets_become_the_right_transitions(server, dialect):
    proxy = server.client(dialect=dialect)
    *actions, last = play(proxy, (None, 1), (10, 2), (20, None))
    assert {type(action) for action in actions} == {int} and last is None
    play(proxy, (None, 3), (30, 4), (None, 5), (50, 6))
    assert proxy.reset() == "done"
    play(proxy, (99, 7), (70, None), (None, 8), (80, 9))
    proxy.disconnect()
    server.expect((1, 10, 2), (2, 20, None), (3, 30, 4), (5, 50, 6), (7, 70, None), (8, 80, 9))
    episodes = [(episode.episode_return, episode.length) for episode in server.pool.episodes]
    assert episodes == [(30, 2), (30, 1), (50, 1), (70, 1)]
    wait_until(lambda: server.pool.clients == 0)
    assert list(server.pool.lost_episodes.elements()) == [(0,)]  # The one in which it left.


def test_a_stalled_client_holds_nobody_up_and_loses_nothing(server):
    slow, half, quick = server.client(), server.client(), server.client()
    play(slow, (None, 1), (10, 2))
    half.skt.sendall(b"500:half a frame")
    play(quick, (None, 5), (50, None))
    server.expect((1, 10, 2), (5, 50, None))
    play(slow, (20, 3))
    for proxy in slow, half, quick:
        proxy.disconnect()
    server.expect((1, 10, 2), (2, 20, 3), (5, 50, None))


def test_exploiting_clients_never_reach_the_learner(server):
    proxy = server.client(exploit=True)
    play(proxy, (None, 1), *[(10, 2)] * 12, (10, None))
    proxy.init()
    play(proxy, (None, 3), (30, 4))
    proxy.disconnect()
    server.expect((3, 30, 4))
    assert not server.pool.episodes


def test_each_connection_has_its_own_memory_and_gets_its_own_actions(server):
    def visit(name):
        with contextlib.closing((proxy := server.client()).skt):
            states = [name + step / 32 for step in range(7)]
            actions = play(proxy, (None, states[0]), *((1, state) for state in states[1:]))
        return dict(zip(states[:-1], actions, strict=False))

    with ThreadPoolExecutor(2) as threads:  # Twelve visitors take turns in four rows.
        told = {k: v for visited in threads.map(visit, range(12)) for k, v in visited.items()}
    wait_until(lambda: len(server.transitions()) == len(told), 30)
    for state, steps, decisions in server.batches:
        replayed = network_of(server.trainer).unroll(steps, state).policy
        again = replayed.log_probability(decisions.action).numpy()
        for t, b in np.argwhere(steps.valid[1:]):
            assert told[steps.observation[t, b, 0]] == decisions.action[t, b]
            assert steps.last_action[t + 1, b] == decisions.action[t, b]
            assert steps.first[t, b] == (steps.observation[t, b, 0] % 1 == 0)
            assert again[t, b] == pytest.approx(decisions.log_probability[t, b], abs=1e-6)


def test_a_bad_update_is_named_and_never_trained_on(server):
    proxy = server.client()
    play(proxy, (None, 1), (10, 2))
    for arguments, message in [
        ((1, [1, 2, 3]), r"shape \(3,\), but must have \(2,\)"),
        ((1, [[1], 2]), "wrong shape"),
        ((1, [1, np.nan]), "state has a value that is NaN"),
        ((1, [1, 1e300]), "infinite or beyond"),
        ((1, [1, "2"]), "only numbers"),
        ((1, None), "only numbers"),
        (("0.5", [1, 2]), "reward must be a number, not the text '0.5'"),
        ((np.nan, [1, 2]), "reward is NaN"),
        ((1, [1, 2], "maybe"), "terminal must be true or false"),
    ]:
        with pytest.raises(AgentProxyException, match=message):
            proxy.update(*arguments)
    for request, message in ({"command": "update"}, "reward"), ({"command": np.ones(2)}, "unknown"):
        with pytest.raises(AgentProxyException, match=message):
            proxy._exchange(request)
    assert proxy.update(20, [3, 0], "False") in range(3)
    play(proxy, (30, 4))
    proxy.disconnect()
    server.expect((1, 10, 2), (3, 30, 4))


def test_an_episode_with_a_refused_update_is_lost_and_gets_no_score(server):
    proxy = server.client()
    play(proxy, (None, 1), (10, 2))
    with pytest.raises(AgentProxyException, match=r"It is \[7\], and its space is Box"):
        proxy.update(-100, [7])
    play(proxy, (10, None), (None, 3), (30, None))
    proxy.disconnect()
    wait_until(lambda: server.pool.episodes and server.pool.clients == 0)
    assert [episode.episode_return for episode in server.pool.episodes] == [30]
    assert list(server.pool.lost_episodes.elements()) == [(0,)]


def test_a_time_limit_cuts_a_clients_episode_and_bounds_are_warned_of(tmp_path, caplog):
    settings = {"observation_space": {}, "spaces_from": "CartPole-v1", "max_episode_steps": 2}
    with serving(tmp_path, **settings) as server:
        proxy = server.client()
        for reward, name in (None, 1), (10, 2), (20, 3), (30, 5), (40, 6):
            assert proxy.update(reward, [name, 0, 0, 0]) in range(3)
        proxy.disconnect()
        server.expect((1, 10, 2), (2, 20, 3), (3, 30, 5), (5, 40, 6))
    assert [(episode.episode_return, episode.length) for episode in server.pool.episodes] == [
        (30, 2),
        (70, 2),
    ]
    assert not server.pool.lost_episodes
    steps = [batch.steps for batch in server.batches]
    assert {name for one in steps for name in one.observation[one.truncated, 0]} == {3, 6}
    assert not any(one.terminated.any() for one in steps)
    (warning,) = (text for text in caplog.messages if "beyond its bounds" in text)
    assert "[5. 0. 0. 0.]" in warning and "Box([-4.8" in warning


def test_a_state_whose_mask_allows_nothing_is_refused():
    space = declared_space("", {"parts": {"action_mask": {"shape": [2]}}})
    read = StateReader(space, "action_mask", declared_space("", {"n": 2}))
    assert read({"action_mask": [0, 1]})[0].tolist() == [0, 1]
    with pytest.raises(BadRequest, match="forbids every option"):
        read({"action_mask": [0, 0]})


def test_limits_refuse_one_client_alone(server):
    bystander, *others = (server.client() for _ in range(4))
    with pytest.raises(AgentProxyException, match="limit of 4 clients"):
        server.client()
    for sent, message in (b"99999999:", "over the limit"), (frame(b"\x01\0\0\0?"), "ends within"):
        (proxy := others.pop()).skt.sendall(sent)
        assert message in wire.decode(proxy.transport.read_string(), wire.BINARY)["message"]
        assert proxy.skt.recv(1) == b""
    for name, message in ("x" * 129, "128 characters"), ("one more", "64 names"):
        for number in range(64):
            others[0].metrics.scalar(f"name {number}", 1)
        with pytest.raises(AgentProxyException, match=message):
            others[0].metrics.scalar(name, 1)
    stranger = server.raw()
    bad_init = frame(b'{"command": "init", "exploit": "yes"}')
    stranger.skt.sendall(bad_init + frame(b'{"command": "reset"}') + b"5000:")
    replies = [json.loads(stranger.read_string())["message"] for _ in range(3)]
    assert "exploit must be" in replies[0] and replies[1] == "Send init first."
    assert "limit of 4,096" in replies[2]
    bystander.metrics.histogram("tiny", [0, 1e-322])
    assert play(bystander, (None, 1))[0] in range(3)
    for proxy in bystander, *others:
        proxy.disconnect()


def test_images_box_actions_a_token_and_the_idle_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("IMPALA_TOKEN", TOKEN)
    settings = {
        "observation_space": {"shape": [36, 40, 3], "dtype": "uint8"},
        "action_space": {"shape": [2], "low": -1, "high": [1, 2]},
    }
    with serving(tmp_path, **settings, client_idle_seconds=3) as server:
        with pytest.raises(AgentProxyException, match="token is wrong"):
            server.client(token="another")
        proxy, pixels = server.client(), np.arange(36 * 40 * 3).astype(np.uint8).reshape(36, 40, 3)
        action = proxy.update(None, Image.fromarray(pixels))
        assert (action.shape, action.dtype) == ((2,), np.float32)
        proxy._exchange({"command": "init", "lists": True})
        assert isinstance(proxy.update(None, Image.fromarray(pixels)), list)
        proxy.update(1, pixels)
        assert b"No request came for 3 s" in proxy.transport.read_string()
        wait_until(lambda: server.batches)
    assert (server.batches[0].steps.observation[:2, 0] == pixels).numpy().all()


@pytest.mark.parametrize(
    ("space", "state", "expected"),
    [
        ({"shape": [1]}, [], [0]),
        ({"SHAPE": 1}, 2.5, [[2.5]]),
        ({"shape": [1, 2, 1]}, [[1, 2]], [[[[1], [2]]]]),
        ({"parts": {"b": {"n": 3}, "a": {"nvec": [2]}}}, {"a": [1], "b": 2.0, "c": ""}, [[1], 2]),
        ({"parts": {"a": {"n": 3}}}, [1], "state/a is missing"),
        ({"shape": [2]}, np.array([1, np.nan]), "NaN"),
        ({"shape": [1], "dtype": "float16"}, [1e5], "beyond"),
        ({"shape": [1]}, np.zeros(2**17), "over 65,536 values"),
        ({"n": 3}, 3, "from 0 to 2"),
        ({"n": 3}, 10**30, "beyond"),
        ({"shape": [1], "dtype": "uint8"}, [0.5], "whole numbers"),
    ],
)
def test_a_state_is_read_as_its_space_says(space, state, expected):
    read = StateReader(declared_space("observation_space", space))
    if isinstance(expected, str):
        with pytest.raises(BadRequest, match=expected):
            read(state)
    else:
        assert [np.asarray(part).tolist() for part in read(state)] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"serve": "0.0.0.0:7001"}, "Set IMPALA_TOKEN"),
        ({"serve": "localhost:port"}, "--serve takes"),
        ({"action_space": {}}, "--spaces_from"),
        ({"action_space": {"n": 0}}, "action_space is"),
        ({"action_space": {"size": 2}}, "describe no space"),
        ({"spaces_from": "remote"}, "Name one that can start"),
        ({"eval_every": 10}, "cannot apply"),
        ({"level_name": "CartPole-v1"}, "no effect"),
    ],
)
def test_a_bad_setting_is_refused(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(Config(**REMOTE | {"serve": ":0"} | settings, logdir=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_doom_scenario_lends_only_its_screen(tmp_path):
    settings = {"serve": ":0", "spaces_from": "doom_health_gathering", "logdir": tmp_path}
    setup = launch.prepare(Config(level_name="remote", **settings))
    assert setup.spaces["default"].observation.shape == (72, 96, 3)


def test_a_port_in_use_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="in use"):
        train(Config(**REMOTE, serve=f":{taken.getsockname()[1]}", logdir=tmp_path))


def bandit(port, everyone=None):
    """Never sends terminal, and returns its rewards once the server has gone."""
    wait_until(lambda: is_listening(port))
    proxy, rewards = AgentProxy(("127.0.0.1", port)), []
    proxy.connect()
    proxy.init()
    if everyone:  # Or the first few could finish the run before the last has connected.
        everyone.wait(60)
    proxy.metrics.scalar("scale", 2.5, x=7)
    proxy.metrics.histogram("spread", np.arange(10))
    with contextlib.suppress(AgentProxyException):
        for cue in np.random.default_rng(0).integers(2, size=10**5):
            rewards.append(float(proxy.update(None, [cue, 1 - cue]) == cue))
            proxy.update(rewards[-1], [0, 0])
    return rewards


def test_it_learns_a_bandit_then_serves_it_without_learning(tmp_path, monkeypatch):
    monkeypatch.setenv("IMPALA_TOKEN", TOKEN)
    run = Config(serve=f":{(port := free_port())}", logdir=tmp_path)
    settings = {"learning_rate": 0.01, "unroll_length": 8, "batch_size": 8, "discounting": 0}
    with ThreadPoolExecutor(8) as threads:
        threads.map(bandit, [port] * 8, [threading.Barrier(8)] * 8)
        result = train(
            run.replace(**REMOTE, **settings, target_return=0.95, total_environment_frames=2e4)
        )
    assert "Reached" in result.reason
    assert read_lines(tmp_path / "metrics.jsonl")[-1]["clients"] == 8
    events = events_in(tmp_path)
    assert events.Tensors("client/scale")[0].step == 7 and events.Tensors("client/spread")
    assert load(tmp_path).act([1, 0], greedy=True) == 1
    before = latest(tmp_path).progress
    with ThreadPoolExecutor() as threads:
        threads.submit(bandit, port)
        result = train(run.replace(mode="test", test_num_episodes=100, greedy=True))
    assert result.test["levels"]["remote"]["returns"] == [1] * 100
    assert latest(tmp_path).progress == before
    assert events_in(next((tmp_path / "served").iterdir())).Tensors("client/scale")
    assert not any(TOKEN.encode() in file.read_bytes() for file in tmp_path.rglob("*.*"))
