#!/usr/bin/env bash
# Runs kernels compiled for AArch64 under qemu-user. Needs `make develop` and the test group in .venv, and installs
# the emulator and the cross linker from apt where they are missing.
set -euo pipefail
cd "$(dirname "$0")/../../.."

if ! command -v qemu-aarch64 >/dev/null || ! command -v aarch64-linux-gnu-gcc >/dev/null; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo apt-get install -qq --yes --no-install-recommends qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
fi
.venv/bin/pytest --quiet tests/integration/aarch64/emulated.py
