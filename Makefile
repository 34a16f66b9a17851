PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo docs test test-long test-extended test-gpu lint

# Trains doom_basic from scratch, for three minutes at most, and scores it over 100 episodes.
demo: $(VENV)/.installed
	set -e; mkdir -p runs; logdir=$$(mktemp -d runs/demo-XXXX); \
	$(BIN)/impala-train --level_name=doom_basic --logdir=$$logdir --max_seconds=175; \
	$(BIN)/impala-train --mode=test --logdir=$$logdir --test_num_episodes=100

# Many images turn bytecode off, and then each of the tests' hundreds of workers compiles the source.
PYTEST = PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

# Where it is at hand, this fails a test whose Ray tries to leave the machine.
GUARD = $(wildcard ../shared/tools/loopback)

test: $(VENV)/.installed-dev
	$(PYTEST) -m 'not (long or ray or extended)'

test-long: $(VENV)/.installed-dev
	$(PYTEST) -m 'long and not extended'
	$(GUARD) env $(PYTEST) -n0 -m 'ray and not extended' tests/distributed/test_fleet.py

# Slow learning checks, and further cases of long tests. Run them before a release.
test-extended: $(VENV)/.installed-dev
	$(GUARD) env $(PYTEST) -m extended

# For the owner of a GPU: checks that it gives the CPU's results, then times an update and a run.
test-gpu: $(VENV)/.installed-gpu
	$(BIN)/python -c 'import tensorflow as tf; assert tf.config.list_physical_devices("GPU"), "No GPU"'
	$(BIN)/python -m tests.learner.devices transfers impala-text appo-mlp ppo-box dqn-mlp sac-mlp reinforce-deep
	$(BIN)/python benchmarks/learner_bench.py --precision bfloat16
	$(BIN)/impala-train --level_name=ALE/Pong-v5 --max_seconds=60 --summary_seconds=20 --logdir=$$(mktemp -d)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed-dev
	$(BIN)/python docs/write_flags.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)/.installed-gpu: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[gpu]'
	touch $@
