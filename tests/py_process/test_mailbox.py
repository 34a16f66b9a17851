import os

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from impala.py_process.mailbox import Mailbox

shapes = arrays.array_shapes(min_dims=0, min_side=0, max_side=12)
numbers = arrays.arrays(st.sampled_from(["?", "u1", "i4", "i8", "f2", "f4", "f8"]), shapes)
strings = arrays.arrays(object, shapes, elements=st.binary(max_size=40))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.lists(numbers | strings, max_size=4), max_size=5))
def test_messages_arrive_whole_in_both_directions(messages):
    writer = Mailbox()
    reader = Mailbox(os.dup(writer.file.fileno()))
    for message in messages:
        writer.write(message)
        for sent, received in zip(message, reader.read(), strict=True):
            np.testing.assert_array_equal(received, sent, strict=True)
        writer, reader = reader, writer


def test_a_header_longer_than_the_first_page():
    writer = Mailbox()
    reader = Mailbox(os.dup(writer.file.fileno()))
    writer.write([np.int32(number) for number in range(1000)])
    assert reader.read() == list(range(1000))
