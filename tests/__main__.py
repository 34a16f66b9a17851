"""Bazel's py_test runs a script, so this one runs pytest."""

import sys

import pytest

sys.exit(pytest.main(sys.argv[1:]))
