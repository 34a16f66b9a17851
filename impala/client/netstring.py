"""Netstrings: the payload's length in decimal, a colon, the payload, a comma."""

import re
import socket

from impala.client.wire import MAX_FRAME_BYTES, WireError

_HEADER = re.compile(rb"([0-9]{0,9})(:?)")
_CHUNK_BYTES = 2**16


def frame(payload: bytes) -> bytes:
    return b"%d:%b," % (len(payload), payload)


def take_frame(buffer: bytearray, limit: int = MAX_FRAME_BYTES) -> bytes | None:
    """Removes the first frame and returns its payload, or returns None until it is whole."""
    header = _HEADER.match(buffer)
    assert header is not None
    (digits, colon), start = header.groups(), header.end()
    if not (digits and colon):
        if colon or start < len(buffer):
            raise WireError("can't receive, wrong net string format")
        return None
    if (size := int(digits)) > limit:
        raise WireError(f"can't receive, {size:,} bytes are over the limit of {limit:,}")
    if len(buffer) <= start + size:
        return None
    if buffer[start + size] != ord(","):
        raise WireError("wrong net string format")
    payload = bytes(buffer[start : start + size])
    del buffer[: start + size + 1]
    return payload


class NetString:
    """Reads and writes payloads on a blocking socket."""

    MAX_STRING_LEN = MAX_FRAME_BYTES

    def __init__(self, skt: socket.socket) -> None:
        self.skt = skt
        self._buffer = bytearray()

    def write_string(self, data: bytes | str) -> None:
        payload = data.encode() if isinstance(data, str) else data
        if len(payload) > self.MAX_STRING_LEN:
            raise WireError("can't send, net string too long")
        self.skt.sendall(frame(payload))

    def read_string(self) -> bytes:
        while (payload := take_frame(self._buffer, self.MAX_STRING_LEN)) is None:
            if not (chunk := self.skt.recv(_CHUNK_BYTES)):
                has_begun = b":" in self._buffer
                raise ConnectionError(
                    "can't receive, net string closed" if has_begun else "connection closed"
                )
            self._buffer += chunk
        return payload
