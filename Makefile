# Everything installs into .venv and target/; nothing needs root.
# The first Python that Paddle has a wheel for.
SUITS := import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 14))
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python3.10; do \
	$$name -c '$(SUITS)' 2>/dev/null && echo $$name && break; done)
PROFILE ?= dev
FUZZ_SECONDS ?= 600

USER_PATH := $(PATH)
export VIRTUAL_ENV := $(CURDIR)/.venv
# The build finds LLVM through the environment's llvm-config.
export PATH := $(VIRTUAL_ENV)/bin:$(PATH)

.PHONY: develop demo lint test wheel test-integration bench gpu-install test-gpu profile-gpu bench-gpu fuzz
.NOTPARALLEL:

.venv/bin/uv:
	test -x .venv/bin/pip || $(or $(PYTHON),$(error Python 3.10 to 3.13 is needed; name one with PYTHON=)) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check uv

# One stamp for each dependency group of pyproject.toml.
.venv/%.installed: pyproject.toml | .venv/bin/uv
	uv pip install --quiet --group $*
	touch $@

# Builds the native module and liboarlock into python/oarlock, and installs that folder in .venv.
develop: .venv/build.installed
	python tools/oarlock_build.py $(PROFILE)
	maturin develop --uv --profile $(PROFILE)

demo: .venv/demo.installed
	$(MAKE) develop PROFILE=release
	python examples/group_norm/group_norm.py
	python examples/group_norm/deploy.py
	python examples/whole_model.py

lint: .venv/build.installed .venv/test.installed
	(cargo fmt --version && cargo clippy --version) >/dev/null || rustup component add rustfmt clippy
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	ruff format --check
	ruff check
	mypy

# The frameworks keep state from test to test, so each folder has a process of its own, and always the same order.
SLOWEST := tests/frameworks/ tests/ops/
TEST_FOLDERS := $(filter-out tests/hardware/ $(SLOWEST),$(sort $(dir $(wildcard tests/*/test_*.py))))

# The dev profile verifies the IR after each pass, and is built once for both kinds of test.
test: lint develop
	cargo test --locked --workspace --exclude oarlock-python
	printf '%s\n' $(SLOWEST) '$(wildcard tests/test_*.py)' $(TEST_FOLDERS) | xargs -L 1 --max-procs $$(($$(nproc) < 4 ? $$(nproc) : 4)) pytest --quiet

wheel: .venv/build.installed
	rm -rf dist
	python tools/oarlock_build.py release
	maturin build --locked --release --compatibility pypi --auditwheel repair --out dist

test-integration: wheel
	env -u VIRTUAL_ENV PATH="$(USER_PATH)" tests/integration.sh
	$(MAKE) .venv/test.installed develop && tests/integration/aarch64/run.sh
	PYTHONPATH=tests/ops pytest --quiet tests/integration/ops/bundles.py tests/integration/ops/past_32_bits.py
	$(MAKE) .venv/smollm2.installed && tests/integration/paddle/run.sh
	$(MAKE) .venv/browser.installed && tests/integration/profile/run.sh
	tests/integration/gpu/run.sh

bench: .venv/test.installed
	$(MAKE) develop PROFILE=release
	python bench/report.py
	python bench/overheads.py
	python bench/ops.py
	python bench/paddle_calls.py
	python bench/calls.py
	python bench/recorded.py

# With WHEEL=FILE, these use the python3 on your PATH and its PyTorch, Triton and pytest, and need no network or Rust.
ifdef WHEEL
GPU_PYTHON := env -u VIRTUAL_ENV PATH="$(USER_PATH)" PYTHONPATH="$(CURDIR)/build/wheel:$$PYTHONPATH" python3
gpu-install:
	$(GPU_PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target build/wheel $(WHEEL)
else
GPU_PYTHON := python
gpu-install: .venv/test.installed .venv/gpu.installed
	$(MAKE) develop PROFILE=release
endif

# Compiling takes most of the time, so it runs on many cores. BUNDLES=FOLDER names what tests/hardware/bundles.py made.
test-gpu: gpu-install
	$(GPU_PYTHON) -m pytest --quiet --numprocesses auto --maxprocesses 16 --dist worksteal tests/hardware
	$(GPU_PYTHON) -m oarlock selftest

# It needs the card to itself. The trace that it leaves is for tests/stored, where the page's tests find it.
profile-gpu: gpu-install
	$(GPU_PYTHON) -m pytest --quiet -s tests/hardware/profiles.py
	$(GPU_PYTHON) bench/gpu_profile.py
	mkdir -p build
	$(GPU_PYTHON) -m oarlock profile --capture-range -o build/gpu-unet.json -- python3 examples/profile/unet.py --steps 2
	gzip --force --keep --no-name build/gpu-unet.json

bench-gpu: gpu-install
	$(GPU_PYTHON) bench/gpu_run.py --json build/gpu.json
	$(GPU_PYTHON) bench/gpu_report.py build/gpu.json
	$(GPU_PYTHON) bench/gpu_calls.py
	$(GPU_PYTHON) bench/wrappers.py

.venv/bin/cargo-fuzz: | .venv/bin/uv
	cargo install --locked --root .venv cargo-fuzz

# Without a sanitizer it builds on stable Rust.
fuzz: .venv/bin/cargo-fuzz
	mkdir -p fuzz/corpus/read fuzz/corpus/bundle
	cargo fuzz run -s none read fuzz/corpus/read fuzz/seeds -- -max_total_time=$(FUZZ_SECONDS) -timeout=10
	cargo fuzz run -s none bundle fuzz/corpus/bundle -- -max_total_time=$(FUZZ_SECONDS) -timeout=10 -max_len=64
