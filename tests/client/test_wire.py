import base64
import io
import json
import struct
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from impala.client import AgentProxy, AgentProxyException, RLXMessageImage, wire
from impala.client.netstring import frame, take_frame
from impala.client.wire import RepeatDecoder, WireError

TESTS = Path(__file__).parents[1]
FILES = [
    TESTS / "data/relaax_exchanges.json",
    TESTS.parents[1] / "shared/data/relaax_transcript.json",
]
EXCHANGES = [
    (recording, exchange)
    for file in filter(Path.exists, FILES)
    for recording in json.loads(file.read_text())["recordings"]
    for exchange in recording["exchanges"]
    if exchange["request_hex"]
]
quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def built(value):
    match value:
        case {"$": "ndarray"}:
            return np.array(built(value["values"]), value["dtype"]).reshape(value["shape"])
        case {"$": "image"}:
            size, data = (value["width"], value["height"]), bytes.fromhex(value["pixels_hex"])
            return RLXMessageImage(Image.frombytes(value["mode"], size, data))
        case {"$": "numpy_scalar"}:
            return np.dtype(value["dtype"]).type(value["value"])
        case {"$": "tuple"}:
            return tuple(built(value["items"]))
        case {"$": "float"}:
            return float(value["value"])
        case dict():
            return {key: built(item) for key, item in value.items()}
    return list(map(built, value)) if isinstance(value, list) else value


def exactly(value):
    """Compares equal only with the same types, shapes and bits."""
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    return list(map(exactly, value)) if isinstance(value, list) else repr(value)


def decoded(framed):
    payload = take_frame(bytearray(framed))
    return exactly(wire.decode(payload, wire.dialect_of(payload)))


def test_every_recorded_request_decodes_to_its_value():
    for recording, exchange in EXCHANGES:
        request = bytes.fromhex(exchange["request_hex"])
        assert wire.dialect_of(take_frame(bytearray(request))) == recording["dialect"]
        assert decoded(request) == exactly(built(exchange["request"])), exchange["name"]


def test_our_client_sends_the_recorded_bytes_and_returns_the_recorded_values():
    for recording, exchange in EXCHANGES:
        proxy, peer = AgentProxy("localhost:1", dialect=recording["dialect"]), mock.Mock()
        peer.recv.return_value = reply = bytes.fromhex(exchange["response_hex"])
        with mock.patch("socket.socket", lambda peer=peer: peer):
            proxy.connect()
        owner, _, method = exchange["call"].rpartition(".")
        call = getattr(proxy.metrics if owner else proxy, method)
        try:
            outcome = {"returned": exactly(call(**built(exchange["args"])))}
        except AgentProxyException as error:
            outcome = {"raised": exactly(str(error))}
        assert outcome == {key: exactly(built(exchange[key])) for key in outcome}, exchange["name"]
        (sent,), request = peer.sendall.call_args.args, bytes.fromhex(exchange["request_hex"])
        ours = frame(wire.encode(built(exchange["response"]), recording["dialect"]))
        for mine, theirs in (
            [(ours, reply)] if exchange.get("quirk") else [(ours, reply), (sent, request)]
        ):
            if b"b64npz" in theirs or recording["python"] < "3":
                mine, theirs = decoded(mine), decoded(theirs)
            assert mine == theirs, exchange["name"]


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats()
    | st.text()
    | arrays.arrays(
        st.sampled_from(["u1", ">f4", "f8", "?", "i2"]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)


@quick
@given(VALUES, st.sampled_from(wire.DIALECTS), st.data())
def test_a_message_comes_back_and_a_damaged_one_is_read_or_refused(value, dialect, data):
    message = {"state": value}
    payload = bytearray(wire.encode(message, dialect))
    assert exactly(wire.decode(bytes(payload), dialect)) == exactly(message)
    start = data.draw(st.integers(0, len(payload)))
    payload[start : start + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=8))
    try:
        assert isinstance(wire.decode(bytes(payload), dialect), dict)
    except WireError as error:
        assert str(error)


