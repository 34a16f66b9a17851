"""Any object in its own process, called as TensorFlow ops. TensorFlow loads with the first op."""

from impala.py_process.connection import PyProcessError
from impala.py_process.group import PyProcessGroup, Received, Status
from impala.py_process.process import PyProcess, PyProcessHook
from impala.py_process.specs import ArraySpec

__all__ = [
    "ArraySpec",
    "PyProcess",
    "PyProcessError",
    "PyProcessGroup",
    "PyProcessHook",
    "Received",
    "Status",
]
