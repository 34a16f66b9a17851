"""Trains on 16 remote CartPole clients, while some are killed and the server is restarted once."""

import argparse
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from peer_trainers.journal import Tail
from peer_trainers.process_tree import CHECKOUT
from peer_trainers.trainers import our_command

CLIENTS, TARGET = 16, 400
KILL_SECONDS = 10  # Between two.
RESTART_FRAMES = 30_000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cap_seconds", type=float, default=900)
    arguments = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = "{}:{}".format(*unused.getsockname())
    example = CHECKOUT / "examples/remote_gymnasium.py"
    client = [sys.executable, example, "CartPole-v1", f"--rlx-server-address={address}"]
    with tempfile.TemporaryDirectory() as folder:
        flags = {"level_name": "remote", "spaces_from": "CartPole-v1", "serve": address}
        flags |= {"logdir": folder, "seed": arguments.seed, "target_return": TARGET}
        command = our_command(flags | {"max_seconds": arguments.cap_seconds}).arguments
        server, started = subprocess.Popen(command, cwd=CHECKOUT), time.monotonic()
        clients = [subprocess.Popen(client, stderr=subprocess.DEVNULL) for _ in range(CLIENTS)]
        log, episodes, kills, restarts = Tail(Path(folder, "episodes.jsonl")), [], 0, 0
        try:
            while server.poll() is None:
                time.sleep(1)
                episodes += log.read()
                if episodes and episodes[-1]["seconds"] > (kills + 1) * KILL_SECONDS:
                    victim = clients.pop(random.randrange(CLIENTS))
                    victim.kill()
                    victim.wait()
                    clients.append(subprocess.Popen(client, stderr=subprocess.DEVNULL))
                    kills += 1
                if episodes and episodes[-1]["frames"] > RESTART_FRAMES and not restarts:
                    server.terminate()
                    server.wait()
                    server, restarts = subprocess.Popen(command, cwd=CHECKOUT), 1
            alive = sum(process.poll() is None for process in clients)
        finally:
            for process in (server, *clients):
                process.kill()
                process.wait()
        episodes += log.read()
    mean = fmean(episode["return"] for episode in episodes[-100:])
    print(
        f"A mean of {mean:.0f} after {episodes[-1]['frames']:,} frames and "
        f"{time.monotonic() - started:.0f} s, with {kills} clients killed, {restarts} restart and "
        f"{alive} clients alive at the end."
    )
    return int(mean < TARGET or not (kills and restarts))


if __name__ == "__main__":
    sys.exit(main())
