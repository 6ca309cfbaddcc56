#!/usr/bin/env bash
# Runs paddlemix_models.py in the development environment, with ppdiffusers added. No `make` target runs it.
set -euo pipefail

cd "$(dirname "$0")/../../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install() { uv pip install --quiet --python "$(command -v python)" --target "$work" "$@"; }

# Their own requirements are far more than they import, and allow versions that no longer work with them.
install --no-deps ppdiffusers==0.29.0 paddlenlp==2.8.1
install 'aistudio-sdk<0.3' colorama colorlog 'datasets<3' einops fastapi ftfy 'huggingface-hub<0.26' jieba omegaconf regex \
    sentencepiece seqeval "numpy==$(python -c 'import numpy; print(numpy.__version__)')"
PYTHONPATH=$work pytest --quiet -W ignore tests/integration/paddle/paddlemix_models.py "$@"
