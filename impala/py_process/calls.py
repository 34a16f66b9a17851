"""One kind of call: what the parent declares once, and how the child carries it out."""

import dataclasses
import struct
from typing import Any

import numpy as np

from impala.py_process.specs import Branch, Leaf, flatten_checked

# A request is one of these on a pipe: the number of a declared call, whose arguments wait in the
# mailbox, or minus the size of a pickle that follows. The first pickle is the constructor; each
# later one declares the next call.
REQUEST = struct.Struct("q")

# A reply is one byte on another pipe, so the parent never unpickles. After FAILED comes a JSON
# report that runs to the end of the pipe.
READY, DONE, FAILED = b"R", b"D", b"F"


@dataclasses.dataclass(frozen=True)
class Call:
    method: str
    arguments: tuple[tuple, dict] | None  # The nest of (args, kwargs); None if flat and positional.
    result: Leaf | Branch | None  # None if the method has no result.

    def run(self, target: Any, arrays: list[np.ndarray]) -> list[np.ndarray]:
        # Copies, because the method may keep its arguments while the mailbox moves on.
        values = [array.copy() if array.ndim else array[()] for array in arrays]
        if self.arguments is None:
            result = getattr(target, self.method)(*values)
        else:
            import tree  # Few workers need it.

            args, kwargs = tree.unflatten_as(self.arguments, values)
            result = getattr(target, self.method)(*args, **kwargs)
        return [] if self.result is None else flatten_checked(self.result, result)
