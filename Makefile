PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/installed

# Few of the installed modules are ever imported, so each is compiled on first use, and kept.
unexport PYTHONDONTWRITEBYTECODE

# `make test TESTS=` adds the slow further cases.
TESTS ?= not thorough
PONG := PongNoFrameskip-v4
RECORDING := log/pong-expert.hdf5
# Lists the result.json of each Pong run that reached its goal.
EXPERTS := grep -ls '"ended_by": "goal"' log/$(PONG)/qrdqn/*/*/result.json

.PHONY: pong offline cartpole test pytest lint docs learning bench

pong: $(INSTALLED)
	$(BIN)/python examples/atari/atari_qrdqn.py --task $(PONG)

offline: $(RECORDING) $(INSTALLED)
	$(BIN)/python examples/offline/atari_cql.py --task $(PONG) --load-buffer-name $(RECORDING)

$(RECORDING): | $(INSTALLED)
	$(EXPERTS) || $(MAKE) pong
	$(BIN)/python examples/atari/atari_qrdqn.py --task $(PONG) --watch \
		--resume-path "$$($(EXPERTS) | sed -n '1s/result.json$$/policy.pth/p')" \
		--eps-test 0.2 --buffer-size 100000 --save-buffer-name $@

cartpole: $(INSTALLED)
	$(BIN)/python examples/classic/classic_dqn.py

test: $(INSTALLED)
	$(MAKE) --jobs 2 lint pytest

pytest: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m '$(TESTS)'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs-installed
	$(BIN)/mkdocs build --strict

.venv/docs-installed: $(INSTALLED)
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[docs]"
	touch $@

learning: $(INSTALLED)
	$(BIN)/python -m pytest benchmark -m learning

bench: .peers/installed
	$(BIN)/python -m pytest benchmark -m "not learning"

.peers/installed: benchmark/peers.py | $(INSTALLED)
	$(BIN)/python benchmark/peers.py
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@
