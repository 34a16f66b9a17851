"""Whom a server on loopback lets in."""

import contextlib
import json
import os
import socket
import types

import pytest

from impala.client import NetString
from impala.client.netstring import frame
from impala.remote.server import Server

TOKEN = "a secret of some length"
INIT = frame(json.dumps({"command": "init", "token": TOKEN}).encode())


def knock(client, accept_anyone=False, leaves=False):
    """Sends `init` to a new server, and returns whether it was let in, or else the reason."""
    outcomes = []

    def admit(_):
        outcomes.append(True)
        return types.SimpleNamespace(answer=lambda _: {"response": "ready"}, leave=lambda: None)

    settings = {"address": ("127.0.0.1", 0), "idle": 600, "accept_anyone": accept_anyone}
    server = Server(**settings, admit=admit, refused=lambda _, reason: outcomes.append(reason))
    with contextlib.closing(server), client:
        host = "127.0.0.1" if client.family == socket.AF_INET else "::ffff:127.0.0.1"
        client.connect((host, int(server.address.partition(":")[2])))
        client.sendall(INIT)
        if leaves:
            client.close()
        while not outcomes:
            server.poll(0.01)
        if outcomes[0] is not True and not leaves:
            assert json.loads(NetString(client).read_string())["message"] == outcomes[0]
            assert client.recv(1) == b""
    return outcomes[0]


@pytest.fixture
def strangers_socket(monkeypatch):
    """Only root can open a socket as another user. For others, the server takes another's id."""
    if (own := os.geteuid()) != 0:
        monkeypatch.setattr(os, "geteuid", lambda: own + 1)
        return socket.socket()
    os.seteuid(54321)
    try:
        return socket.socket()
    finally:
        os.seteuid(0)


def test_its_own_user_is_let_in():
    assert knock(socket.socket()) is True


@pytest.mark.skipif(not os.path.exists("/proc/net/tcp6"), reason="This kernel has no IPv6.")
def test_its_own_user_is_known_on_a_socket_of_both_families_as_java_opens():
    assert knock(socket.socket(socket.AF_INET6)) is True


@pytest.mark.parametrize("leaves", [False, True])
def test_another_user_is_refused_even_if_it_leaves_at_once(strangers_socket, leaves):
    assert "only its own user" in str(knock(strangers_socket, leaves=leaves))


def test_a_token_lets_another_user_in(strangers_socket, monkeypatch):
    monkeypatch.setenv("IMPALA_TOKEN", TOKEN)
    assert knock(strangers_socket) is True


def test_accept_anyone_lets_another_user_in(strangers_socket):
    assert knock(strangers_socket, accept_anyone=True) is True
