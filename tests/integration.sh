#!/usr/bin/env bash
# Installs Oarlock as a user would, into new environments outside the checkout, and runs the smoke tests in each.
# `make test-integration` builds the wheel first.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$checkout/.venv/bin/python
uv=$checkout/.venv/bin/uv
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$checkout"/tests/{conftest,small_kernels,kernels/test_smoke}.py "$work"
cd "$work"

with_triton() {
    echo "== The wheel, with Triton $1"
    "$uv" venv --quiet --python "$python" ".venv-$1"
    "$uv" pip install --quiet --python ".venv-$1" "$checkout"/dist/*manylinux*.whl "triton==$1.*" numpy ml-dtypes pytest
    ".venv-$1/bin/pytest" --quiet --basetemp "tmp-$1" test_smoke.py
    ".venv-$1/bin/pytest" --quiet --basetemp "tmp-$1" "$checkout"/tests/tracing/test_op_{tracing,tuning}.py
    PYTHONPATH=$checkout/tests/ops ".venv-$1/bin/pytest" --quiet --basetemp "tmp-$1" "$checkout"/tests/integration/ops/each_triton.py
}
export -f with_triton
export checkout python uv
# Triton 3.9 has no wheel for Python 3.10.
echo 3.6 3.7 3.8 "$("$python" -c 'import sys; print("3.9" * (sys.version_info >= (3, 11)))')" |
    xargs -n 1 -P 2 bash -euo pipefail -c 'with_triton "$0"'

echo "== The wheel's C library, under valgrind"
"$checkout/tests/integration/c_abi.sh" "$work/.venv-3.8"

echo "== pip install of the last commit"
"$python" -m venv .venv-pip
.venv-pip/bin/pip install --quiet --disable-pip-version-check "git+file://$checkout" numpy pytest
.venv-pip/bin/pytest --quiet test_smoke.py
