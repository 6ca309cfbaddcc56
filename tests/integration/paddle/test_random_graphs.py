"""Seeded random graphs of every pattern and its near misses come out of `oarlock optimize` equal.

`OARLOCK_TEST_SEEDS=100-200` runs others.
"""

import os
import random
import shutil

import blocks
import pytest
from oarlock.paddle import optimize
from oarlock.paddle._optimizer import repair_saved
from saved_models import DYNAMIC, HOST, STATIC, assert_same, save

FIRST, END = map(int, os.environ.get("OARLOCK_TEST_SEEDS", "0-3").split("-"))
OTHER = {"tokens": [3, 70, blocks.WIDTH], "images": [1, blocks.CHANNELS, 4, 14]}


def random_block(rng, block):
    chosen = {name: rng.choice(options) for name, options in blocks.choices(block).items()}
    return block, chosen | ({"miss": None} if "miss" in chosen and rng.random() < 0.4 else {})


@pytest.fixture(params=range(FIRST, END))
def graph(request, tmp_path):
    """A saved model, and shapes to run it at."""
    seed = request.param
    rng, is_dynamic = random.Random(seed), seed % 2
    kinds = [blocks.OF_IMAGES if seed % 3 == 2 else blocks.OF_TOKENS] * 2
    chains = [[random_block(rng, it) for it in rng.sample(kind, len(kind))] for kind in kinds]
    return save(tmp_path / "old", chains, DYNAMIC if is_dynamic else STATIC, seed), STATIC, *[OTHER] * is_dynamic


def test_optimised(graph, tmp_path):
    assert optimize(graph[0], tmp_path / "new", targets=HOST, check=False).replacements
    assert_same(tmp_path / "new", *graph)


def test_reworded_as_save_does(graph, tmp_path):
    for suffix in ".json", ".pdiparams":
        shutil.copy(f"{graph[0]}{suffix}", tmp_path / f"new{suffix}")
    repair_saved(tmp_path / "new.json")
    assert_same(tmp_path / "new", *graph)
