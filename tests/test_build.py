"""Checks the structure of the package, and that BUILD, which is also Python, mirrors it."""

import ast
import collections
import graphlib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def glob(patterns, exclude=()):
    matches = [{str(path.relative_to(ROOT)) for path in ROOT.glob(p)} for p in patterns]
    assert all(matches), f"one of {patterns} matches nothing"
    return sorted(set().union(*matches) - set(glob(exclude) if exclude else ()))


def read_targets():
    targets = {"py_library": {}, "py_binary": {}, "py_test": {}}
    rules = {
        kind: lambda name, found=found, **fields: found.update({name: fields})
        for kind, found in targets.items()
    }
    ignored = dict.fromkeys(["load", "package"], lambda *_, **__: None)
    exec((ROOT / "BUILD").read_text(), {**rules, **ignored, "glob": glob})
    return targets


def imported_files(source):
    for node in ast.walk(ast.parse((ROOT / source).read_text())):
        names = [alias.name for alias in getattr(node, "names", ()) if isinstance(alias, ast.alias)]
        if isinstance(node, ast.ImportFrom):
            names = [node.module, *(f"{node.module}.{name}" for name in names)]
        for name in names:
            yield from (name.replace(".", "/") + end for end in (".py", "/__init__.py"))


def test_every_file_belongs_to_a_target():
    targets = read_targets()
    libraries = [target for target in targets["py_library"].values() if not target.get("testonly")]
    sources = sorted(source for library in libraries for source in library["srcs"])
    assert sources == glob(["impala/**/*.py"])
    data = sorted(file for library in libraries for file in library.get("data", ()))
    assert data == glob(["impala/**/*.yaml", "impala/**/*.csv"])
    tests = {source for target in targets["py_test"].values() for source in target["srcs"]}
    assert tests >= set(glob(["tests/**/test_*.py"]))
    assert targets["py_binary"]["train"]["srcs"] == ["impala/train.py"]


def test_each_library_depends_on_exactly_the_rooms_it_imports():
    libraries = read_targets()["py_library"]
    del libraries["test_support"]
    owners = {source: name for name, library in libraries.items() for source in library["srcs"]}
    order = list(libraries)
    for name, library in libraries.items():
        used = {owners.get(file) for source in library["srcs"] for file in imported_files(source)}
        used = (used | {"config"}) - {None, name}  # Any import runs impala/__init__.py.
        assert {f":{room}" for room in used} == set(library.get("deps", ())), name
        assert all(order.index(room) < order.index(name) for room in used), name


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and for types count too."""
    sources = set(glob(["impala/**/*.py"]))
    graph = {source: sources.intersection(imported_files(source)) for source in sources}
    assert "impala/launch.py" in graph["impala/train.py"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_class_name_means_two_things():
    homes = collections.defaultdict(list)
    for source in glob(["impala/**/*.py"]):
        for node in ast.parse((ROOT / source).read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(source)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
