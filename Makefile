# Everything installs into .venv and target/; nothing needs root.
PYTHON ?= python3
PROFILE ?= dev

export VIRTUAL_ENV := $(CURDIR)/.venv
# The build finds LLVM through the environment's llvm-config.
export PATH := $(VIRTUAL_ENV)/bin:$(PATH)

.PHONY: develop

.venv/bin/uv:
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check uv

# One stamp for each dependency group of pyproject.toml.
.venv/%.installed: pyproject.toml | .venv/bin/uv
	.venv/bin/uv pip install --quiet --group $*
	touch $@

develop: .venv/build.installed
	.venv/bin/maturin develop --uv --profile $(PROFILE)
