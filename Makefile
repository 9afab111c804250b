PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-lowest lint bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: install
	run=outputs/demo/$$(date +%Y-%m-%d-%H-%M-%S) && \
	$(BIN)/python train.py hydra.run.dir=$$run && \
	scene=$$($(BIN)/python -c "import json; print(json.load(open('$$run/metrics.json'))['example'])") && \
	$(BIN)/python predict.py ckpt=$$run image="$$scene"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

# Every dependency at the lowest version that pyproject.toml allows, in an environment of its own.
test-lowest:
	test -d .venv-lowest || $(PYTHON) -m venv .venv-lowest
	$(PYTHON) tests/lower_bounds.py > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --constraint .venv-lowest/pins.txt --editable '.[dev]'
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest --numprocesses 2

bench: install
	$(BIN)/python -m benchmarks
