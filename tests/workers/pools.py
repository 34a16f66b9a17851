"""Drives a pool with no network. Each row takes the last action that its mask allows."""

import contextlib
import functools

import gymnasium
import numpy as np
import tensorflow as tf

from impala import Config, launch
from impala.actors.inference import ObservationReader
from impala.environments.families import preset
from impala.specs.spaces import parts_of
from impala.workers.plan import Seeds, evaluation_plans, training_plans
from tests.toy_levels import Told, ToldTogether

TRAINING = Seeds(1, resumes=0, is_test=False)


def told(cls=Told, vector=False, change=None, **kwargs):
    """Registers a level that is built with these arguments, and returns its name."""
    name = f"Told{len(gymnasium.registry)}-v0"

    def make(render_mode=None):
        return cls(render_mode=render_mode, **kwargs)

    together = functools.partial(ToldTogether, make=make, change=change) if vector else None
    gymnasium.register(name, make, vector_entry_point=together)
    return name


def new_pool(level, rows=2, workers=1, seeds=TRAINING, videos=None, masks=None, **settings):
    """Runs in this process, where a fault is raised, unless `debug` is false.

    Args:
        masks: Overrules the probe, as a stored run does.
    """
    settings = {"debug": True, "video": bool(videos), "num_workers": workers, **settings}
    config = Config(level_name=level, **settings).over(preset(level))
    setup = launch.setup_for(config).probe(config, None, videos)
    if masks is not None:
        spaces = {name: own._replace(has_action_mask=masks) for name, own in setup.spaces.items()}
        setup = setup.replace(spaces=spaces)
    plans = training_plans(rows, len(setup.levels.names))
    if seeds.is_test:
        plans = evaluation_plans(rows, len(setup.levels.names), config.test_num_episodes)
    return setup.new_pool(plans, seeds)


def rounds(pool):
    """Yields the first worker's step after each round of an open pool."""
    (layout,), (store,) = pool.layouts, pool.stores
    (part,) = parts_of(layout.spaces.action)
    read = ObservationReader(store, layout.spaces.observation)
    pool.begin(list(range(pool.num_workers)))
    while True:
        steps = pool.receive(pool.num_workers, timeout=60, in_order=True)
        pool.review(steps)
        step = read(layout.packing().views(steps.rows[0]).step)
        step = tf.nest.map_structure(np.array, step)
        yield tf.nest.map_structure(lambda array: array[: layout.rows], step)
        actions = np.ones((len(step.first), *part.space.shape), part.space.dtype)
        if step.action_mask.size and not part.space.shape:
            actions = step.action_mask.shape[-1] - 1 - step.action_mask[..., ::-1].argmax(-1)
        pool.send(steps.workers, [actions.reshape(-1, layout.rows, *part.space.shape)])


def play(level, count, **options):
    """Returns the pool, closed, and the steps of so many rounds."""
    with new_pool(level, **options) as pool, contextlib.closing(rounds(pool)) as steps:
        return pool, [next(steps) for _ in range(count)]


def returns(pool):
    return [episode.episode_return for episode in pool.episodes]
