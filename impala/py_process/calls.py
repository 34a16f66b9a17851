"""One kind of call: what the parent declares once, and how the child carries it out."""

import dataclasses
import struct
from typing import Any

from impala.py_process.mailbox import Mailbox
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
    arguments: int | tuple[tuple, dict]  # A count if flat and positional, else (args, kwargs).
    result: Leaf | Branch | None  # None if the method has no result.

    def run(self, target: Any, mailbox: Mailbox) -> None:
        """Replaces the arguments in the mailbox with the result."""
        method = getattr(target, self.method)
        if self.arguments == 0:
            result = method()
        else:
            # Copies, because the method may keep its arguments while the mailbox moves on.
            values = [array.copy() if array.ndim else array[()] for array in mailbox.read()]
            if isinstance(self.arguments, int):
                result = method(*values)
            else:
                import tree  # Few workers need it.

                args, kwargs = tree.unflatten_as(self.arguments, values)
                result = method(*args, **kwargs)
        mailbox.write([] if self.result is None else flatten_checked(self.result, result))
