"""What a stored name may import and call. Anything that ran by mistake would only leave a file."""

import importlib
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest

import impala
from impala import UserError, agents
from impala.agents.stored import AgentData
from impala.config.user_code import check_name, resolve
from impala.environments import PyProcessGym
from impala.environments.gym import wrap

ROOT = Path(__file__).parents[2]
SETTINGS = ["env_wrappers", "torso", "algorithm", "opponents", "hash_function"]
OWN = """
import functools, os, pathlib
import gymnasium
from subprocess import Popen
from numpy import save

touch = pathlib.Path("ran").touch
make_folder = functools.partial(os.mkdir, "ran")
cached_mkdir = functools.cache(os.mkdir)
short = functools.partial(gymnasium.wrappers.TimeLimit, max_episode_steps=3)

def plain(env):
    return env

@functools.cache
def cached(env):
    return env

class Folder(pathlib.PosixPath):
    def __call__(self, env):
        return env

    @classmethod
    def make(cls, env):
        return env

instance = Folder()
"""


@pytest.fixture(autouse=True)
def own_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "own_code.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path / "own")
    yield
    sys.modules.pop("own_code", None)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("os:mkdir", "standard library"),
        ("builtins:print", "standard library"),
        ("own_code:os.mkdir", "standard library"),
        ("own_code:Popen", "standard library"),
        ("own_code:touch", "standard library"),
        ("own_code:make_folder", "standard library"),
        ("own_code:cached_mkdir", "standard library"),
        ("own_code:Folder.cwd", "standard library"),
        ("own_code:plain.__call__", "standard library"),
        ("impala.agents.presets:os.mkdir", "standard library|impala"),
        ("impala.train:main", "impala"),
        ("own_code:save", "numpy"),
        ("gymnasium:make", "gymnasium"),
        ("gymnasium.spaces:Discrete", "gymnasium"),
        ("keras.utils:get_file", "keras"),
        ("google.protobuf.text_format:Parse", "protobuf"),  # In a namespace, through TensorFlow.
        ("pandas:read_pickle", "pandas"),  # Of an extra.
        ("dateutil.parser:parse", "python-dateutil"),
    ],
)
def test_a_librarys_code_is_refused_however_it_is_reached(name, library, setting):
    with pytest.raises(UserError, match=f"belongs to [^,]*({library})"):
        resolve(name, setting)


@pytest.mark.parametrize(
    "name", ["plain", "cached", "short", "Folder", "Folder.make", "instance", "instance.__call__"]
)
def test_the_users_own_code_is_found(name):
    found = resolve(f"own_code:{name}", "env_wrappers")
    assert found == eval(name, vars(importlib.import_module("own_code")))


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("gymnasium.wrappers:NormalizeObservation", "env_wrappers"),
        ("pettingzoo.utils:OrderEnforcingWrapper", "env_wrappers"),
        ("impala.agents.presets:scale_to_bounds", "env_wrappers"),
        ("impala.agents.rock_paper_scissors:number_state", "hash_function"),
        ("sonnet:Flatten", "torso"),
        ("tensorflow.keras.layers:Flatten", "torso"),
        ("impala.learner.algorithms:Impala", "algorithm"),
        ("impala.environments.pommerman:SimpleAgent", "opponents"),
    ],
)
def test_a_librarys_class_serves_only_the_setting_of_its_kind(name, setting):
    assert resolve(name, setting).__name__ == name.partition(":")[2]
    for other in set(SETTINGS) - {setting}:
        with pytest.raises(UserError, match="belongs to"):
            resolve(name, other)


@pytest.mark.parametrize("module", ["this", "__hello__", "numpy.f2py.__main__"])
def test_a_module_that_acts_when_imported_is_not_imported(module):
    for call in (check_name, resolve):
        with pytest.raises(UserError, match="belongs to"):
            call(f"{module}:main", "env_wrappers")
    with pytest.raises(UserError, match="belongs to"):
        agents.RandomAgent(f"{module}:CartPole-v1")
    assert module not in sys.modules


def install(folder, name, requires=()):
    info = folder / f"{name}-1.dist-info"
    info.mkdir(parents=True)
    lines = [f"Name: {name}", "Version: 1", *(f"Requires-Dist: {line}" for line in requires)]
    (info / "METADATA").write_text("\n".join(lines))
    (info / "RECORD").write_text(f"{name}.py,,\n")
    if name != "impala":
        (folder / f"{name}.py").write_text("def wrap(env):\n    return env\n")


