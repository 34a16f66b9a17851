"""Holds the stand-in engine to calls recorded on the real one."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

TESTS = Path(__file__).resolve().parents[1]
SELECTION = TESTS / "data/dmlab_calls.json"
FULL_RECORDING = TESTS.parents[1] / "shared/data/dmlab_calls.json"


def read_scenarios(path):
    return json.loads(path.read_text())["scenarios"]


SCENARIOS = read_scenarios(SELECTION)
if FULL_RECORDING.exists():
    SCENARIOS += [each for each in read_scenarios(FULL_RECORDING) if each not in SCENARIOS]


def load_stand_in():
    spec = importlib.util.spec_from_file_location("stand_in", TESTS / "stand_ins/deepmind_lab.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def engine(monkeypatch, tmp_path):
    monkeypatch.delenv("LAB_STAND_IN_EPISODE_STEPS", raising=False)
    monkeypatch.delenv("LAB_STAND_IN_SLOW_RESET", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return load_stand_in()


class RecordedCache:
    """One of the recording's `cache_kinds`. It lists the calls that return."""

    def __init__(self, kind, calls):
        self.kind, self.calls, self.folder = kind, calls, Path(tempfile.mkdtemp())

    def fetch(self, key, path):
        if self.kind == "fetch_raises":
            raise OSError("cache failure")
        if self.kind == "truncated_copy":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("map", bytes(2000))
            os.truncate(path, 1000)
        if stored := (self.folder / key).exists():
            shutil.copyfile(self.folder / key, path)
        hit = stored or self.kind in ("true_without_copy", "truncated_copy")
        self.calls.append(("fetch", Path(path).name, hit))
        return hit

    def write(self, key, path):
        if self.kind == "write_raises":
            raise OSError("cache failure")
        shutil.copyfile(path, self.folder / key)
        self.calls.append(("write", Path(path).name, None))


def decode(value, cache_calls):
    match value:
        case {"$array": items, "dtype": dtype}:
            return np.array(items, dtype)
        case {"$scalar": item, "dtype": dtype}:
            return np.dtype(dtype).type(item)
        case {"$tuple": items}:
            return tuple(items)
        case {"$cache": kind}:
            return object() if kind == "no_methods" else RecordedCache(kind, cache_calls)
    return value


def encode(value):
    match value:
        case np.ndarray():
            return {"type": "ndarray", "shape": list(value.shape), "dtype": value.dtype.name}
        case type():
            return {"$type": value.__name__}
        case dict():
            return {key: encode(item) for key, item in value.items()}
        case list() | tuple():
            return [encode(item) for item in value]
        case bool() | int() | float() | str():
            return value
    return {"type": type(value).__name__}


def perform(engine, lab, call, cache_calls):
    args = [decode(value, cache_calls) for value in call.get("args", [])]
    kwargs = {key: decode(value, cache_calls) for key, value in call.get("kwargs", {}).items()}
    function = engine.Lab if call["call"] == "Lab" else getattr(lab, call["call"])
    result, made = function(*args, **kwargs), 1
    while made != call.get("repeat", 1) and lab.is_running():
        result, made = function(*args, **kwargs), made + 1
    assert made == call.get("calls_made", 1), call
    if "spec_length" in call:
        assert len(result) == call["spec_length"]
        return [entry for entry in result if not entry["name"].startswith("DEBUG")]
    return result


def replay(engine, calls):
    lab, cache_calls = None, []
    for call in calls:
        cache_calls.clear()
        if "process_exit" in call:
            print("reached the fatal call", flush=True)
            perform(engine, lab, {**call, "calls_made": call.get("repeat", 1)}, cache_calls)
        elif "raises" in call:
            with pytest.raises(Exception) as caught:
                perform(engine, lab, call, cache_calls)
            assert (caught.typename, str(caught.value)) == (call["raises"], call["message"])
        else:
            result = perform(engine, lab, call, cache_calls)
            # As text, so that True, 1 and 1.0 differ.
            assert json.dumps(encode(result)) == json.dumps(call["returns"]), call
            lab = result if call["call"] == "Lab" else lab
        assert cache_calls == [
            (each["method"], Path(each["pk3_path"]).name, each.get("returns"))
            for each in call.get("cache_calls", [])
        ]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_the_stand_in_does_what_the_engine_did(scenario, engine, capfd, tmp_path):
    status = scenario["calls"][-1].get("process_exit")
    if status is None:
        replay(engine, scenario["calls"])
        assert capfd.readouterr() == (scenario["stdout"], scenario["stderr"])
        return
    child = subprocess.run(
        [sys.executable, __file__, json.dumps(scenario["calls"])],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    )
    assert (child.returncode, child.stderr) == (status, scenario["stderr"])
    assert child.stdout == "reached the fatal call\n"


def test_a_strided_action_is_misread_without_an_error(engine):
    lab = engine.Lab("seekavoid_arena_01", [])
    lab.reset(seed=1)
    lab.step(np.arange(14, dtype=np.intc)[::2])
    assert lab.last_action == (0, 1, 2, 3, 4, 5, 6)


def test_networking_is_flagged_unless_turned_off(engine):
    assert engine.Lab("lt_chasm", []).networking
    assert not engine.Lab("lt_chasm", [], {"appendCommand": "+set net_enabled 0"}).networking


def test_only_the_named_level_resets_slowly(engine, monkeypatch):
    sleeps = []
    monkeypatch.setattr(engine.time, "sleep", sleeps.append)
    monkeypatch.setenv("LAB_STAND_IN_SLOW_RESET", "rooms_watermaze:30")
    for level in ("contributed/dmlab30/rooms_watermaze", "lt_chasm"):
        lab = engine.Lab(level, [])
        lab.reset(seed=1)
        lab.reset(seed=2)
    assert sleeps == [30, 30]


if __name__ == "__main__":
    replay(load_stand_in(), json.loads(sys.argv[1]))
