import os
import zipfile

import pytest

from impala.environments.dmlab.level_cache import LevelCache


@pytest.fixture
def compiled(tmp_path):
    path = tmp_path / "compiled.pk3"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("maps/maze.bsp", bytes(5000))
    return path


def test_another_cache_object_fetches_what_was_written(tmp_path, compiled):
    folder, copy = tmp_path / "cache", tmp_path / "copy.pk3"
    assert not LevelCache(folder).fetch("maze", str(copy))
    assert not folder.exists()
    LevelCache(folder).write("maze", str(compiled))
    assert LevelCache(folder).fetch("maze", str(copy))
    assert copy.read_bytes() == compiled.read_bytes()
    assert os.listdir(folder) == ["maze"]


def test_a_full_disk_leaves_no_entry_and_warns_once(tmp_path, compiled, monkeypatch, caplog):
    folder, visible = tmp_path / "cache", []

    def fail_half_way(source, target):
        target.write(source.read(1000))
        target.flush()
        visible.append((folder / "maze").exists())
        raise OSError("No space left on device")

    monkeypatch.setattr("shutil.copyfileobj", fail_half_way)
    cache = LevelCache(folder)
    cache.write("maze", str(compiled))
    cache.write("maze", str(compiled))
    assert visible == [False, False]
    assert os.listdir(folder) == []
    (message,) = caplog.messages
    assert "No space left" in message


def test_a_truncated_entry_is_a_miss_and_is_replaced(tmp_path, compiled):
    (tmp_path / "maze").write_bytes(compiled.read_bytes()[:1000])
    cache = LevelCache(tmp_path)
    assert not cache.fetch("maze", str(tmp_path / "copy.pk3"))
    cache.write("maze", str(compiled))
    assert (tmp_path / "maze").read_bytes() == compiled.read_bytes()


def test_a_key_is_a_plain_file_name(tmp_path, compiled):
    with pytest.raises(ValueError, match="plain file name"):
        LevelCache(tmp_path / "cache").write("../maze", str(compiled))
