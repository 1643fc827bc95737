# Each target installs what it needs into .venv. It takes only make and Python 3.11 or later.
# Only test-all, its parts, chaos-clusters, chaos-hosts, bench-clusters and the benchmark of hosts need root.
PYTHON ?= python3
VENV ?= .venv
BIN = "$(abspath $(VENV))/bin"
PINS ?=

# Tests spend much of their time waiting for processes, so there are more workers than cores.
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(16, 2 * os.cpu_count()))')
PYTEST = $(BIN)/python -m pytest -n $(JOBS) --dist worksteal
EVERYDAY = not (slow or root or postgres or browser)
COVERAGE ?= .coverage-data

CLUSTERS ?= slurm htcondor kubernetes ray slurm-accounting gridengine
BUILT_IN = $(filter-out slurm-accounting gridengine,$(CLUSTERS))
BENCHMARKS ?= peers scale workers search transfers readers explain evals limits trends against dashboard hosts sizes history
TARGETS ?= journal event_files events tables json reports gates progress units dates explain
FUZZ_SECONDS ?= 60

.PHONY: demo test test-all test-everyday test-slow test-postgres test-browser test-clusters test-programs coverage
.PHONY: chaos chaos-clusters chaos-hosts fuzz lint lint-workflow docs bench bench-clusters generate clean

demo: $(VENV)/.demo
	PATH=$(BIN):"$$PATH" pacecar run examples/digits/pacecar.yaml
	@echo
	@echo "To have pacecar on your PATH:  . $(VENV)/bin/activate"
	@echo "To open the dashboard:         $(VENV)/bin/pacecar serve"

test: $(VENV)/.test
	$(PYTEST) $(SKIPS) -m "$(EVERYDAY)" $(ARGS)

# Every test, once. Here a test that cannot run fails; only CLUSTERS can leave something out.
test-all: test-everyday test-slow test-postgres test-browser test-clusters

test-everyday: SKIPS = --no-skips
test-everyday: test-programs test

test-slow: $(VENV)/.test $(VENV)/frameworks/.installed test-programs
	$(PYTEST) --no-skips -m "(slow or root) and not (postgres or browser)" $(ARGS)

test-postgres: $(VENV)/.test test-programs
	$(PYTEST) --no-skips -m postgres $(ARGS)

test-browser: $(VENV)/.test test-programs
	$(PYTEST) --no-skips -m "browser and not postgres" -n 2 $(ARGS)

test-clusters: $(VENV)/.test $(VENV)/frameworks/.installed test-programs
	@$(if $(CLUSTERS),$(MAKE) --no-print-directory --jobs=2 --output-sync=target $(CLUSTERS:%=test-on-%))

# Each cluster has its own namespaces, and its tests mostly wait, so two run at once.
test-on-%:
	@echo "== $*"
	@tests/clusters/run.sh $* $(BIN)/python -m pytest tests/clusters --no-skips -p no:cacheprovider $(if $(findstring accounting,$*),-k accounting)

# The example plug-in runs the shipped suite by itself, as anyone's would, and is imported from where it is installed.
test-on-gridengine:
	@echo "== gridengine"
	@tests/clusters/run.sh gridengine $(BIN)/python -m pytest examples/gridengine --import-mode=importlib -p no:cacheprovider

test-programs:
	tests/install.sh

coverage: $(VENV)/.test
	$(BIN)/python tools/measure_coverage.py $(COVERAGE) -n 2 --ignore tests/clusters $(ARGS)

chaos: $(VENV)/.test
	cd tests && $(BIN)/python -m chaos $(ARGS)
	MODEL_EXAMPLES=1000 $(BIN)/python -m pytest tests/supervisor/test_state_machine.py --timeout 0
	MODEL_EXAMPLES=200 $(BIN)/python -m pytest tests/client/test_resume_property.py --timeout 0

chaos-hosts: $(VENV)/.test test-programs
	cd tests && $(BIN)/python -m chaos.hosts $(ARGS)

# Slurm gives up on a silent node sooner than it would, so that an outage can cost one.
chaos-clusters: $(VENV)/.test
	@failed=0; for cluster in $(BUILT_IN); do echo "== $$cluster"; \
	  SLURMD_TIMEOUT=10 tests/clusters/run.sh $$cluster $(BIN)/python tests/clusters/run_chaos.py $(ARGS) || failed=1; \
	done; exit $$failed

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-workflow: $(VENV)/actionlint/bin/actionlint
	$< .github/workflows/*.yml
	$(PYTHON) tools/lint_doc_workflows.py $<

# The manual, in site/. A broken link or anchor, or a page that the navigation lacks, fails the build.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

fuzz: $(VENV)/.fuzz
	@for name in $(TARGETS); do echo "== $$name"; $(BIN)/python tests/fuzzing.py $$name --seconds $(FUZZ_SECONDS) || exit 1; done

bench: $(VENV)/.bench
	@missed=0; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py || missed=1; done; exit $$missed

bench-clusters: $(VENV)/.bench
	@for cluster in $(BUILT_IN); do \
	  tests/clusters/run.sh $$cluster $(BIN)/python benchmarks/clusters.py || exit 1; \
	done

generate: $(VENV)/.test
	$(BIN)/python tools/generate.py

clean:
	rm -rf $(VENV) .coverage-data dist site .fuzz .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(VENV)/pyvenv.cfg:
	$(PYTHON) tools/make_venv.py $(VENV)

$(VENV)/actionlint/bin/actionlint: | $(VENV)/pyvenv.cfg
	micromamba create --quiet --yes --prefix "$(abspath $(VENV))/actionlint" --channel conda-forge actionlint

# The training frameworks get a Python of their own, without pacecar, as they have at many sites.
$(VENV)/frameworks/.installed: tests/frameworks/requirements.txt | $(VENV)/pyvenv.cfg
	@echo "Installing $< into $(@D)"
	@$(PYTHON) tools/make_venv.py $(@D)
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(VENV)/.%: pyproject.toml $(PINS) | $(VENV)/pyvenv.cfg
	@echo "Installing pacecar[$*] into $(VENV)"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check $(if $(PINS),-c $(PINS)) -e '.[$*]'
	@touch $@
