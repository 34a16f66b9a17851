"""A server's sockets: admitting clients, decoding their requests and encoding the replies."""

import asyncio
import functools
import hmac
import os
import resource
import socket
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from impala.client import wire
from impala.client.netstring import frame, take_frame
from impala.client.wire import MAX_FRAME_BYTES, RepeatDecoder, WireError
from impala.remote.requests import BadRequest, read_flag

Message = Mapping[str, Any]

# Of connections that have not yet sent a good `init`:
MAX_STRANGERS = 1024
MAX_STRANGER_BYTES = 4096
STRANGER_SECONDS = 30.0
_CHUNK_BYTES = 2**18
Address = tuple[str, int]

# Each of Linux's tables of sockets, and what comes before an IPv4 address in it.
_TABLES = {"/proc/net/tcp": b"", "/proc/net/tcp6": bytes(10) + b"\xff\xff"}
_READS = 3  # A table that changes while it is read may skip a line.


class Listener(Protocol):
    def answer(self, request: Message) -> Message | None:
        """Returns the reply, or None if `Connection.reply` will follow. Raises `BadRequest`."""

    def leave(self) -> None: ...


class Server:
    """Listens for clients. It has no thread, and does its work only during calls of `poll`.

    Args:
        idle: Seconds after which a silent client is dropped.
        accept_anyone: Without it or a token, only this process's own user is let in.
        admit: Takes a connection at its first `init`, or raises `BadRequest`.
        refused: Gets the client's address and the reason, for each error reply.
    """

    def __init__(
        self,
        address: tuple[str, int],
        idle: float,
        accept_anyone: bool,
        admit: Callable[["ClientConnection"], Listener],
        refused: Callable[[str, str], None],
    ) -> None:
        self.admit, self.refused = admit, refused
        self.token = os.fsencode(os.environ.get(wire.TOKEN_VARIABLE, ""))
        self.checks_users = not (self.token or accept_anyone)
        self.strangers: dict[ClientConnection, None] = {}  # Oldest first.
        self.clients: set[ClientConnection] = set()
        self.chunk = memoryview(bytearray(_CHUNK_BYTES))
        self.loop = asyncio.new_event_loop()
        self._idle = idle
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._listener = self.loop.run_until_complete(
            self.loop.create_server(lambda: ClientConnection(self), *address, backlog=MAX_STRANGERS)
        )
        self.address = "{}:{}".format(*self._listener.sockets[0].getsockname())

    def poll(self, seconds: float) -> None:
        """Handles what arrives, for so long or until `wake` is called."""
        timer = self.loop.call_later(seconds, self.loop.stop)
        self.loop.run_forever()
        timer.cancel()

    def wake(self) -> None:
        """Ends `poll` once the requests that are already in have been handled."""
        self.loop.stop()

    def drop_silent(self, seconds_passed: float) -> None:
        for connection in (*self.strangers, *self.clients):
            limit = self._idle if connection in self.clients else min(self._idle, STRANGER_SECONDS)
            connection.silent_seconds += seconds_passed
            if connection.silent_seconds > limit:
                connection.hang_up(f"No request came for {limit:g} s.")

    def close(self) -> None:
        self._listener.close()
        for connection in (*self.strangers, *self.clients):
            connection.drop()
        self.poll(0)
        self.loop.close()


class ClientConnection(asyncio.BufferedProtocol):
    """Takes one request at a time, and answers in the dialect of the first."""

    def __init__(self, server: Server) -> None:
        self.silent_seconds = 0.0
        self.dialect = ""
        self._server = server
        self._listener: Listener | None = None
        self._buffer = bytearray()
        self._owes_reply = False

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._peer = "{}:{}".format(*transport.get_extra_info("peername") or "??")
        strangers = self._server.strangers
        strangers[self] = None
        if len(strangers) > MAX_STRANGERS:
            next(iter(strangers)).drop()

    def connection_lost(self, _: Exception | None) -> None:
        self.drop()

    def pause_writing(self) -> None:
        self.drop()  # It asks and asks, and reads no reply.

    def get_buffer(self, _: int) -> memoryview:
        return self._server.chunk

    def buffer_updated(self, size: int) -> None:
        self._buffer += self._server.chunk[:size]
        self._take_request()
        if len(self._buffer) > 2 * self._limit():
            self.hang_up("Wait for each reply before the next request.")

    def reply(self, message: Message) -> None:
        self._write(frame(wire.encode(message, self.dialect or wire.BINARY)))

    def send_action(self, action: Any) -> None:
        encode = _framed_choice if type(action) is int else _framed_action
        self._write(encode(action, self.dialect))

    def _write(self, framed: bytes) -> None:
        if self._transport.is_closing():
            return
        self._transport.write(framed)
        # With a request waiting, the others get their turn first.
        self._owes_reply = bool(self._buffer)
        if self._buffer:
            self._server.loop.call_soon(self._go_on)

    def hang_up(self, reason: str) -> None:
        self._refuse(reason)
        self.drop()

    def drop(self) -> None:
        self._transport.abort()
        self._buffer.clear()
        self._server.strangers.pop(self, None)
        self._server.clients.discard(self)
        listener, self._listener = self._listener, None
        if listener:
            listener.leave()

    def _limit(self) -> int:
        return MAX_FRAME_BYTES if self._listener else MAX_STRANGER_BYTES

    def _go_on(self) -> None:
        self._owes_reply = False
        self._take_request()

    def _take_request(self) -> None:
        if self._owes_reply:
            return
        try:
            if (payload := take_frame(self._buffer, self._limit())) is None:
                return
            if not self.dialect:
                self.dialect = wire.dialect_of(payload)
                self._decode = RepeatDecoder(self.dialect)
            self._owes_reply = True
            reply = self._answer(self._decode(payload))
        except WireError as error:
            self.hang_up(str(error))
        except BadRequest as error:
            self._refuse(str(error))
        else:
            if reply:
                self.reply(reply)

    def _answer(self, request: Message) -> Message | None:
        if not self._listener:
            command, token = request.get("command"), request.get("token")
            if not isinstance(command, str) or command != "init":
                raise BadRequest("Send init first.")
            given = token.encode(errors="replace") if isinstance(token, str) else b""
            if self._server.token and not hmac.compare_digest(given, self._server.token):
                raise WireError(f"The token is wrong or missing. Set {wire.TOKEN_VARIABLE}.")
            if self._server.checks_users and not self._is_own_user():
                raise WireError(
                    "The server accepts only its own user's connections. Give it and its clients "
                    f"the same {wire.TOKEN_VARIABLE}, or start it with --accept_anyone."
                )
            for name in "exploit", "lists":  # A refused init must not let the client in.
                read_flag(name, request.get(name))
            self._listener = self._server.admit(self)
            del self._server.strangers[self]
            self._server.clients.add(self)
        self.silent_seconds = 0.0
        return self._listener.answer(request)

    def _is_own_user(self) -> bool:
        peer, own = map(self._transport.get_extra_info, ("peername", "sockname"))
        return peer is not None and user_at(peer, own) == os.geteuid()

    def _refuse(self, reason: str) -> None:
        reason = reason.encode(errors="replace").decode()
        self._server.refused(self._peer, reason)
        self.reply({"response": "error", "message": reason})


def _framed_action(action: Any, dialect: str) -> bytes:
    return frame(wire.encode({"response": "action", "data": action}, dialect))


_framed_choice = functools.lru_cache(4096)(_framed_action)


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
