import random
import socket
import subprocess
import sys
from unittest import mock

import pytest

from impala import UserError
from impala.client import AgentProxy, AgentProxyException, TrainingBase, options, wire
from impala.client.netstring import frame
from tests.pipeline import free_port


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    options.load([])
    monkeypatch.setattr("impala.client.proxy.time", clock := mock.Mock())
    return clock.sleep


def script(monkeypatch, *replies):
    """Puts a peer in every socket's place, which gives these replies: messages, or raw bytes."""
    peer = mock.Mock()
    peer.recv.side_effect = [
        frame(wire.encode(reply, wire.BINARY)) if isinstance(reply, dict) else reply
        for reply in replies
    ]
    monkeypatch.setattr(socket, "socket", lambda: peer)
    return peer


def test_importing_loads_no_tensorflow_and_reads_no_flags():
    code = "import impala.client, sys; assert not {'tensorflow', 'gymnasium'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code, "--config=absent.yaml"], check=True)


@pytest.mark.parametrize("address", ["localhost", "a:b:1", "a:port", ["localhost", 1], None])
def test_an_address_is_parsed_on_connecting(address):
    proxy = AgentProxy(address)
    with pytest.raises(AgentProxyException, match="can't parse server address"):
        proxy.connect()


def test_attempts_are_counted_and_leave_the_programs_random_alone(pauses):
    before = random.getstate()
    with pytest.raises(AgentProxyException, match="Connection refused"):
        AgentProxy(("localhost", free_port())).connect(retry=3)
    assert pauses.call_count == 2 and random.getstate() == before


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([b""], "connection closed"),
        ([b"5:ab", b""], "can't receive, net string closed"),
        ([b"x"], "can't receive, wrong net string format"),
        ([b"1234567890"], "can't receive, wrong net string format"),
        ([b"1:ab"], "wrong net string format"),
        ([TimeoutError("timed out")], "timed out"),
    ],
)
def test_a_broken_connection_is_not_used_again(monkeypatch, replies, message):
    script(monkeypatch, *replies)
    (proxy := AgentProxy("localhost:1")).connect()
    for text in message, "no connection is available.":
        with pytest.raises(AgentProxyException) as caught:
            proxy.reset()
        assert str(caught.value) == text and proxy.skt is None


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        (proxy := AgentProxy(silent.getsockname(), timeout=0.05)).connect()
        with pytest.raises(AgentProxyException, match="timed out"):
            proxy.init()


class Training(TrainingBase):
    def __init__(self):
        super().__init__()
        self.max_episodes, self.numbers = 2, []

    def episode(self, number):
        self.numbers.append(number)
        return self.agent.update(None, [0])


READY, ACTION, ERROR = {"response": "ready"}, {"response": "a", "data": 1}, {"response": "error"}


def test_a_lost_episode_is_repeated_but_not_one_whose_metric_failed(monkeypatch):
    script(monkeypatch, READY, b"", READY, ACTION, ERROR, ACTION, b"")
    (training := Training()).run()
    assert training.numbers == [0, 0, 1] and training.agent.skt is None


def test_endless_errors_end_the_run_loudly(monkeypatch, pauses):
    script(monkeypatch, *[READY, ERROR | {"message": "state has the shape"}] * 10)
    with pytest.raises(AgentProxyException, match="state has the shape"):
        Training().run()
    assert pauses.call_count == 9


def test_a_server_that_stays_away_ends_the_run(monkeypatch):
    peer = script(monkeypatch, READY, b"")
    peer.connect.side_effect = [None, *[ConnectionRefusedError()] * 10]
    with pytest.raises(AgentProxyException, match="Can't reconnect"):
        Training().run()


def test_options_come_from_flags_a_file_and_the_environment(tmp_path, monkeypatch):
    assert (options.exploit, options.environment.max_episodes) == (False, 1)
    assert options.get("environment/max_episodes", 9) == 9
    assert options.rlx_server_address == "localhost:7001" and options.is_metric_enabled("any")
    (file := tmp_path / "app.yaml").write_text(
        "\ufeffenvironment: {max-episodes: 1e3, infinite_run: 'no'}\r\n"
        "relaax-rlx-server: {bind: 'localhost:2', bind_by_env_var: SERVER}\r\n"
        "relaax-metrics-server: {enable_unknown_metrics: false, metrics: {my-own: true}}\r\n"
    )
    flags = [f"--config={file}", "--exploit", "Y", "--theirs=1"]
    options.load(flags)
    assert options.get("environment/max_episodes", 5) == 1000 and options.exploit is True
    assert options.get("environment/infinite-run") is False and options.get("a/b", 5) == 5
    assert options.is_metric_enabled("my-own") and not options.is_metric_enabled("other")
    assert options.rlx_server_address == "localhost:2"
    monkeypatch.setenv("SERVER", "localhost:3")
    for more, address in ([], "localhost:3"), (["--rlx-server-address=localhost:4"], "localhost:4"):
        options.load(flags + more)
        assert Training().agent.address == address
    with pytest.raises(UserError, match="true or false"):
        options.load(["--exploit=maybe"])
