import itertools

import numpy as np
import pytest
import tensorflow as tf

from impala import Config, UserError
from impala.environments import FlowEnvironment, PyProcessCraftLab
from impala.environments.craft import SUITE, EnvironmentFactory
from impala.environments.craft.level import DOWN, LEFT, SIDE, UP, USE, read_cookbook
from impala.environments.families import find_levels
from impala.networks.instruction import word_ids
from impala.py_process import PyProcess, PyProcessHook

BOOK = read_cookbook()


def facing(task, kind, **held):
    """Returns a lab whose agent stands at (5, 5), with `kind` below it and nothing else around."""
    lab = EnvironmentFactory().sample_environment(task)
    world = lab.world
    world.grid.reshape(SIDE, SIDE)[1:-1, 1:-1] = 0
    world.position = 5 * SIDE + 5
    world.grid[world.position - 1] = BOOK.kind(kind)
    for name, count in held.items():
        world.inventory[BOOK.kind(name)] = count
    return lab


def holds(lab):
    return {name: n for name, n in zip(BOOK.kinds, lab.world.inventory, strict=True) if n}


def test_there_are_24_tasks_that_a_network_can_tell_apart():
    assert (len(SUITE), len(BOOK.kinds)) == (24, 31)
    envs = [recipe.build(0) for recipe in find_levels(Config(level_name="craft"), False).makers]
    texts = tf.constant([env.initial()[1] for env in envs])
    assert len(set(word_ids(texts, envs[0].observation_space[1]).numpy()[:, 0])) == 24


@pytest.mark.parametrize(
    ("task", "treasure", "wall"),
    [("get[gem]", "gem", "stone"), ("make[goldarrow]", "gold", "water"), ("make[bow]", "", "")],
)
def test_a_layout_has_what_its_task_needs(task, treasure, wall):
    factory = EnvironmentFactory()
    for _ in range(30):
        world = factory.sample_environment(task).world
        names = np.array(BOOK.kinds)[world.grid].reshape(SIDE, SIDE)
        counts = dict(zip(*np.unique(names[names != ""], return_counts=True), strict=True))
        if treasure:
            ((x, y),) = np.argwhere(names == treasure)
            assert y == 1 and counts.pop(treasure) == 1 and counts.pop(wall) in (3, 5)
            assert set(names[x - 1 : x + 2, :3].flat) == {treasure, wall, "boundary"}
        items = dict.fromkeys(["iron", "grass", "wood", "rock"], 4)
        assert counts == {"boundary": 44, **items, **{f"workshop{i}": 1 for i in range(3)}}
        assert world.grid[world.position] == 0 and world.facing == DOWN


def test_moves_turn_the_agent_and_things_block_them():
    lab = facing("get[gem]", "wood")
    for action, place in [(DOWN, (5, 5)), (LEFT, (4, 5)), (UP, (4, 6))]:
        shown = lab.step(action)[2]["features_dict"]
        assert (tuple(shown["pos"]), shown["direction"].argmax()) == (place, action)


@pytest.mark.parametrize(
    ("kind", "before", "after", "vanishes"),
    [
        ("wood", {}, {"wood": 1}, True),
        ("water", {"axe": 1}, {"axe": 1}, False),
        ("water", {"bridge": 1}, {}, True),
        ("stone", {"axe": 1}, {"axe": 1}, True),
        ("workshop0", {"wood": 1, "rock": 1}, {"plank": 1, "rock": 1}, False),
        ("workshop0", {"wood": 2, "rock": 1}, {"plank": 1, "hammer": 1}, False),
        ("workshop1", {"wood": 1, "iron": 1}, {"shears": 1}, False),
    ],
)
def test_using_a_cell(kind, before, after, vanishes):
    lab = facing("get[gem]", kind, **before)
    lab.step(USE)
    assert (holds(lab), lab.world.grid[lab.world.position - 1] == 0) == (after, vanishes)


def test_spares_cost_reward_and_time_runs_out():
    for spares, reward in [(0, 1), (2, 0.4), (4, 0)]:
        assert facing("get[wood]", "wood", rock=spares).step(USE)[:2] == (
            pytest.approx(reward),
            True,
        )
    lab = facing("get[wood]", "water")
    endings = [lab.advance(USE) for _ in range(100)]
    assert endings == [(0, False, False)] * 99 + [(0, False, True)]


