"""Callbacks that tests name in `--callbacks`."""

from impala import Callback


class Raise(Callback):
    """Raises the pay of `Paid` by 1 at 160 frames, and by 10 at 320."""

    every_frames = 160

    def on_frames(self, run):
        self.state["times"] = self.state.get("times", 0) + 1
        if self.state["times"] <= 2:
            run.call_environments("raise_pay", by=10 ** (self.state["times"] - 1))
