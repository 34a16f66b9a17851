"""Reads text: hashed words, an embedding and an LSTM, as in the original agent."""

import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from impala.networks.fingerprint import fingerprints
from impala.networks.layers import WeightStore
from impala.networks.lstm import Lstm, LstmState

MAX_WORDS = 32  # Trajectories need a fixed width; later words are dropped.
_BUCKETS = 1000
_EMBEDDING_SIZE = 20
_OUTPUT_SIZE = 64


def word_ids(texts: tf.Tensor, space: spaces.Text) -> tf.Tensor:
    """Returns [B, W] int32 for [B] strings: each word's bucket plus 1, then zeros as padding."""
    width = _width(space)
    words = tf.raw_ops.StringSplit(input=texts, delimiter=" ")
    buckets = tf.cast(tf.strings.to_hash_bucket_fast(words.values, _BUCKETS), tf.int32)
    shape = tf.stack([words.shape[0], tf.maximum(words.shape[1], width)])
    ids = tf.scatter_nd(words.indices, buckets + 1, shape)[:, :width]
    return tf.ensure_shape(ids, [texts.shape[0], width])


def word_ids_of_bytes(texts: tf.Tensor, space: spaces.Text) -> tf.Tensor:
    """`word_ids` by ops that ONNX has, for [B, L] bytes of UTF-8, padded with zeros."""
    width = _width(space)
    codes = tf.pad(tf.cast(texts, tf.int64), [[0, 0], [1, 1]])
    is_letter = tf.cast((codes != 0) & (codes != ord(" ")), tf.int64)
    codes, is_letter, follows_a_letter = codes[:, 1:], is_letter[:, 1:], is_letter[:, :-1]
    word = is_letter * tf.cumsum(is_letter * (1 - follows_a_letter), axis=1)  # Counted from 1.
    is_in_word = tf.cast(word[:, :, None] == tf.range(1, width + 1, dtype=tf.int64), tf.int32)
    rows, length = tf.unstack(tf.shape(codes, tf.int64))
    starts = tf.argmax(is_in_word, 1) + length * tf.range(rows)[:, None]
    lengths = tf.cast(tf.reduce_sum(is_in_word, 1), tf.int64)
    hashes = fingerprints(*(tf.reshape(x, [-1]) for x in (codes, starts, lengths)))
    buckets = tf.cast(hashes - hashes // _BUCKETS * _BUCKETS, tf.int32)
    return tf.where(lengths > 0, tf.reshape(buckets, [-1, width]) + 1, 0)


def _width(space: spaces.Text) -> int:
    return max(1, min(MAX_WORDS, (space.max_length + 1) // 2))


class InstructionEncoder(snt.Module):
    """Word ids, [N, W], to the LSTM's output at the last word, [N, 64]; zeros for no words."""

    output_size = _OUTPUT_SIZE

    def __init__(self, store: WeightStore, name: str, for_xla: bool = False) -> None:
        super().__init__()
        self._for_xla = for_xla
        table = store.normal((_BUCKETS, _EMBEDDING_SIZE))
        self._embedding = store.add(f"{name}/embedding", table, tf.float32)
        self._lstm = Lstm(store, f"{name}/lstm", _EMBEDDING_SIZE, _OUTPUT_SIZE, tf.float32)

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        width = ids.shape[1]
        ids = tf.transpose(ids)
        embedded = tf.gather(self._embedding.read(), tf.maximum(ids - 1, 0))
        if self._for_xla:
            return self._read_to_the_end(ids, embedded)
        # Most levels say nothing or little, so the loop stops at the batch's longest text.
        longest = tf.reduce_sum(tf.sign(tf.reduce_max(ids, axis=1)))
        words = tf.TensorArray(tf.float32, width, element_shape=embedded.shape[1:])
        words = words.unstack(embedded)

        def read(i: tf.Tensor, state: LstmState) -> tuple[tf.Tensor, LstmState]:
            is_word = tf.gather(ids, i)[:, None] > 0
            hidden, cell = self._lstm.step(words.read(i), state)
            return i + 1, LstmState(tf.where(is_word, hidden, state.hidden), cell)

        start = (0, self._lstm.initial_state(ids.shape[1] or tf.shape(ids)[1]))
        _, state = tf.while_loop(lambda i, _: i < longest, read, start, maximum_iterations=width)
        return state.hidden

    def _read_to_the_end(self, ids: tf.Tensor, embedded: tf.Tensor) -> tf.Tensor:
        """A loop that may stop early keeps lists for its gradient, which cannot leave XLA."""
        width, size = ids.shape
        inputs, keep = tf.reshape(embedded, [-1, _EMBEDDING_SIZE]), tf.ones([width, size, 1])
        outputs = self._lstm.unroll(inputs, keep, self._lstm.initial_state(size))
        is_last = tf.one_hot(tf.reduce_sum(tf.sign(ids), 0) - 1, width, axis=0)
        return tf.reduce_sum(tf.reshape(outputs, [width, size, -1]) * is_last[..., None], 0)