def test_an_installed_package_is_the_users_unless_impala_requires_it(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    install(site, "impala", ["a_direct>=1", 'A.Optional[fast]<2; extra == "more"'])
    install(site, "a_direct", ["a-deep", "a_unasked; extra == 'all'"])
    install(site, "a_optional", ["a_fast; extra == 'fast'"])
    for name in ("a_deep", "a_fast", "a_unasked", "a_users"):
        install(site, name, ["impala"])
    monkeypatch.syspath_prepend(site)
    for name in ("a_direct", "a_optional", "a_deep", "a_fast"):
        with pytest.raises(UserError, match=f"belongs to {name}"):
            resolve(f"{name}:wrap", "env_wrappers")
    for name in ("a_unasked", "a_users"):
        assert resolve(f"{name}:wrap", "env_wrappers")(7) == 7


def test_a_worker_reads_no_metadata_for_usual_names():
    code = """
import sys, gymnasium, importlib.metadata
sys.path.insert(0, sys.argv[1])
from impala.config.user_code import resolve
importlib.metadata.distribution = importlib.metadata.distributions = None
resolve("own_code:plain", "env_wrappers")
resolve("gymnasium.wrappers:NormalizeObservation", "env_wrappers")
"""
    subprocess.run([sys.executable, "-c", code, Path("own").absolute()], cwd=ROOT, check=True)


def test_opening_a_run_calls_no_library_function():
    run = ROOT / "tests" / "data" / "format_3" / "run"
    Path("run").mkdir()
    Path("run/checkpoints").symlink_to(run / "checkpoints")
    settings = (run / "config.yaml").read_text().replace("torso: mlp", "torso: own_code:touch")
    Path("run/config.yaml").write_text(settings)
    with pytest.raises(UserError, match="standard library"):
        impala.load("run")
    with pytest.raises(UserError, match="standard library"):
        wrap(gymnasium.make("CartPole-v1"), ["builtins:print"])
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"env_wrappers": ["builtins:print"]},
        {"env_wrappers": ["own_code.make_folder"]},
        {"hash_function": "own_code:touch", "state_space_size": 16},
    ],
)
def test_opening_an_agent_calls_no_library_function(settings):
    data = agents.TabularQAgent("FrozenLake-v1").to_data()
    data._replace(settings=data.settings | settings).write("agent")
    with pytest.raises(UserError, match="standard library"):
        agents.Agent.load("agent")
    assert not Path("ran").exists()


def test_an_agent_that_names_a_library_function_opens_with_the_users_in_its_place():
    agent = agents.TabularQAgent("FrozenLake-v1")
    agent.algorithm.Q_table[5, 2] = 1
    settings = {"hash_function": "builtins:int", "state_space_size": 16}
    agent.to_data()._replace(settings=agent.to_data().settings | settings).write("agent")
    loaded = agents.Agent.load("agent", hash_function="own_code:plain")
    assert loaded.get_action(5) == 2
    assert AgentData.read(loaded.save("agent")).settings["hash_function"] == "own_code:plain"
    with pytest.raises(UserError, match="standard library"):  # Before it trains in vain.
        agents.TabularQAgent("FrozenLake-v1", hash_function=int, state_space_size=16)


def test_an_agent_may_name_a_function_of_the_main_script(monkeypatch):
    script = vars(sys.modules["__main__"])
    monkeypatch.setitem(script, "unchanged", eval("lambda env: env", script))
    agent = agents.RandomAgent("CartPole-v1", env_wrappers=["__main__:unchanged"])
    assert agents.Agent.load(agent.save()) == agent


def test_env_kwargs_do_not_choose_the_program_that_vizdoom_starts():
    with pytest.raises(UserError, match="vizdoom_path chooses what"):
        agents.RandomAgent(
            "vizdoom.gymnasium_wrapper:VizdoomBasic-v1", env_kwargs={"vizdoom_path": "absent"}
        )


def test_an_agents_env_kwargs_do_not_have_highway_env_import_a_library():
    settings = {"config": {"other_vehicles_type": "this.Vehicle"}}
    with pytest.raises(UserError, match="standard library"):
        agents.RandomAgent("highway_env:highway-fast-v0", env_kwargs=settings)


def test_a_levels_name_imports_and_calls_nothing_of_a_librarys():
    Path("own/own_game.py").write_text("from own_code import touch as parallel_env")
    for level in ("pettingzoo:own_game", "pettingzoo:this"):
        with pytest.raises(UserError, match="standard library"):
            agents.generate_task(level)
    with pytest.raises(UserError, match="standard library"):
        PyProcessGym("this:CartPole-v1")
    doom, settings = "vizdoom.gymnasium_wrapper:VizdoomBasic-v1", {"vizdoom_path": "absent"}
    with pytest.raises(UserError, match="vizdoom_path chooses what"):
        PyProcessGym(doom, {"kwargs": settings})
    assert "this" not in sys.modules and not Path("ran").exists()
    for module in ("mpe2.simple_spread_v4", "impala.environments.pommerman"):
        assert agents.generate_task(f"pettingzoo:{module}").num_agents > 2
