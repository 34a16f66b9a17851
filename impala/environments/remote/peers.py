"""Finds which user of this machine is at the other end of a connection."""

import socket
import struct
from pathlib import Path

Address = tuple[str, int]

# Each of Linux's tables of sockets, and what comes before an IPv4 address in it.
_TABLES = {"/proc/net/tcp": b"", "/proc/net/tcp6": bytes(10) + b"\xff\xff"}
_READS = 3  # A table that changes while it is read may skip a line.


def user_at(peer: Address, own: Address) -> int | None:
    """Returns the id of the user who holds the socket from `peer` to `own`, if anyone here does."""
    for table, prefix in [*_TABLES.items()] * _READS:
        if Path(table).exists():
            ends = f" {_as_listed(prefix, peer)} {_as_listed(prefix, own)} "
            for line in Path(table).read_text().splitlines():
                if ends in line:
                    user, _, inode = line.split()[7:10]
                    # A socket that has been closed has no inode, and may be listed as root's.
                    return None if inode == "0" else int(user)
    return None


def _as_listed(prefix: bytes, address: Address) -> str:
    words = struct.iter_unpack("=I", prefix + socket.inet_aton(address[0]))
    return "".join(f"{word:08X}" for (word,) in words) + f":{address[1]:04X}"
