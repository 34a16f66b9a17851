"""Starts and closes every `PyProcess` together."""

from typing import Any

from impala.py_process import registry
from impala.py_process.process import close_all, start_all


class PyProcessHook:
    """A context manager, and a hook for `tf.compat.v1`'s monitored sessions."""

    def __enter__(self) -> "PyProcessHook":
        self.begin()
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def begin(self) -> None:
        self._held = registry.to_start()  # A started process that nobody holds is closed.
        start_all(self._held)

    def end(self, session: Any = None) -> None:
        close_all(registry.to_close())

    # The rest of SessionRunHook's interface. Inheriting it would import TensorFlow.

    def after_create_session(self, session: Any, coord: Any) -> None:
        pass

    def before_run(self, run_context: Any) -> None:
        pass

    def after_run(self, run_context: Any, run_values: Any) -> None:
        pass