def test_the_best_rewards_are_those_of_the_original_recipes():
    """Searches over inventories, for the fewest spares with which each goal can be held."""
    bridge, axe, gold, gem = map(BOOK.kind, ["bridge", "axe", "gold", "gem"])
    found, queue, spares = set(), [((0,) * 31, 0)], {}
    for before, picked in queue:
        options = []
        for kind in [*BOOK.workshops, *BOOK.primitives[: 6 * (picked < 7)]]:
            after = list(before)
            if kind in BOOK.workshops:
                BOOK.work(kind, after)
            elif (kind != gold or after[bridge]) and (kind != gem or after[axe]):
                after[kind] += 1
                after[bridge] -= kind == gold
            options.append((tuple(after), picked + (kind in BOOK.primitives)))
        for after, count in options:
            for kind in np.flatnonzero(np.greater(after, before)):
                spares[kind] = min(spares.get(kind, 9), sum(after) - after[kind])
            if after not in found:
                found.add(after)
                queue.append((after, count))
    one_spare = ["gem", "bundle", "hammer", "slingshot", "arrow", "bow", "flag", "goldarrow"]
    expected = dict.fromkeys(BOOK.kinds[7:], 0) | dict.fromkeys(one_spare, 1) | {"bench": 2}
    assert {BOOK.kinds[kind]: count for kind, count in spares.items()} == expected


def test_random_play_scores_as_in_the_original():
    factory, rewards = EnvironmentFactory(), []
    actions = iter(np.random.default_rng(0).integers(5, size=200_000).tolist())
    for item in ["wood", "grass", "iron", "rock"] * 500:
        lab, ending = factory.sample_environment(f"get[{item}]"), (0, False, False)
        while not any(ending[1:]):
            ending = lab.advance(next(actions))
        rewards.append(ending[:2])
    assert np.mean(rewards, 0) == pytest.approx([0.385, 0.535], abs=0.04)


def test_features_equal_a_slow_reference():
    lab, random = EnvironmentFactory(visualise=True).sample_environment(), np.random.default_rng(0)
    for action in random.integers(5, size=150):
        shown = lab.step(action)[2]
        parts = shown["features_dict"]
        x, y = parts["pos"].astype(int)
        far = np.pad(parts["features_global"], [(12, 12), (12, 12), (0, 0)])[x : x + 25, y : y + 25]
        views = far[10:15, 10:15], far.reshape(5, 5, 5, 5, 31).max((1, 3))
        expected = [*itertools.chain(*(view.flat for view in views)), *lab.world.inventory]
        np.testing.assert_equal(shown["features"], [*expected, *np.eye(5)[lab.world.facing]])
    for name in ("features", "image"):
        assert lab.obs_specs()[name] == {"dtype": shown[name].dtype, "shape": shown[name].shape}
    assert (
        shown["features"].shape == (1586,) and 0 <= shown["image"].min() < shown["image"].max() <= 1
    )


@pytest.mark.parametrize("reuses", [False, True])
def test_copies_of_a_factory_draw_apart_unless_layouts_are_reused(reuses):
    envs = [
        PyProcessCraftLab(EnvironmentFactory(reuse_environments=reuses), "get[gem]", seed=s)
        for s in (1, 2)
    ]
    assert len({env.initial()[0].tobytes() for env in envs * 2}) == (1 if reuses else 4)


def test_a_new_task_begins_when_the_episode_ends():
    env = FlowEnvironment(
        PyProcess(PyProcessCraftLab, EnvironmentFactory(max_steps=3), "get[gem]", {}, 1, 5)
    )
    step, seen = tf.function(env.step), []
    with PyProcessHook():
        _, state = env.initial("make[bow]")
        for _ in range(4):
            output, state = step(UP, state, tf.constant("make[bed]"))
            seen.append((output.done, output.info.task_name, output.observation[1]))
    old, new = b"make[bow]", b"make[bed]"
    assert seen == [(False, old, old)] * 2 + [(True, old, new), (False, new, new)]


def test_own_files_are_read_and_checked(tmp_path):
    (hints := tmp_path / "hints.yaml").write_text("make[bed]: []\nget[rock]: []\n")
    assert EnvironmentFactory(hints_path=hints).task_names == ["get[rock]", "make[bed]"]
    with pytest.raises(UserError, match="lacks or misspells"):
        EnvironmentFactory(recipes_path=hints)
    hints.write_text("make[sofa]: []")
    with pytest.raises(UserError, match="sofa"):
        EnvironmentFactory(hints_path=hints)
