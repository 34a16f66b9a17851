# One library for each room of docs/architecture.md; tests/test_build.py keeps them in step with
# the tree. Packages from PyPI come from the interpreter's own environment (see pyproject.toml).

load("@rules_python//python:defs.bzl", "py_binary", "py_library", "py_test")

package(default_visibility = ["//visibility:public"])

py_library(
    name = "config",
    srcs = [
        "impala/__init__.py",
        "impala/errors.py",
        "impala/result.py",
    ] + glob(["impala/config/*.py"]),
    data = glob(["impala/configs/**/*.yaml"]),
    imports = ["."],
)

py_library(
    name = "py_process",
    srcs = glob(["impala/py_process/**/*.py"]),
    deps = [":config"],
)

py_library(
    name = "client",
    srcs = glob(["impala/client/**/*.py"]),
    deps = [":config"],
)

py_library(
    name = "specs",
    srcs = glob(["impala/specs/**/*.py"]),
    deps = [
        ":config",
        ":py_process",
    ],
)

py_library(
    name = "environments",
    srcs = glob(["impala/environments/**/*.py"]),
    data = glob([
        "impala/environments/**/*.csv",
        "impala/environments/**/*.yaml",
    ]),
    deps = [
        ":config",
        ":py_process",
        ":specs",
    ],
)

py_library(
    name = "workers",
    srcs = glob(["impala/workers/**/*.py"]),
    deps = [
        ":config",
        ":environments",
        ":py_process",
        ":specs",
    ],
)

py_library(
    name = "networks",
    srcs = glob(["impala/networks/**/*.py"]),
    deps = [
        ":config",
        ":specs",
    ],
)

py_library(
    name = "actors",
    srcs = glob(["impala/actors/**/*.py"]),
    deps = [
        ":config",
        ":networks",
        ":py_process",
        ":specs",
        ":workers",
    ],
)

py_library(
    name = "learner",
    srcs = glob(["impala/learner/**/*.py"]),
    deps = [
        ":actors",
        ":config",
        ":networks",
        ":specs",
    ],
)

py_library(
    name = "storage",
    srcs = glob(["impala/storage/**/*.py"]),
    deps = [
        ":actors",
        ":config",
        ":learner",
        ":specs",
    ],
)

py_library(
    name = "recovery",
    srcs = glob(["impala/recovery/**/*.py"]),
    deps = [
        ":actors",
        ":config",
        ":environments",
        ":py_process",
        ":specs",
        ":storage",
        ":workers",
    ],
)

py_library(
    name = "reporting",
    srcs = glob(["impala/reporting/**/*.py"]),
    deps = [
        ":actors",
        ":config",
        ":environments",
        ":learner",
        ":py_process",
        ":specs",
        ":storage",
    ],
)

py_library(
    name = "runs",
    srcs = glob(["impala/runs/**/*.py"]),
    deps = [
        ":actors",
        ":config",
        ":environments",
        ":learner",
        ":networks",
        ":recovery",
        ":reporting",
        ":specs",
        ":storage",
        ":workers",
    ],
)

py_library(
    name = "multiagent",
    srcs = glob(["impala/multiagent/**/*.py"]),
    deps = [
        ":actors",
        ":config",
        ":environments",
        ":learner",
        ":networks",
        ":py_process",
        ":reporting",
        ":runs",
        ":specs",
        ":storage",
        ":workers",
    ],
)

py_library(
    name = "remote",
    srcs = glob(["impala/remote/**/*.py"]),
    deps = [
        ":actors",
        ":client",
        ":config",
        ":environments",
        ":py_process",
        ":reporting",
        ":runs",
        ":specs",
        ":workers",
    ],
)

py_library(
    name = "distributed",
    srcs = glob(["impala/distributed/**/*.py"]),
    deps = [
        ":actors",
        ":config",
        ":environments",
        ":networks",
        ":py_process",
        ":reporting",
        ":runs",
        ":specs",
        ":storage",
        ":workers",
    ],
)

py_library(
    name = "agents",
    srcs = glob(["impala/agents/**/*.py"]),
    deps = [
        ":config",
        ":environments",
        ":learner",
        ":multiagent",
        ":networks",
        ":runs",
        ":specs",
        ":storage",
    ],
)

py_library(
    name = "command_line",
    srcs = [
        "impala/launch.py",
        "impala/plot.py",
        "impala/train.py",
    ],
    deps = [
        ":config",
        ":distributed",
        ":environments",
        ":multiagent",
        ":remote",
        ":reporting",
        ":runs",
        ":storage",
    ],
)

py_library(
    name = "sweeps",
    srcs = ["impala/sweep.py"] + glob(["impala/sweeps/**/*.py"]),
    deps = [
        ":command_line",
        ":config",
        ":distributed",
        ":environments",
        ":py_process",
        ":reporting",
        ":runs",
        ":storage",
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
        ":sweeps",
    ],
)

[
    py_test(
        name = room + "_test",
        size = "large",
        srcs = ["tests/__main__.py"] + glob(["tests/%s/*.py" % room]),
        args = ["tests/" + room],
        main = "tests/__main__.py",
        deps = [":test_support"],
    )
    for room in [
        "config",
        "py_process",
        "client",
        "specs",
        "environments",
        "workers",
        "networks",
        "actors",
        "learner",
        "storage",
        "recovery",
        "reporting",
        "runs",
        "multiagent",
        "remote",
        "distributed",
        "agents",
        "sweeps",
    ]
]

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
