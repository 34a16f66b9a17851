"""Trains with SBX until killed. Options: `subprocesses`.

It has no A2C, and its PPO with one epoch of one minibatch does the same work.
"""

from sbx import PPO

from peer_trainers.drivers import sb3
from peer_trainers.job import Job


def main() -> None:
    job = Job.from_command_line()
    one_pass = {"n_epochs": 1, "batch_size": job.workload.batch_steps}
    sb3.train(job, PPO(env=sb3.common_environments(job), **sb3.common_settings(job), **one_pass))


if __name__ == "__main__":
    main()
