#!/usr/bin/env bash
# Makes an environment with Paddle alone, and runs the tests beside this file.
# `make test-integration` runs it in the development environment.
set -euo pipefail

cd "$(dirname "$0")/../../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PADDLE_ALONE=$work/paddle

uv venv --quiet --python "$(command -v python)" "$PADDLE_ALONE"
uv pip install --quiet --python "$PADDLE_ALONE" --group demo
PYTHONPATH=tests:tests/frameworks/optimizer pytest --quiet --numprocesses 2 --dist loadfile tests/integration/paddle "$@"

echo "== The oldest Paddle, and one that is too old"
for version in 3.0.0 2.6.2; do
    # Only what the development environment lacks is added to it.
    uv pip install --quiet --python "$(command -v python)" --no-deps --target "$work/$version" "paddlepaddle==$version" decorator astor
done
PYTHONPATH=$work/3.0.0:tests pytest --quiet tests/integration/paddle/old_paddle.py
if PYTHONPATH=$work/2.6.2 python -c 'import oarlock.paddle' 2>"$work/error"; then exit 1; fi
grep "need Paddle 3.0 or later" "$work/error"
