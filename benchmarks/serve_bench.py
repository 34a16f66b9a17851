"""Times a training server beside an echo server, with the same framing, payloads and clients.

One process plays all the clients. Each encodes an update, sends it, and decodes the reply.
"""

import argparse
import asyncio
import contextlib
import selectors
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from peer_trainers.process_tree import Command, ProcessTree, launch
from peer_trainers.trainers import our_command

from impala.client import AgentProxy, wire
from impala.client.netstring import frame, take_frame

EPISODE_STEPS = 200
WARM_UP_SECONDS = 2.0
# Sending the request back would slow the clients, which decode it, and so flatter us.
REPLY = frame(wire.encode({"response": "action", "data": 1}, wire.BINARY))
STATES = np.random.default_rng(0).standard_normal((1000, 4), np.float32)


class Echo(asyncio.BufferedProtocol):
    """Reads as the server does, decodes nothing, and answers each frame with one like ours."""

    chunk = memoryview(bytearray(2**18))

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.buffer = transport, bytearray()

    def get_buffer(self, _: int) -> memoryview:
        return self.chunk

    def buffer_updated(self, size: int) -> None:
        self.buffer += self.chunk[:size]
        while take_frame(self.buffer) is not None:
            self.transport.write(REPLY)


async def echo(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Echo, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


class Client:
    def __init__(self, port: int, is_ours: bool) -> None:
        proxy = AgentProxy(("127.0.0.1", port))
        proxy.connect(retry=30)
        if is_ours:
            proxy.init()
        self.socket, self.transport, self.steps = proxy.skt, proxy.transport, 0

    def ask(self) -> None:
        step, self.steps = self.steps % EPISODE_STEPS, self.steps + 1
        request = {"command": "update", "reward": 1.0 if step else None}
        request |= {"state": STATES[self.steps % len(STATES)], "terminal": False}
        self.asked = time.perf_counter()
        self.transport.write_string(wire.encode(request, wire.BINARY))

    def hear(self) -> float:
        reply = wire.decode(self.transport.read_string(), wire.BINARY)
        assert reply.get("response") != "error", reply
        return time.perf_counter() - self.asked


def play(selector: selectors.BaseSelector, seconds: float) -> list[float]:
    latencies, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        for key, _ in selector.select(1):
            latencies.append(key.data.hear())
            key.data.ask()
    return latencies


@contextlib.contextmanager
def connected(count: int, is_ours: bool) -> Iterator[tuple[selectors.BaseSelector, ProcessTree]]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        flags = {"level_name": "remote", "serve": port, "logdir": f"{folder}/run"}
        flags |= {"observation_space": "{shape: [4]}", "action_space": "{n: 2}"}
        echoing = Command([sys.executable, str(Path(__file__).absolute()), f"--echo={port}"])
        command = our_command(flags) if is_ours else echoing
        with launch(command, Path(folder, "log")) as tree, selectors.DefaultSelector() as selector:
            clients = [Client(port, is_ours) for _ in range(count)]
            for client in clients:
                selector.register(client.socket, selectors.EVENT_READ, client)
                client.ask()
            play(selector, WARM_UP_SECONDS)
            yield selector, tree
            for client in clients:
                client.socket.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 64, 500])
    parser.add_argument("--seconds", type=float, default=5, help="of a turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--hold_seconds", type=float, default=120, help="with the most clients")
    parser.add_argument("--echo", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.echo:
        return asyncio.run(echo(arguments.echo))
    print("| Clients | Server | Actions/s | Range | Median, ms | 99%, ms | Of echo |")
    for count in arguments.clients:
        turns: dict[bool, list[list[float]]] = {False: [], True: []}
        for is_ours in [*turns] * arguments.turns:
            with connected(count, is_ours) as (selector, _):
                turns[is_ours].append(play(selector, arguments.seconds))
        rates = {key: [len(t) / arguments.seconds for t in own] for key, own in turns.items()}
        for is_ours, own in rates.items():
            middle, tail = 1000 * np.percentile(np.concatenate(turns[is_ours]), [50, 99])
            print(
                f"| {count} | {'impala' if is_ours else 'echo'} | {median(own):,.0f} | "
                f"{min(own):,.0f} to {max(own):,.0f} | {middle:.2f} | {tail:.2f} | "
                f"{median(own) / median(rates[False]):.2f} |",
                flush=True,
            )
    if arguments.hold_seconds:
        with connected(count := max(arguments.clients), True) as (selector, tree):
            sizes = []
            for _ in range(6):
                play(selector, arguments.hold_seconds / 6)
                sizes.append(f"{tree.own_megabytes():.0f}")
        print(f"MB without libraries, holding {count} clients: {', '.join(sizes)}")


if __name__ == "__main__":
    main()
