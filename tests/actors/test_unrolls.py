import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from impala.actors.actor import UnrollBuffer

rounds = st.lists(
    st.tuples(st.lists(st.integers(0, 4), unique=True), st.integers(0, 30)), max_size=40
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(rounds, st.integers(1, 4), st.integers(1, 3))
def test_batches_equal_those_of_one_list_for_each_row(rounds, length, batch_size):
    buffer = UnrollBuffer([np.zeros(2, int)], 5, length, batch_size)
    partial, expected = [[] for _ in range(5)], []
    delays = [row // batch_size * length // math.ceil(5 / batch_size) for row in range(5)]
    to_skip = delays.copy()
    for time, (rows, restarted) in enumerate(rounds):
        if restarted < 5:
            buffer.restart(np.array([restarted]))
            partial[restarted], to_skip[restarted] = [], delays[restarted]
        values = 10 * time + np.array(rows, int)
        begins = buffer.begin_unrolls(np.array(rows, int), False)
        buffer.add(np.array(rows, int), [np.stack([values, begins], 1)])
        for row, value in zip(rows, values, strict=True):
            to_skip[row] -= 1
            partial[row] += [value] if to_skip[row] < 0 else []
            if len(partial[row]) > length:
                expected.append(partial[row])
                partial[row] = [value]

    unrolls = [column for (field,) in buffer.batches for column in field[..., 0].T.tolist()]
    assert unrolls == expected[: len(expected) // batch_size * batch_size]
    for (field,) in buffer.batches:
        assert field[[0, -1], :, 1].all() and not field[1:-1, :, 1].any()


def test_many_rows_in_step_finish_their_batches_one_at_a_time():
    buffer = UnrollBuffer([np.array(0)], num_rows=40, unroll_length=10, batch_size=4)
    totals = []
    for _ in range(40):
        buffer.add(np.arange(40), [np.zeros(40, int)])
        totals.append(len(buffer.batches))
    assert totals[10:] == list(range(1, 31))


def test_a_resting_row_gives_each_transition_once_in_a_padded_batch():
    buffer = UnrollBuffer([np.zeros(2, int)], 2, 4, batch_size=2, staggers=False)

    def add(row, *numbers):  # A step is its number and whether it is valid.
        for number in numbers:
            buffer.add(np.array([row]), [np.array([[number, number % 10 > 0]])])

    def trained():
        (steps,) = buffer.batches.popleft()
        return steps[0, :, 0].tolist(), [
            [n for n, valid in row[1:] if valid] for row in steps.swapaxes(0, 1)
        ]

    add(0, 0, 1, 2)
    add(1, 10, 11)
    buffer.flush(np.array([0]), valid=1, first=1)
    assert not buffer.batches  # The other row may still fill it.
    buffer.flush(np.array([1]), valid=1, first=1)
    assert trained() == ([0, 10], [[1, 2], [11]])
    buffer.flush(np.array([0, 1]), valid=1, first=1)
    assert not buffer.batches
    add(0, 3, 4)
    buffer.flush(np.array([0]), valid=1, first=1)
    assert trained() == ([0, 0], [[3, 4], []])
