"""Tests that need a real GPU, and PyTorch built for it. `make test-gpu` runs them."""

import os
import sys
from pathlib import Path

import pytest
import torch

TESTS = Path(__file__).parents[1]
sys.path += [str(TESTS), str(TESTS / "ops")]


def pytest_sessionstart():
    if not torch.cuda.is_available():
        pytest.exit(f"These tests need a GPU, and PyTorch {torch.__version__} finds none.", returncode=1)


@pytest.fixture(scope="session", autouse=True)
def session_cache():
    """In place of the other tests', which would make the CPU Triton's device, and give each worker its own cache."""


@pytest.fixture(autouse=True)
def freed_memory():
    """Several workers share the card."""
    yield
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


@pytest.fixture
def bundle(tmp_path):
    """Gives the path of one of bundles.py's, from the folder in `BUNDLES` or else exported now."""
    import bundles

    def find(name):
        if folder := os.environ.get("BUNDLES"):
            (tmp_path / f"{name}.oar").write_bytes(Path(folder, f"{name}.oar").read_bytes())
        else:
            bundles.export(name, tmp_path, bundles.own_target())
        return tmp_path / f"{name}.oar"

    return find
