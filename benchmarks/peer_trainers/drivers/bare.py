"""Gives the peers a Gymnasium id as our workers make it."""

import dataclasses

import gymnasium


def make_bare(level: str) -> gymnasium.Env:
    """Leaves out the wrappers that only check how the environment is called."""
    spec = gymnasium.spec(level)
    return gymnasium.make(dataclasses.replace(spec, order_enforce=False, disable_env_checker=True))
