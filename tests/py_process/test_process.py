import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from typing import NamedTuple

import numpy as np
import psutil
import pytest
import tensorflow as tf

from impala.py_process import ArraySpec, PyProcess, PyProcessError, PyProcessHook
from tests.processes import wait_until, wait_until_gone


class Counter:
    def __init__(self, start, marker=None):
        self._count = start
        self._marker = marker

    def inc(self):
        self._count += 1

    def compute(self, other):
        return np.int32(self._count + other)

    def zeros(self, columns):
        return np.zeros([self._count, columns], np.int32)

    def fail(self):
        raise KeyError("no such thing")

    def nap(self, seconds):
        (self._marker.parent / "napping").touch()
        time.sleep(float(seconds))

    def has_tensorflow(self):
        return "tensorflow" in sys.modules

    def add_with_tensorflow(self):
        return tf.add(1, 2).numpy()

    def undeclared(self):
        return 1

    def close(self):
        if self._marker:
            self._marker.write_text("closed")

    @staticmethod
    def _tensor_specs(method_name, kwargs, constructor_kwargs):
        if method_name == "zeros":
            return tf.TensorSpec([constructor_kwargs["start"], kwargs["columns"]], tf.int32)
        return {
            "inc": (),
            "fail": (),
            "nap": (),
            "compute": tf.TensorSpec([], tf.int32),
            "add_with_tensorflow": tf.TensorSpec([], tf.int32),
            "has_tensorflow": tf.TensorSpec([], tf.bool),
        }.get(method_name)


def echo_process(specs):
    class Echo:
        def echo(self, value):
            return value

        @staticmethod
        def _tensor_specs(method_name, kwargs, constructor_kwargs):
            return specs

    return PyProcess(Echo)


# Children import this module, so it uses `tf` only inside functions.
either_mode = pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: tf.function(f)], ids=["eager", "graph"]
)


@either_mode
def test_state_persists_and_calls_keep_their_order(wrap):
    process = PyProcess(Counter, 1)

    def run():
        process.proxy.inc()
        return process.proxy.compute(2)

    with PyProcessHook():
        assert wrap(run)() == 4
        assert process.proxy.compute(other=3) == 5
        pid = process.pid
    assert not psutil.pid_exists(pid)


def test_in_a_while_loop():
    with PyProcess(Counter, 3) as process:

        @tf.function
        def run():
            return tf.while_loop(lambda n: n < 20, lambda n: [process.proxy.compute(n)], [0])

        assert run() == [21]


def test_in_a_v1_session(tmp_path):
    with tf.Graph().as_default():
        process = PyProcess(Counter, 1, tmp_path / "marker", "a surplus argument")
        inc, compute, zeros = process.proxy.inc(), process.proxy.compute(2), process.proxy.zeros(2)
        assert isinstance(inc, tf.Operation)
        assert zeros.shape == [1, 2]
        results = []
        for _ in range(2):
            with tf.compat.v1.train.SingularMonitoredSession(hooks=[PyProcessHook()]) as session:
                results.append(session.run(zeros).tolist())
                session.run(inc)
                results.append(session.run(compute))
    assert results == [[[0, 0]], 4] * 2
    assert (tmp_path / "marker").read_text() == "closed"


@either_mode
def test_send_and_receive(wrap):
    with PyProcess(Counter, 1) as process:

        def run():
            process.send("compute", 5)
            return process.receive()

        assert wrap(run)() == 6
        with pytest.raises(ValueError, match="send one first"):
            process.receive()


@either_mode
def test_nests_strings_and_unknown_sizes(wrap):
    class Pair(NamedTuple):
        text: object
        words: object

    specs = {
        "b": Pair(ArraySpec([], str), tf.TensorSpec([None], tf.string)),
        "a": ArraySpec([None, 2], np.uint8),
    }
    with echo_process(specs) as process:
        for rows in (1, 100_000, 0):
            frame = np.random.default_rng(rows).integers(0, 255, (rows, 2), np.uint8)
            value = {"a": frame, "b": Pair("é\0", ["", "x" * rows])}
            result = wrap(lambda value=value: process.proxy.echo(value))()
            np.testing.assert_array_equal(result["a"], frame)
            assert result["b"].text.numpy() == "é\0".encode()
            assert result["b"].words.numpy().tolist() == [b"", b"x" * rows]


@either_mode
def test_a_result_outlives_the_next_call(wrap):
    with echo_process(ArraySpec([64], np.float32)) as process:
        echo = wrap(lambda value: process.proxy.echo(value))
        ones, twos = echo(tf.ones(64)), echo(2 * tf.ones(64))
    assert (ones.numpy().sum(), twos.numpy().sum()) == (64, 128)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"x": np.zeros(3, np.int32)}, r"Echo.echo's result\['x'\] has shape \(3,\).* \(2,\)"),
        ({"x": np.zeros(2, np.int64)}, r"Echo.echo's result\['x'\] has dtype int64.* int32"),
        ({"y": np.zeros(2, np.int32)}, r"Echo.echo's result is a mapping with keys \('y',\).*'x'"),
    ],
)
def test_a_result_that_breaks_its_spec_is_named(value, message):
    process = echo_process({"x": ArraySpec([2], np.int32)})
    with process, pytest.raises(PyProcessError, match=message):
        process.proxy.echo(value)


