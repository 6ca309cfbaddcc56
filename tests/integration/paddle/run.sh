#!/usr/bin/env bash
# Makes an environment with Paddle alone, fetches the headers of CUDA and HIP, and runs the tests beside this file.
# `make test-integration` runs it in the development environment.
set -euo pipefail

cd "$(dirname "$0")/../../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PADDLE_ALONE=$work/paddle GPU_HEADERS=$work/headers

uv venv --quiet --python "$(command -v python)" "$PADDLE_ALONE"
uv pip install --quiet --python "$PADDLE_ALONE" --group demo
uv pip install --quiet --target "$GPU_HEADERS" nvidia-cuda-{cccl,runtime,nvcc}-cu12
# With lists of its own, apt needs no root.
mkdir -p "$work/lists/partial"
apt=(apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)")
(cd "$work" && "${apt[@]}" update && "${apt[@]}" download libamdhip64-dev)
dpkg -x "$work"/libamdhip64-dev*.deb "$GPU_HEADERS"
PYTHONPATH=tests pytest --quiet tests/integration/paddle "$@"
