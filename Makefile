PYTHON ?= python3.11
BIN := .venv/bin
LANES := --numprocesses 2 --dist loadgroup
UV := $(shell command -v uv || echo .uv/bin/uv)

.PHONY: run test test-quick test-extended test-all test-hosts test-lowest test-rays drills lint reference site install lock

run: install
	@$(BIN)/nighttrain run nightly $(ARGS)

test: install
	$(BIN)/pytest $(LANES) -m "not extended" $(ARGS)

test-all: install
	$(BIN)/pytest $(LANES) $(ARGS)

test-extended: install
	$(BIN)/pytest $(LANES) -m extended $(ARGS)

test-quick: install
	$(BIN)/pytest $(LANES) -m "not slow" $(ARGS)

test-hosts: install
	tests/hosts/run $(BIN)/pytest tests/hosts -v $(ARGS)

# In an environment of its own, with the oldest release of each dependency that pyproject.toml allows.
test-lowest: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv/lowest
	$(UV) pip install --quiet --python .venv/lowest/bin/python --resolution lowest-direct -e ".[hub,mlflow,wandb]"
	$(UV) pip install --quiet --python .venv/lowest/bin/python --compile-bytecode -e ".[dev]"
	.venv/lowest/bin/pytest $(LANES) -m "not extended" $(ARGS)

# Each release goes into a folder of its own, which comes before the installed one on the path.
test-rays: install
	@set -e; for release in $$($(BIN)/python -c 'from nighttrain.cluster.ray_versions import TESTED; print(*TESTED)'); do \
		folder=$(CURDIR)/.venv/rays/$$release; \
		$(UV) pip install --quiet --python $(BIN)/python --no-deps --compile-bytecode --target $$folder/path "ray==$$release.*"; \
		echo "Ray $$release"; \
		PYTHONPATH=$$folder/path NIGHTTRAIN_HOME=$$folder/home $(BIN)/nighttrain run nightly --no-history $(ARGS); \
	done

drills: install
	$(BIN)/pytest tests/drills -v $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python -m manual.reference

site: install
	$(BIN)/mkdocs serve

install: .venv/.installed

# Without compiled bytecode, every Ray process would take twice as long to start.
.venv/.installed: pyproject.toml requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	$(BIN)/python -m compileall -q nighttrain flows tasks deployments configs
	@touch $@

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv==0.13.15

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.txt
