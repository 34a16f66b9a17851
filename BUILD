# One library for each room of docs/architecture.md; tests/test_build.py keeps them in step with
# the tree. Packages from PyPI come from the interpreter's own environment (see pyproject.toml).

load("@rules_python//python:defs.bzl", "py_binary", "py_library", "py_test")

package(default_visibility = ["//visibility:public"])

py_library(
    name = "settings",
    srcs = glob(
        ["impala/*.py"],
        exclude = [
            "impala/flags.py",
            "impala/plot.py",
            "impala/train.py",
        ],
    ),
    data = glob(["impala/configs/**/*.yaml"]),
    imports = ["."],
)

py_library(
    name = "client",
    srcs = glob(["impala/client/**/*.py"]),
    deps = [":settings"],
)

py_library(
    name = "py_process",
    srcs = glob(["impala/py_process/**/*.py"]),
    deps = [":settings"],
)

py_library(
    name = "environments",
    srcs = glob(["impala/environments/**/*.py"]),
    data = glob([
        "impala/environments/**/*.csv",
        "impala/environments/**/*.yaml",
    ]),
    deps = [
        ":client",
        ":py_process",
        ":settings",
    ],
)

py_library(
    name = "networks",
    srcs = glob(["impala/networks/**/*.py"]),
    deps = [":settings"],
)

py_library(
    name = "actors",
    srcs = glob(["impala/actors/**/*.py"]),
    deps = [
        ":environments",
        ":networks",
        ":py_process",
        ":settings",
    ],
)

py_library(
    name = "learner",
    srcs = glob(["impala/learner/**/*.py"]),
    deps = [
        ":networks",
        ":settings",
    ],
)

py_library(
    name = "runs",
    srcs = glob(["impala/runs/**/*.py"]),
    deps = [
        ":actors",
        ":environments",
        ":learner",
        ":networks",
        ":py_process",
        ":settings",
    ],
)

py_library(
    name = "agents",
    srcs = glob(["impala/agents/**/*.py"]),
    deps = [
        ":actors",
        ":environments",
        ":learner",
        ":networks",
        ":runs",
        ":settings",
    ],
)

py_library(
    name = "command_line",
    srcs = [
        "impala/flags.py",
        "impala/plot.py",
        "impala/train.py",
    ],
    deps = [
        ":runs",
        ":settings",
    ],
)

py_binary(
    name = "train",
    srcs = ["impala/train.py"],
    deps = [":command_line"],
)

py_library(
    name = "test_support",
    testonly = True,
    srcs = glob(
        [
            "tests/*.py",
            "tests/stand_ins/*.py",
        ],
        exclude = ["tests/test_*.py"],
    ),
    data = ["pyproject.toml"] + glob([
        "benchmarks/**/*.py",
        "examples/*.*",
        "tests/data/**/*.*",
    ]),
    deps = [
        ":agents",
        ":command_line",
    ],
)

py_test(
    name = "client_test",
    size = "large",
    srcs = ["tests/__main__.py"] + glob(["tests/client/*.py"]),
    args = ["tests/client"],
    main = "tests/__main__.py",
    deps = [":test_support"],
)

py_test(
    name = "py_process_test",
    size = "large",
    srcs = ["tests/__main__.py"] + glob(["tests/py_process/*.py"]),
    args = ["tests/py_process"],
    main = "tests/__main__.py",
    deps = [":test_support"],
)

py_test(
    name = "environments_test",
    size = "large",
    srcs = ["tests/__main__.py"] + glob(["tests/environments/*.py"]),
    args = ["tests/environments"],
    main = "tests/__main__.py",
    deps = [":test_support"],
)

py_test(
    name = "networks_test",
    size = "large",
    srcs = ["tests/__main__.py"] + glob(["tests/networks/*.py"]),
    args = ["tests/networks"],
    main = "tests/__main__.py",
    deps = [":test_support"],
)

py_test(
    name = "actors_test",
    size = "large",
    srcs = ["tests/__main__.py"] + glob(["tests/actors/*.py"]),
    args = ["tests/actors"],
    main = "tests/__main__.py",
    deps = [":test_support"],
)

py_test(
    name = "learner_test",
    size = "large",
    srcs = ["tests/__main__.py"] + glob(["tests/learner/*.py"]),
    args = ["tests/learner"],
    main = "tests/__main__.py",
    deps = [":test_support"],
)

py_test(
    name = "runs_test",
    size = "large",
    srcs = ["tests/__main__.py"] + glob(["tests/runs/*.py"]),
    args = ["tests/runs"],
    main = "tests/__main__.py",
    deps = [":test_support"],
)

py_test(
    name = "agents_test",
    size = "large",
    srcs = ["tests/__main__.py"] + glob(["tests/agents/*.py"]),
    args = ["tests/agents"],
    main = "tests/__main__.py",
    deps = [":test_support"],
)

py_test(
    name = "command_line_test",
    size = "large",
    srcs = ["tests/__main__.py"] + glob(["tests/test_*.py"]),
    args = glob(["tests/test_*.py"]),
    data = [
        "BUILD",
        "README.md",
    ] + glob(["docs/*.*"]),
    main = "tests/__main__.py",
    deps = [":test_support"],
)
