"""Loading the engine from a mock of the layout of upstream's wheel."""

import contextlib
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from impala import Config, UserError, launch
from impala.environments.dmlab.engine import load_engine
from impala.environments.dmlab.environment import PyProcessDmLab

# As the real one is, this is initialised in phases and looks for its assets beside itself.
LIBRARY = r"""
#include <Python.h>
static int run(PyObject* module) {
  PyObject* names = PyModule_GetDict(module);
  return PyRun_String("import pathlib\n"
                      "exec(pathlib.Path(__file__).with_name('assets.py').read_text())",
                      Py_file_input, names, names) ? 0 : -1;
}
static PyModuleDef_Slot slots[] = {{Py_mod_exec, run}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "deepmind_lab", NULL, 0, NULL, slots};
PyMODINIT_FUNC PyInit_deepmind_lab(void) { return PyModuleDef_Init(&definition); }
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "deepmind_lab").mkdir()
    (folder / "__init__.py").write_text("import imp, dm_env, pkg_resources\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LP_NUM_THREADS", "0")
    for missing in "imp", "dm_env", "pkg_resources":
        monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, "deepmind_lab", raising=False)
    return folder


def test_the_library_plays_although_its_package_cannot_be_imported(package):
    headers = Path(sysconfig.get_path("include"))
    if not (shutil.which("cc") and (headers / "Python.h").exists()):
        pytest.skip("The mock needs a C compiler and Python's headers.")
    command = ["cc", "-shared", "-fPIC", f"-I{headers}", "-xc", "-", "-o", "deepmind_lab.so"]
    subprocess.run(command, input=LIBRARY, text=True, cwd=package, check=True)
    shutil.copy(Path(__file__).parents[1] / "stand_ins" / "deepmind_lab.py", package / "assets.py")
    with pytest.raises(ImportError, match="imp"):
        import deepmind_lab  # noqa: F401

    with contextlib.closing(PyProcessDmLab("lt_chasm", {"width": 16, "height": 12}, 4, 1)) as env:
        assert env.initial()[0].shape == (12, 16, 3)
    assert load_engine("lt_chasm") is load_engine("lt_chasm")


def test_a_library_that_cannot_load_stops_a_run_with_one_message(package, tmp_path):
    (package / "deepmind_lab.so").write_bytes(b"not a library")
    with pytest.raises(UserError, match=r"cannot be loaded: .*\.so.* build it again") as caught:
        launch.prepare(Config(level_name="lt_chasm", logdir=tmp_path / "run"))
    assert "\n" not in str(caught.value)


def test_a_package_of_another_layout_names_what_it_lacks(package):
    with pytest.raises(UserError, match="cannot be loaded: import of imp halted"):
        load_engine("lt_chasm")
