"""The real libraries: wandb offline, and MLflow on a local database or a server of the test's."""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from impala import Config, UserError
from impala.reporting import trackers
from impala.train import train
from tests.pipeline import SMALL, free_port, read_lines

pytestmark = pytest.mark.long

LEVEL = {"level_name": "tests.toy_levels:Told-v0", "num_workers": 1, **SMALL}
LEVEL |= {"algorithm": "impala"}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("WANDB_", "MLFLOW_")):
            monkeypatch.delenv(name)
    for name, value in {
        "HOME": tmp_path,
        "WANDB_MODE": "offline",
        "WANDB_BASE_URL": f"http://127.0.0.1:{free_port()}",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path / 'mlflow.db'}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }.items():
        monkeypatch.setenv(name, str(value))


def train_resume_and_test(logdir, tracker):
    """Returns the summaries. The resume follows a kill, which has cost the last checkpoint."""
    train(Config(logdir=logdir, tracker=tracker, total_environment_frames=48, **LEVEL))
    with (logdir / "metrics.jsonl").open("a") as log:
        log.write('{"frames": 9999}\n')
    record = json.loads((logdir / "tracker.json").read_text())
    record["runs"][tracker]["sent_bytes"] = (logdir / "metrics.jsonl").stat().st_size
    (logdir / "tracker.json").write_text(json.dumps(record))
    train(Config(logdir=logdir, tracker=tracker, total_environment_frames=96))
    train(Config(logdir=logdir, mode="test", test_num_episodes=1))  # It asks for no tracker.
    train(Config(logdir=logdir, tracker=tracker, mode="test", video=True, test_num_episodes=1))
    return read_lines(logdir / "metrics.jsonl")


@pytest.mark.extended
def test_mlflow_gets_one_run_with_settings_summaries_and_videos(tmp_path, capfd):
    summaries = train_resume_and_test(tmp_path / "run", "mlflow")
    assert "Cannot send" not in capfd.readouterr().err
    from mlflow import MlflowClient

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("impala").experiment_id])
    assert (run.info.run_name, run.info.status) == ("run", "FINISHED")
    assert run.data.params["total_environment_frames"] == "48"
    assert run.data.tags["now.total_environment_frames"] == "96"
    history = client.get_metric_history(run.info.run_id, "entropy")
    assert [(x.step, x.value) for x in history] == [(x["frames"], x["entropy"]) for x in summaries]
    (video,) = client.list_artifacts(run.info.run_id, "videos/frames-96")
    assert video.file_size > 0 and "test/mean_return" in run.data.metrics


def wandb_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    # A header, then blocks of 32 KiB with pieces: a checksum, a length, a type and the bytes.
    data, place, pieces = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if (room := -place % 2**15) < 7:
            place += room
        size, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        pieces += data[place + 7 : (place := place + 7 + size)]
        if kind in (1, 4):  # The whole of a record, or its last piece.
            yield Record.FromString(pieces)
            pieces = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_one_run_with_settings_summaries_and_videos(tmp_path, capfd):
    summaries = train_resume_and_test(tmp_path / "run", "wandb")
    assert "Cannot send" not in capfd.readouterr().err
    files = sorted(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]
    ids = [record.run.run_id for record in records if record.HasField("run")]
    assert len(files) == 3 and len(set(ids)) == 1
    configs = [as_dict(record.config.update) for record in records]
    assert [x["total_environment_frames"] for x in configs if "level_name" in x] == [48, 96]
    rows = [as_dict(record.history.item) for record in records]
    sent = [(row["frames"], row["entropy"]) for row in rows if "entropy" in row]
    assert sent == [(line["frames"], line["entropy"]) for line in summaries]
    assert any("test/mean_return" in row for row in rows)
    assert len(list(tmp_path.glob("run/wandb/offline-run-*/files/media/videos/**/*.mp4"))) == 1


def test_a_server_that_never_answers_does_not_hold_up_training(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(trackers, "_LAST_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        server.settimeout(100)
        connections = []

        def wait_for_the_tracker(_):
            connections[:] = connections or [server.accept()[0]]

        config = Config(logdir="run", tracker="mlflow", total_environment_frames=160, **LEVEL)
        assert train(config, wait_for_the_tracker).frames == 160
        with connections[0] as connection:
            connection.settimeout(100)
            while connection.recv(4096):  # It ends when the tracker's process has been ended.
                pass
    assert capfd.readouterr().err.count("Cannot send to mlflow") == 1


@pytest.mark.extended
def test_what_a_failure_has_missed_is_sent_later(tmp_path, monkeypatch, caplog):
    shutil.copytree(Path(__file__).parents[1] / "data/format_4/run", tmp_path / "run")
    config, store = Config(logdir="run", tracker="mlflow"), os.environ["MLFLOW_TRACKING_URI"]
    for uri in "nonsense://here", store:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        with trackers.Tracker(config):
            pass
        assert caplog.text.count("Cannot send to mlflow") == 1
    (entry,) = json.loads((tmp_path / "run/tracker.json").read_text())["runs"].values()
    assert entry["sent_bytes"] == (tmp_path / "run/metrics.jsonl").stat().st_size


def test_nothing_starts_unless_it_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(trackers, "PyProcess", lambda *_: (tmp_path / "started").touch())
    with trackers.Tracker(Config(logdir=tmp_path)) as tracker:
        tracker.notify()
    assert list(tmp_path.iterdir()) == []


def test_a_missing_library_gives_one_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=r"pip install '\.\[wandb\]'"):
        train(Config(logdir="run", tracker="wandb", **LEVEL))
