#!/usr/bin/env bash
# Opens traces in Perfetto's trace processor, and pages in headless Chromium. Needs `make develop` and the test and
# browser groups in .venv, and installs Chromium from apt if it is missing.
set -euo pipefail
cd "$(dirname "$0")/../../.."

if ! command -v chromium >/dev/null && ! command -v chromium-browser >/dev/null; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core
fi
PYTHONPATH=tests/profiling .venv/bin/pytest --quiet tests/integration/profile/{in_perfetto,in_browser}.py
