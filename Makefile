PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/installed

.PHONY: pong cartpole test lint learning

pong: $(INSTALLED)
	$(BIN)/python examples/atari/atari_qrdqn.py --task PongNoFrameskip-v4

cartpole: $(INSTALLED)
	$(BIN)/python examples/classic/classic_dqn.py

test: lint
	$(BIN)/python -m pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

learning: $(INSTALLED)
	$(BIN)/python -m pytest benchmark -m learning

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