def test_missing_specs_name_the_method():
    process = PyProcess(Counter, 1)
    with pytest.raises(ValueError, match=r"Counter\.undeclared"):
        process.proxy.undeclared()
    process.close()


def test_constructor_error_is_raised_at_start_and_closes_the_others(tmp_path):
    class Broken:
        def __init__(self):
            raise ValueError("foo")

    PyProcess(Counter, 1, tmp_path / "marker")
    PyProcess(Broken)
    with pytest.raises(PyProcessError, match="ValueError: foo"), PyProcessHook():
        pass
    assert (tmp_path / "marker").exists()


def test_close_runs_for_a_process_that_nobody_holds_or_calls(tmp_path):
    PyProcess(Counter, 1, tmp_path / "marker")
    with PyProcessHook():
        assert not (tmp_path / "marker").exists()
    assert (tmp_path / "marker").exists()


@either_mode
def test_method_error_carries_the_traceback_and_comes_after_close(wrap, tmp_path):
    process = PyProcess(Counter, 1, tmp_path / "marker")
    with PyProcessHook():
        for _ in range(2):
            with pytest.raises(Exception, match=r'(?s)in fail.*raise KeyError\("no such thing"\)'):
                wrap(lambda: process.proxy.fail())()
            assert (tmp_path / "marker").exists()


def test_a_killed_child_is_an_error():
    with PyProcess(Counter, 1) as process:
        os.kill(process.pid, signal.SIGKILL)
        with pytest.raises(PyProcessError, match=r"signal 9 .* in Counter\.compute"):
            process.proxy.compute(1)


@either_mode
@pytest.mark.parametrize("seconds", [0.3, 600.0])
def test_close_during_a_call_raises_out_of_range(wrap, seconds, tmp_path):
    with PyProcess(Counter, 1, tmp_path / "marker") as process:
        closer = threading.Thread(
            target=lambda: (wait_until((tmp_path / "napping").exists), process.close())
        )
        closer.start()
        for _ in range(2):
            with pytest.raises(tf.errors.OutOfRangeError):
                wrap(lambda: process.proxy.nap(seconds))()
        closer.join()
    assert (tmp_path / "marker").exists()


def test_an_interrupted_call_does_not_shift_later_results(tmp_path):
    main = threading.get_ident()
    with PyProcess(Counter, 1, tmp_path / "marker") as process:
        threading.Thread(
            target=lambda: (
                wait_until((tmp_path / "napping").exists),
                signal.pthread_kill(main, signal.SIGINT),
            )
        ).start()
        with pytest.raises(KeyboardInterrupt):
            process.proxy.nap(1.0)
        assert process.proxy.compute(7) == 8


def test_tensorflow_is_imported_in_the_child_only_when_used():
    with PyProcess(Counter, 1) as process:
        assert not process.proxy.has_tensorflow()
        assert process.proxy.add_with_tensorflow() == 3


def test_a_script_needs_no_main_guard(tmp_path):
    script = """
        import sys
        import tensorflow as tf
        from impala.py_process import PyProcess, PyProcessHook

        class Probe:
            def has_tensorflow(self):
                return "tensorflow" in sys.modules

            @staticmethod
            def _tensor_specs(method_name, kwargs, constructor_kwargs) -> tf.TensorSpec:
                return tf.TensorSpec([], tf.bool)

        print("script ran")
        process = PyProcess(Probe)
        with PyProcessHook():
            print(process.proxy.has_tensorflow().numpy())
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert output == "script ran\nFalse\n"


def test_a_busy_child_ends_when_its_parent_is_killed(tmp_path):
    # Typed at a prompt, as in a notebook: the class has no file behind it.
    script = """
        import os, time
        from impala.py_process import PyProcess

        class Sleeper:
            def sleep(self):
                print(os.getpid(), flush=True)
                time.sleep(600)

            @staticmethod
            def _tensor_specs(*_):
                return ()

        PyProcess(Sleeper).call("sleep")
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until_gone([child])


def test_a_want_of_file_descriptors_is_said_plainly_and_leaks_none():
    code = """
import gc, os, resource
from impala.py_process import PyProcess, PyProcessError

used = len(os.listdir("/proc/self/fd"))
for spare in range(8, 0, -1):
    resource.setrlimit(resource.RLIMIT_NOFILE, (used + spare, used + spare))
    try:
        PyProcess(dict).start()
    except PyProcessError as error:
        print(error)
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == used
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stderr == "" and run.stdout.count("Raise it with ulimit -n") == 8