@quick
@given(st.lists(st.binary(), max_size=4), st.integers(1, 9))
def test_frames_may_come_in_any_pieces(payloads, size):
    stream, buffer, taken = b"".join(map(frame, payloads)), bytearray(), []
    for start in range(0, len(stream), size):
        buffer += stream[start : start + size]
        while (payload := take_frame(buffer)) is not None:
            taken.append(payload)
    assert taken == payloads and not buffer


@pytest.mark.parametrize("dialect", wire.DIALECTS)
def test_no_value_silently_becomes_text(dialect):
    picture = np.ones((1, 2), np.float32) if dialect == wire.JSON else Image.new("L", (2, 1), 255)
    sent = [np.float32(0.5), np.uint8(3), np.bool_(False), (1, 2), 2**40, picture]
    expected = [0.5, 3, False, [1, 2], 2**40, np.ones((1, 2), np.float32)]
    assert exactly(wire.decode(wire.encode({"a": sent}, dialect), dialect)["a"]) == exactly(
        expected
    )
    for value in b"bytes", {1}, np.array([None]):
        with pytest.raises(WireError):
            wire.encode({"a": value}, dialect)


@pytest.mark.parametrize("mode", ["1", "P", "LA", "I", "CMYK"])
def test_an_image_reads_as_pillow_shows_it(mode):
    image = Image.linear_gradient("L").resize((11, 3)).convert(mode)
    ours = wire.decode(wire.encode({"a": image}, wire.BINARY), wire.BINARY)["a"]
    np.testing.assert_allclose(ours * (255 if mode == "CMYK" else 1), np.asarray(image), atol=1e-4)


def zipped(array, copies=1, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as z, z.open("obj.npy", "w") as member:
        np.save(member, array)
    return json.dumps(
        {"a": [{"b64npz": base64.b64encode(file.getvalue()).decode()}] * copies}
    ).encode()


def test_an_array_in_fortran_order_keeps_its_values():
    array = np.arange(6).reshape(2, 3).T
    np.testing.assert_array_equal(wire.decode(zipped(array), wire.JSON)["a"][0], array)


KEY = b"\x01\0\0\0\x01\0\0\0a"
REFUSED = {
    "inflate to over": zipped(np.zeros(2**21 // 3), copies=4),
    "numbers or bools": zipped(np.array([None])),
    "by deflate": zipped(np.zeros(1), method=zipfile.ZIP_BZIP2),
    "nests deeper": b'{"a":' + b"[" * 17 + b"]" * 17 + b"}",
    "limit of 16": b'{"a":' + b"[" * 100_000,
    "deeper than": KEY + b"\x08\x01\0\0\0" * 5000,
    "values": KEY + b"\x08" + struct.pack("<I", wire.MAX_VALUES),
    "as one array": json.dumps({"a": [0] * 2**17}).encode(),
    "stands twice": KEY + b"\x01" + KEY[4:] + b"\x01",
    "a key stands": b'{"a": 1, "a": 2}',
    "ends within": KEY + b"\x03\x09\0\0\0short",
    "Unknown type:9": KEY + b"\x09",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_payload_beyond_a_limit_is_refused(message):
    with pytest.raises(WireError, match=message):
        wire.decode(REFUSED[message], wire.dialect_of(REFUSED[message]))


@quick
@given(VALUES, st.sampled_from(wire.DIALECTS), st.data())
def test_decoding_by_the_last_message_changes_nothing(value, dialect, data):
    def outcome(decode, payload):
        try:
            return exactly(decode(bytes(payload)))
        except WireError as error:
            return str(error)

    quickly = RepeatDecoder(dialect)
    usual = wire.encode({"reward": 1.5, "state": np.ones(3, ">f4"), "more": value}, dialect)
    for _ in range(5):
        changed = bytearray(usual)
        changed[data.draw(st.integers(0, len(usual) - 1))] ^= data.draw(st.integers(0, 255))
        for payload in usual, usual, changed:
            assert outcome(quickly, payload) == outcome(lambda p: wire.decode(p, dialect), payload)
