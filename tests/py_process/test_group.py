import os
import time

import numpy as np
import pytest
import tensorflow as tf

from impala.py_process import ArraySpec, PyProcess, PyProcessError, PyProcessGroup, Status


class Adder:
    def __init__(self, offset, gate=None, size=2):
        self._offset, self._gate = offset, gate

    def add(self, values):
        while self._gate and not self._gate.exists():
            time.sleep(0.01)
        if values[0] == -1:
            raise ValueError("minus one")
        if values[0] == -2:
            os._exit(3)
        return values + self._offset, f"from {self._offset}"

    @staticmethod
    def _tensor_specs(method_name, kwargs, constructor_kwargs):
        return ArraySpec([constructor_kwargs.get("size", 2)], np.int32), ArraySpec([], str)


def adders(count):
    return PyProcessGroup(PyProcess(Adder, 10 * index) for index in range(count))


def test_one_op_calls_every_process():
    with adders(3) as group:
        add = tf.function(lambda values: group.proxy.add(values))
        values = tf.constant([[1, 2], [3, 4], [5, 6]])
        sums, names = add(values)
        operations = add.get_concrete_function(values).graph.get_operations()
    assert sums.numpy().tolist() == [[1, 2], [13, 14], [25, 26]]
    assert names.numpy().tolist() == [b"from 0", b"from 10", b"from 20"]
    assert [operation.type for operation in operations].count("PyFunc") == 1


def test_receive_returns_who_is_ready_and_pads_the_rest(tmp_path):
    with PyProcessGroup([PyProcess(Adder, 0, tmp_path / "gate"), PyProcess(Adder, 10)]) as group:
        receive = tf.function(lambda: group.receive("add"))
        group.send("add", [0, -1, 1], [[1, 1], [0, 0], [2, 2]])
        ids, status, (sums, names) = receive()
        assert ids.numpy().tolist() == [1, -1]
        assert status.numpy().tolist() == [Status.OK, Status.PADDING]
        assert sums.numpy().tolist() == [[12, 12], [0, 0]]
        assert names.numpy().tolist() == [b"from 10", b""]

        assert group.receive("add", timeout=0.01).ids.numpy().tolist() == [-1, -1]
        with pytest.raises(ValueError, match="Process 0 has a call in flight"):
            group.send("add", [0], [[1, 1]])
        (tmp_path / "gate").touch()
        assert receive().ids.numpy().tolist() == [0, -1]
        assert receive().ids.numpy().tolist() == [-1, -1]


def test_a_small_receive_starves_nobody():
    with adders(3) as group:
        group.send("add", [0, 1, 2], np.zeros((3, 2), np.int32))
        served = []
        for _ in range(30):
            time.sleep(0.005)
            ids = group.receive("add", size=1).ids
            group.send("add", ids, [[0, 0]])
            served.append(int(ids[0]))
    assert set(served[-10:]) == {0, 1, 2}


@pytest.mark.parametrize(("value", "cause"), [(-1, "minus one"), (-2, "status 3")])
def test_a_failure_is_a_status_and_the_process_can_be_replaced(value, cause):
    with adders(2) as group:
        group.send("add", [1], [[value, 0]])
        received = group.receive("add", size=1)
        assert (received.ids[0], received.status[0]) == (1, Status.FAILED)
        assert cause in str(group.error(1))

        group.replace(1, PyProcess(Adder, 7))
        assert group.proxy.add([[0, 0], [1, 1]])[0].numpy().tolist() == [[0, 0], [8, 8]]


def test_a_blocking_call_raises_a_members_error():
    with adders(2) as group:
        with pytest.raises(PyProcessError, match="minus one"):
            group.proxy.add([[-1, 0], [0, 0]])
        group.send("add", [1], [[1, 2]])
        assert group.receive("add").result[0][0].numpy().tolist() == [11, 12]


def test_receive_after_close_is_out_of_range(tmp_path):
    with PyProcessGroup([PyProcess(Adder, 0, tmp_path / "gate")]) as group:
        group.send("add", [0], [[0, 0]])
    with pytest.raises(tf.errors.OutOfRangeError):
        tf.function(lambda: group.receive("add"))()


def test_unequal_specs_and_missing_axes_are_refused():
    group = PyProcessGroup([PyProcess(Adder, 0), PyProcess(Adder, 0, size=3)])
    with pytest.raises(ValueError, match="in process 1"):
        group.proxy.add([[0, 0], [0, 0]])
    group.close()
    with adders(2) as group, pytest.raises(ValueError, match="leading axis of 2"):
        group.proxy.add([[0, 0]])
