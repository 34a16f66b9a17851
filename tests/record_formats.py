"""Adds a tiny sample of each format version that tests/data lacks. It never replaces one."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from impala import Config, agents
from impala.agents.cycle_runner import STATE_FORMAT_VERSION
from impala.agents.experiment import EXPERIMENT_FORMAT_VERSION
from impala.agents.stored import AGENT_FORMAT_VERSION
from impala.runs.export import EXPORT_FORMAT_VERSION
from impala.storage.folder import FORMAT_VERSION
from impala.storage.sweeps import SWEEP_FORMAT_VERSION
from impala.sweeps.start import run_sweep
from impala.train import train
from tests import samples

DATA = Path(__file__).resolve().parent / "data"
_TINY = {"mlp_sizes": [4], "core": "lstm", "core_size": 4, "normalize_observations": True}
_TINY |= {"num_actors": 4, "batch_size": 2, "unroll_length": 8, "test_num_episodes": 4}


def record_run(folder):
    settings = {"level_name": "CartPole-v1", "total_environment_frames": 330, **_TINY}
    settings |= {"learning_rate": 1e-5}  # More, and a bias would decide every action.
    train(Config(logdir="run", **settings))
    acted = samples.run_acts("run", samples.OBSERVATIONS)
    # No run reads these two, and the first names this machine's paths.
    shutil.copytree("run", folder / "run", ignore=shutil.ignore_patterns("starts.jsonl", "*.png"))
    config = folder / "run" / "config.yaml"
    config.write_text(config.read_text().replace(str(Path("run").absolute()), "run"))
    write_acts(
        folder, {"observations": samples.OBSERVATIONS.astype(float).round(2).tolist()} | acted
    )


def record_export(folder):
    run = DATA / f"format_{FORMAT_VERSION}"
    train(Config(mode="export", logdir=shutil.copytree(run / "run", "run")))
    shutil.copytree("run/export", folder / "export")
    write_acts(folder, {"run": run.name, "steps": samples.export_acts(folder / "export")})


def record_agents(folder):
    cartpole = {"env_spec": "CartPole-v1", "seed": 0}
    network = cartpole | {"model_architecture": agents.ModelArchitecture((8,), 1e-4)}
    normalizers = "gymnasium.wrappers:NormalizeObservation", "gymnasium.wrappers:NormalizeReward"
    team = {"hidden_layers": (4,), "batch_size": 4, "seed": 0}
    kinds = [
        agents.RandomAgent(**cartpole),
        agents.TabularQAgent(env_spec="CliffWalking-v1", seed=0),
        agents.LinearQAgent(**cartpole, features_per_gamma=4, final_reward=-50),
        agents.DeepQAgent(**network, buffer_size=8, env_wrappers=normalizers),
        agents.ReinforceAgent(**network),
        agents.ActorCriticAgent(**network),
        agents.PPOAgent(**network, horizon=8, mini_batch_size=4, optimization_epochs=1),
        agents.MADDPGAgent(4, 1, 2, **team),
        agents.IQLAgents(4, 2, 2, **team),
    ]
    acted = {}
    for agent in kinds:
        samples.learn_a_little(agent)
        agent.to_data().write(folder / f"{type(agent).__name__}.agent")
        acted[type(agent).__name__] = actions = samples.agent_acts(agent)
        assert len(np.unique(actions)) > 1, f"Any weights might make {agent.name} act so."
    write_acts(folder, acted)


def record_experiment(folder):
    options = {"n_episodes": 4, "max_episode_steps": 40}
    experiment = agents.AgentExperiment(agents.LinearQAgent, _TinyLinearQ(), "tiny", 3, 1, options)
    experiment.run()
    experiment.save(folder / "experiment")
    write_acts(folder, samples.experiment_acts(experiment))


class _TinyLinearQ:
    """Its second repeat fails."""

    def __init__(self):
        self._levels = iter(["CartPole-v1", "Pendulum-v1", "CartPole-v1"])

    def build(self):
        level = next(self._levels)
        return {"env_spec": level, "features_per_gamma": 4, "final_reward": -50, "seed": 0}


def record_runner(folder):
    runner = samples.cycle_runner(folder / "run_states")
    runner.seed(0)
    runner.run(max_episodes=3, checkpoint_every=3)
    write_acts(folder, samples.runner_acts(runner))


def record_sweep(folder):
    settings = {"level_name": "tests.toy_levels:Match-v0", "total_environment_frames": 5000}
    settings |= {"grid": {"learning_rate": [0, 1e-2]}, "confirm_seeds": 1, "num_workers": 1}
    run_sweep(settings | {"logdir": "sweep"})
    folder.mkdir()
    for name in "sweep.json", "results.csv":
        shutil.copy(Path("sweep", name), folder)


def write_acts(folder, acted):
    (folder / "acted.json").write_text(json.dumps(acted) + "\n")


if __name__ == "__main__":
    for name, record in {
        f"format_{FORMAT_VERSION}": record_run,
        f"export_{EXPORT_FORMAT_VERSION}": record_export,
        f"agents_{AGENT_FORMAT_VERSION}": record_agents,
        f"experiment_{EXPERIMENT_FORMAT_VERSION}": record_experiment,
        f"runner_{STATE_FORMAT_VERSION}": record_runner,
        f"sweep_{SWEEP_FORMAT_VERSION}": record_sweep,
    }.items():
        if not (DATA / name).exists():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                record(DATA / name)
