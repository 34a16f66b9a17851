"""Sends a run's settings, summaries and videos to Weights & Biases or MLflow.

The library runs in a process of its own, which reads metrics.jsonl and notes in tracker.json how
far it has come. So training never waits for it, and what it misses is sent later.
"""

import json
import logging
import re
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from impala.config.paths import absolute, unused
from impala.config.schema import FIELDS, Config
from impala.py_process import ArraySpec, PyProcess, PyProcessError
from impala.py_process.connection import ClosedError
from impala.result import Result
from impala.storage.files import is_own_json, write_json
from impala.storage.sweeps import SWEEP_FILE

logger = logging.getLogger("impala")

_RETRY_SECONDS = 60.0
_LAST_SECONDS, _LAST_SECONDS_IN_A_HURRY = 60.0, 10.0  # For what is unsent when a run ends.

Scalars = Mapping[str, float]


class _Wandb:
    def __init__(self, folder: Path, settings: Mapping[str, Any], run_id: str | None) -> None:
        import wandb

        self.run_id, self.is_new = run_id or uuid.uuid4().hex, not run_id
        # It would add the code, the command line and the installed packages.
        private = {"save_code": False, "disable_git": True, "x_disable_meta": True}
        self._run = wandb.init(
            id=self.run_id,
            name=None if run_id else _name(folder),
            dir=folder,
            resume="allow",
            settings=wandb.Settings(console="off", x_save_requirements=False, **private),  # type: ignore[arg-type]
        )
        self._run.config.update(dict(settings), allow_val_change=True)
        # Its own step may never go back, and the frames do when a killed run resumes.
        self._run.define_metric("*", step_metric="frames")

    def log(self, frames: int, scalars: Scalars) -> None:
        self._run.log({**scalars, "frames": frames})

    def log_videos(self, frames: int, paths: Sequence[Path]) -> None:
        import wandb

        videos = [wandb.Video(str(path), path.stem, format=path.suffix[1:]) for path in paths]  # type: ignore[arg-type]
        self._run.log({"test/videos": videos, "frames": frames})

    def finish(self, has_failed: bool) -> None:
        self._run.finish(exit_code=int(has_failed))


class _Mlflow:
    def __init__(self, folder: Path, settings: Mapping[str, Any], run_id: str | None) -> None:
        import mlflow

        self._mlflow = mlflow
        self.is_new = not run_id or not self._exists(run_id)
        run = mlflow.start_run(run_name=_name(folder)) if self.is_new else mlflow.start_run(run_id)
        self.run_id, known = run.info.run_id, run.data.params
        texts = {name: str(value) for name, value in settings.items()}
        mlflow.log_params({name: text for name, text in texts.items() if name not in known})
        # A parameter can never change, and a resume may change a setting.
        for name in known.keys() & texts.keys():
            if texts[name] != run.data.tags.get(f"now.{name}", known[name]):
                mlflow.set_tag(f"now.{name}", texts[name])

    def log(self, frames: int, scalars: Scalars) -> None:
        named = {re.sub(r"[^\w/ -]+", "_", name)[-250:]: x for name, x in scalars.items()}
        named = {re.sub("/+", "/", name).strip("/"): x for name, x in named.items()}
        milliseconds = round(1000 * named.pop("time", time.time()))
        self._mlflow.log_metrics(named, step=frames, timestamp=milliseconds)

    def log_videos(self, frames: int, paths: Sequence[Path]) -> None:
        for path in paths:
            self._mlflow.log_artifact(str(path), f"videos/frames-{frames}")

    def finish(self, has_failed: bool) -> None:
        self._mlflow.end_run("FAILED" if has_failed else "FINISHED")

    def _exists(self, run_id: str) -> bool:
        """The user may have deleted it, or moved to another store."""
        try:
            return self._mlflow.get_run(run_id).info.lifecycle_stage == "active"
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False


class _Sender:
    """The object in the tracker's process."""

    _default_variables: ClassVar = {
        "WANDB_PROJECT": "impala",
        "WANDB_SILENT": "true",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_EXPERIMENT_NAME": "impala",
        "MLFLOW_LOGGING_LEVEL": "WARNING",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }

    def __init__(self, kind: str, folder: Path, settings: Mapping[str, Any]) -> None:
        self._kind, self._folder = kind, folder
        entry = _read_record(folder).get(kind, {})
        run_id = entry["id"] if re.fullmatch(r"[0-9a-f]{32}", str(entry.get("id"))) else None
        self._service = (_Wandb if kind == "wandb" else _Mlflow)(folder, settings, run_id)
        self._sent = 0 if self._service.is_new else entry["sent_bytes"]
        if self._service.is_new:
            self._record()

    def send_summaries(self) -> bool:
        with (self._folder / "metrics.jsonl").open("rb") as log:
            log.seek(self._sent)
            while (line := log.readline()).endswith(b"\n"):
                if summary := _numbers_in(line):
                    self._service.log(int(summary.pop("frames")), summary)
                self._sent += len(line)
                self._record()
        return True

    def send_test(self, text: bytes) -> bool:
        frames, scalars, videos = json.loads(text)
        self._service.log(frames, scalars)
        if videos:
            self._service.log_videos(frames, list(map(Path, videos)))
        return True

    def finish(self, has_failed: bool) -> bool:
        self._service.finish(bool(has_failed))
        return True

    def _record(self) -> None:
        entry = {"id": self._service.run_id, "sent_bytes": self._sent}
        _write_record(self._folder, _read_record(self._folder) | {self._kind: entry})

    @staticmethod
    def _tensor_specs(*_: Any) -> ArraySpec:
        return ArraySpec([], bool)


