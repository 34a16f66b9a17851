import numpy as np
import pytest

from impala import UserError
from impala.specs.trajectory import PolicyState
from impala.storage import checkpoints
from impala.storage.checkpoints import Checkpoint, Progress
from impala.storage.files import read_archive, read_chunks, write_archive


def at(frames):
    state = PolicyState({"a/w": np.full(1000, frames, np.float32)}, {"frames": np.int64(frames)})
    return Checkpoint({"one": state, "two": state}, {}, Progress(frames, log_sizes={"log": 3}))


def test_the_newest_three_are_kept_and_the_newest_is_read(tmp_path):
    for frames in (5, 10, 200, 3000):
        checkpoints.save(tmp_path, at(frames))
    assert len(list(tmp_path.iterdir())) == 3
    np.testing.assert_equal(checkpoints.load_latest(tmp_path), at(3000))


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:3000], lambda data: data[:2000] + b"??" + data[2002:]],
    ids=["empty", "cut", "changed"],
)
def test_a_damaged_checkpoint_falls_back_loudly(tmp_path, caplog, damage):
    checkpoints.save(tmp_path, at(1))
    checkpoints.save(tmp_path, at(2))
    older, newer = sorted(tmp_path.iterdir())
    newer.write_bytes(damage(newer.read_bytes()))
    assert checkpoints.load_latest(tmp_path).progress.frames == 1
    assert newer.name in caplog.text

    older.write_bytes(damage(older.read_bytes()))
    with pytest.raises(UserError, match="Every checkpoint"):
        checkpoints.load_latest(tmp_path)


def test_no_flipped_bit_in_the_index_loads_as_something_else(tmp_path):
    checkpoints.save(tmp_path, at(1))
    checkpoints.save(tmp_path, at(2))
    newer = max(tmp_path.iterdir())
    whole = newer.read_bytes()
    for place in range(whole.index(b"PK\x01\x02"), len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        newer.write_bytes(damaged)
        loaded = checkpoints.load_latest(tmp_path)
        np.testing.assert_equal(loaded, at(loaded.progress.frames))


def test_the_best_opens_before_any_other_is_saved(tmp_path):
    settings = checkpoints.SaveSettings(checkpoint_seconds=1, keep_checkpoint_every=None)
    checkpoints.Saver(tmp_path, lambda: at(7), list, 0, settings).offer(checkpoints.Score(1, ""))
    assert checkpoints.load(tmp_path, "best").progress.frames == 7


def test_a_failed_save_destroys_nothing(tmp_path):
    checkpoints.save(tmp_path, at(1))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (tmp_path / ".partial.npz").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        checkpoints.save(tmp_path, at(2))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_chunks_come_back_as_they_were_written(tmp_path):
    chunks = [b"abc", b"", bytes(range(200))]
    write_archive(tmp_path / "a.npz", {}, {"bounds": np.array([0, 3, 3, 203])}, chunks=chunks)
    assert read_chunks(tmp_path / "a.npz", read_archive(tmp_path / "a.npz")[1]["bounds"]) == chunks
