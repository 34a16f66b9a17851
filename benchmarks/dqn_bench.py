"""Times DeepQAgent beside Stable-Baselines3's DQN on CartPole, in turns, on the same settings."""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from peer_trainers import venvs

BUFFER, BATCH, WIDTH, RATE, EPSILON = 1000, 32, 128, 1e-3, 0.1
WARM_UP, STEPS = 1500, 5000  # Both take a gradient step at every timed step.


def ours() -> float:
    from impala.agents import DeepQAgent, EpsilonGreedy, ModelArchitecture

    agent = DeepQAgent(
        "CartPole-v1",
        model_architecture=ModelArchitecture((WIDTH,), RATE),
        eps=EpsilonGreedy(EPSILON, decay=0),
        buffer_size=BUFFER,
        replay_buffer_samples=BATCH,
        target_update_every=100,
        gradient_clip=10,
    )

    def play(steps: int) -> None:
        while steps:
            steps -= agent.play_episode(min(steps, 500), training=True, render=False).frames

    play(WARM_UP)
    started = time.perf_counter()
    play(STEPS)
    return STEPS / (time.perf_counter() - started)


def peer() -> float:
    import torch
    from stable_baselines3 import DQN

    torch.set_num_threads(1)  # Its best on a network this small.
    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=RATE,
        buffer_size=BUFFER,
        learning_starts=BUFFER,
        batch_size=BATCH,
        train_freq=1,
        target_update_interval=100,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        policy_kwargs={"net_arch": [WIDTH]},
    ).learn(WARM_UP)
    started = time.perf_counter()
    model.learn(STEPS, reset_num_timesteps=False)
    return STEPS / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venvs", type=Path, default=venvs.default_folder())
    parser.add_argument("--only", choices=("ours", "peer"), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        return print(ours() if arguments.only == "ours" else peer())
    venvs.install(arguments.venvs, "stable-baselines3")
    pythons = {"ours": sys.executable, "peer": venvs.python(arguments.venvs, "stable-baselines3")}
    speeds: dict[str, list[float]] = {name: [] for name in pythons}
    for name in [*pythons] * 3:
        printed = subprocess.check_output([pythons[name], __file__, f"--only={name}"])
        speeds[name].append(float(printed))
    for name, own in speeds.items():
        print(f"{name}: {median(own):,.0f} steps/s ({min(own):,.0f} to {max(own):,.0f})")
    print(f"Ratio: {median(speeds['ours']) / median(speeds['peer']):.2f}")


if __name__ == "__main__":
    main()
