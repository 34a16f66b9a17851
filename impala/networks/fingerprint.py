"""FarmHash's Fingerprint64, which TensorFlow hashes strings with, in plain arithmetic.

ONNX has no op that hashes a string, or that reads its bytes. All tensors here are uint64, whose
sums and products wrap around. The letters are those of the algorithm.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_BLOCK = 64  # Bytes. Longer words are read a block at a time.

# Returns the eight bytes at this int64 offset in each word, as a little-endian number.
_Fetch = Callable[[tf.Tensor | int], tf.Tensor]
_xor = tf.bitwise.bitwise_xor


def fingerprints(data: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Returns [N] uint64 hashes of words in [L] bytes, and 0 for an empty word.

    Args:
        starts, lengths: [N] int64, where each word lies.
    """
    size = tf.shape(data, tf.int64)[0]
    padded = _unsigned(tf.pad(tf.cast(data, tf.int32), [[0, 8]]))
    eights = sum(padded[i : i - 8] * np.uint64(256**i) for i in range(8))

    def fetch(offset: tf.Tensor | int) -> tf.Tensor:
        # Every word is hashed in every way, so the wrong ways may read beyond the data.
        return tf.gather(eights, tf.minimum(tf.maximum(starts + offset, 0), size - 1))

    hashes = tf.zeros_like(lengths)
    for shortest, hashed in (*_short(fetch, lengths), (_BLOCK + 1, _long(fetch, lengths))):
        hashes = tf.where(lengths >= shortest, tf.cast(hashed, tf.int64), hashes)
    return _unsigned(hashes)


def _short(fetch: _Fetch, length: tf.Tensor) -> list[tuple[int, tf.Tensor]]:
    """Returns each way to hash up to a block, with the shortest length that takes it."""
    n = _unsigned(length)
    mul = 2 * n + _K2
    first, second, last = fetch(0), fetch(8), fetch(length - 8)

    y = _low(first, 8) + 256 * _low(fetch(length // 2), 8)
    z = n + 4 * _low(fetch(length - 1), 8)
    from_1 = _shift_mix(_xor(y * _K2, z * _K0)) * _K2

    from_4 = _mix(n + 8 * _low(first, 32), _low(fetch(length - 4), 32), mul)

    a = first + _K2
    from_8 = _mix(_rotate(last, 37) * mul + a, (_rotate(a, 25) + last) * mul, mul)

    def mix_four(a: tf.Tensor, b: tf.Tensor, c: tf.Tensor, d: tf.Tensor, key: object) -> tuple:
        y = _rotate(a + b, 43) + _rotate(c, 30) + d
        return y, _mix(y, a + _rotate(b + key, 18) + c, mul)

    rest = second, last * mul, fetch(length - 16) * _K2, _K2
    _, from_17 = mix_four(first * _K1, *rest)

    y, z = mix_four(first * _K2, *rest)
    g, h = (y + fetch(length - 32)) * mul, (z + fetch(length - 24)) * mul
    _, from_33 = mix_four(fetch(16) * mul, fetch(24), g, h, first * _K2)
    return [(1, from_1), (4, from_4), (8, from_8), (17, from_17), (33, from_33)]


def _long(fetch: _Fetch, length: tf.Tensor) -> tf.Tensor:
    blocks = (length + _BLOCK - 1) // _BLOCK

    def read(index: tf.Tensor, state: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        x, y, z, v0, v1, w0, w1, _ = state
        # The last block ends with the word, and is mixed with other numbers.
        is_last = _unsigned(tf.equal(blocks, index + 1))
        mul, times = is_last * 2 * _low(z, 8) + _K1, is_last * 8 + 1
        w0 += is_last * _low(_unsigned(length - 1), 6)
        v0 += is_last * w0
        w0 += is_last * v0
        start = tf.minimum(index * _BLOCK, length - _BLOCK)
        block = [fetch(start + offset) for offset in range(0, _BLOCK, 8)]
        x = _xor(_rotate(x + y + v0 + block[1], 37) * mul, w1 * times)
        y = _rotate(y + v1 + block[6], 42) * mul + v0 * times + block[5]
        z = _rotate(z + w0, 33) * mul
        v, w = _weak_mix(block[:4], v1 * mul, x + w0), _weak_mix(block[4:], z + w1, y + block[2])
        goes_on, has_ended = _unsigned(index < blocks), _unsigned(index >= blocks)
        after = zip((z, y, x, *v, *w, mul), state, strict=True)
        return index + 1, [goes_on * new + has_ended * old for new, old in after]

    zero = _unsigned(tf.zeros_like(length))
    x, y = fetch(0) + 81 * _K2 % 2**64, zero + (81 * _K1 + 113) % 2**64
    state = [x, y, _shift_mix(y * _K2 + 113) * _K2, *[zero] * 5]
    most = tf.reduce_max(tf.where(blocks > 1, blocks, 0))  # Most texts need no round.
    _, state = tf.while_loop(lambda i, _: i < most, read, (tf.constant(0, tf.int64), state))
    x, y, z, v0, v1, w0, w1, mul = state
    return _mix(_mix(v0, w0, mul) + _shift_mix(y) * _K0 + z, _mix(v1, w1, mul) + x, mul)


def _weak_mix(four: list[tf.Tensor], a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    w, x, y, z = four
    c = a + w
    a = c + x + y
    return a + z, _rotate(b + c + z, 21) + _rotate(a, 44) + c


def _mix(u: tf.Tensor, v: tf.Tensor, mul: tf.Tensor) -> tf.Tensor:
    return _shift_mix(_xor(v, _shift_mix(_xor(u, v) * mul)) * mul) * mul


def _shift_mix(values: tf.Tensor) -> tf.Tensor:
    return _xor(values, tf.bitwise.right_shift(values, 47))


def _rotate(values: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.bitwise.right_shift(values, bits) + values * 2 ** (64 - bits)


def _low(values: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.bitwise.bitwise_and(values, 2**bits - 1)


def _unsigned(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.uint64)
