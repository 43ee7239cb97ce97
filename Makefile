PYTHON ?= python3
SEED ?= 0
SEEDS ?= 1 2 3 4 5
TORCH ?= 2.13.0$(if $(filter Linux,$(shell uname -s)),+cpu)
NO_TORCH := PyTorch's tests will be skipped. For them, set PIP_EXTRA_INDEX_URL to its index of CPU builds, or TORCH to another build.
BIN := .venv/bin
# Two test workers with one BLAS thread each: more threads than cores only spin.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: demo test seeds compat validate bench docs

demo: .venv/.installed
	$(BIN)/widthwise demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST) -m "not long" --seed $(SEED)

seeds: .venv/.installed-dev
	for seed in $(SEEDS); do $(PYTEST) -m statistical --seed $$seed || failed="$$failed $$seed"; done; \
	test -z "$$failed" || { echo "Failed under SEED:$$failed"; exit 1; }

compat: .venv-uv/.installed
	PATH="$(CURDIR)/.venv-uv/bin:$$PATH" bash .ci/compat

validate: .venv/.installed-dev
	test -n "$(ONLY)" || $(PYTEST) -m long
	$(BIN)/python -m validation $(ONLY)

bench: .venv/.installed-dev .venv-peer/.installed .venv-boosting/.installed
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv-docs/.installed
	.venv-docs/bin/python docs/site_pages.py
	PATH="$(CURDIR)/.venv-docs/bin:$$PATH" zensical build --clean --strict

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# On Linux PyPI's PyTorch brings gigabytes of CUDA, so only a "+cpu" build will do there.
.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet "torch==$(TORCH)" || echo "$(NO_TORCH)"
	$(BIN)/pip install --quiet --editable ".[dask,dev,models]"
	touch $@

.venv-uv/.installed:
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet "uv>=0.14"
	touch $@

# The site reads the source without importing it. Ruff lays out the signatures.
.venv-docs/.installed:
	$(PYTHON) -m venv .venv-docs
	.venv-docs/bin/pip install --quiet "zensical>=0.1.9,<0.2" "mkdocstrings-python>=2,<3" "ruff>=0.17,<0.18"
	touch $@

.venv-boosting/.installed:
	$(PYTHON) -m venv .venv-boosting
	.venv-boosting/bin/pip install --quiet "catboost>=1.2" scikit-learn
	touch $@

# neural-tangents is archived and imports only beside an older JAX.
.venv-peer/.installed:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet jax==0.5.3 jaxlib==0.5.3 scipy==1.13.1 frozendict
	.venv-peer/bin/pip install --quiet --no-deps neural-tangents==0.6.5
	touch $@
