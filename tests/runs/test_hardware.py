import os

import pytest

from impala import Config
from impala.runs import machine
from impala.runs.machine import available_cores


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        (
            "3:cpu:/docker/1",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_cores_follow_affinity_and_quotas(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    write_files(tmp_path, {"membership": membership, **files})
    assert available_cores(tmp_path, tmp_path / "membership") == expected


@pytest.mark.parametrize(
    ("cores", "settings", "workers", "threads"),
    [
        (1, {"torso": "mlp"}, 2, 1),
        (8, {"torso": "mlp"}, 8, 4),
        (8, {"torso": "deep", "num_actors": 480}, 16, 8),
        (8, {"torso": "mlp", "deterministic": True}, 2, 1),
    ],
)
def test_workers_and_threads_follow_the_cores(monkeypatch, cores, settings, workers, threads):
    monkeypatch.setattr(machine, "available_cores", lambda: cores)
    config = Config(**settings)
    assert machine.count_workers(config, one_per_process=False) == workers
    assert machine.count_threads(config) == threads


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "max"}, 2**36),
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}, 5000),
        ("4:memory:/docker/1", {"memory/memory.limit_in_bytes": "7000"}, 7000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, 2**36),
    ],
)
def test_memory_follows_limits(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sysconf", lambda _: 2**18)
    write_files(tmp_path, {"membership": membership, **files})
    assert machine.memory_bytes(tmp_path, tmp_path / "membership") == expected


@pytest.mark.parametrize(
    ("cap", "expected"),
    [("", True), ("AVX2", False), ("avx512_core", False), ("AVX512_CORE_BF16", True)],
)
def test_bfloat16_heeds_onednns_cap(monkeypatch, cap, expected):
    monkeypatch.setattr(machine.Path, "read_text", lambda _: "flags : avx2 avx512_bf16")
    monkeypatch.delenv("DNNL_MAX_CPU_ISA", raising=False)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert machine.cpu_has_bfloat16() is expected


@pytest.mark.parametrize(
    ("cores", "torso", "pinned", "expected"),
    [
        (2, "nature", False, True),
        (8, "nature", False, False),
        (2, "mlp", False, False),
        (2, "nature", True, False),
    ],
)
def test_lockstep_is_for_wide_networks_on_two_cores(monkeypatch, cores, torso, pinned, expected):
    monkeypatch.setattr(machine, "available_cores", lambda: cores)
    monkeypatch.setattr(machine, "has_gpu_device", lambda: False)
    assert machine.steps_in_lockstep(Config(torso=torso), pinned) is expected