def _name(folder: Path) -> str:
    """A sweep's runs have folders of the same few names, two below its own."""
    is_in_a_sweep = (folder.parent.parent / SWEEP_FILE).exists()
    return "/".join(folder.parts[-3:]) if is_in_a_sweep else folder.name


def _numbers_in(line: bytes) -> dict[str, float]:
    try:
        return {name: x for name, x in json.loads(line).items() if isinstance(x, int | float)}
    except ValueError:  # A crash has cut it short.
        return {}


def _record_path(folder: Path) -> Path:
    return unused(folder / "tracker.json", may_replace=lambda path: is_own_json(path, "runs"))


def _read_record(folder: Path) -> dict[str, Any]:
    """Returns, by tracker, the `id` of its run and the `sent_bytes` of metrics.jsonl."""
    path = _record_path(folder)
    return json.loads(path.read_bytes())["runs"] if path.exists() else {}


def _write_record(folder: Path, runs: Mapping[str, Any]) -> None:
    write_json(_record_path(folder), {"format_version": 1, "runs": runs}, has_other_writers=True)


def rewind(folder: Path, size: int) -> None:
    """Notes that a resume has cut metrics.jsonl back to `size` bytes."""
    if runs := _read_record(folder):
        for entry in runs.values():
            entry["sent_bytes"] = min(entry.get("sent_bytes", 0), size)
        _write_record(folder, runs)


class Tracker:
    """A context that sends in the background. Its exit waits a limited time for the rest.

    Args:
        test: What `_Sender.send_test` takes, to send that in place of the summaries.
    """

    def __init__(self, config: Config, test: str = "") -> None:
        self._kind, self._folder, self._test = config.tracker, absolute(config.logdir), test
        self._settings = {} if test else {name: getattr(config, name) for name in FIELDS}
        self._has_news, self._is_ending = threading.Event(), threading.Event()
        self._has_failed = self._is_abandoned = self._has_warned = False
        self._lock = threading.Lock()
        self._process: PyProcess | None = None
        self._thread = threading.Thread(target=self._work, name="tracker", daemon=True)

    def __enter__(self) -> Self:
        if self._kind != "none":
            logger.info("Sending the %s to %s.", "results" if self._test else "run", self._kind)
            self._thread.start()
        elif not self._test:
            for kind in _read_record(self._folder).keys() & {"wandb", "mlflow"}:
                logger.info("This run was tracked before. Pass --tracker=%s to go on.", kind)
        return self

    def notify(self) -> None:
        """Says that there is a new summary."""
        self._has_news.set()

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._kind == "none":
            return
        self._has_failed = bool(error_type and issubclass(error_type, Exception))
        self._is_ending.set()
        self.notify()
        try:
            self._thread.join(_LAST_SECONDS_IN_A_HURRY if error_type else _LAST_SECONDS)
            if self._thread.is_alive():
                self._warn("It does not answer.")
        finally:
            with self._lock:
                self._is_abandoned = True
            if self._process:
                self._process.close(timeout=0)

    def _work(self) -> None:
        while True:
            with self._lock:
                if self._is_abandoned:
                    return
                self._process = PyProcess(_Sender, self._kind, self._folder, self._settings)
            try:
                return self._send_all(self._process)
            except (PyProcessError, ClosedError) as error:
                if not self._is_abandoned:
                    self._warn(getattr(error, "cause_message", "") or str(error))
            finally:
                self._process.close()
            if self._is_ending.is_set():
                return
            self._is_ending.wait(_RETRY_SECONDS)

    def _send_all(self, process: PyProcess) -> None:
        if self._test:
            process.call("send_test", self._test)
        is_last = bool(self._test)
        while not is_last:
            self._has_news.clear()
            is_last = self._is_ending.is_set()
            process.call("send_summaries")
            if not is_last:
                self._has_news.wait()
        process.call("finish", self._has_failed)

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            later = "" if self._test else " Training does not depend on it."
            logger.warning("Cannot send to %s.%s %s", self._kind, later, cause)


def track_test(config: Config, result: Result, videos: Path | None) -> None:
    """Adds a test's scores and videos to the tracked run, if this start has a tracker."""
    if result.test:
        levels = result.test["levels"]
        scalars = {f"test/{name}/mean_return": level["mean"] for name, level in levels.items()}
        scalars["test/mean_return"] = result.mean_return
        paths = sorted(map(str, videos.glob("[!.]*"))) if videos else []
        with Tracker(config, json.dumps([result.frames, scalars, paths])):
            pass
