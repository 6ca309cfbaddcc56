"""The guides' code runs as it is printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no {language} block"
    return found


GUIDES = ["operators", "wrappers", "paddle", "optimize", "pytorch", "ops", "porting", "zh/porting", "zh/quickstart"]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{guide}.md" for guide in GUIDES)])
def test_python(page, script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script("\n".join(blocks(page, "python")), torch=page in ("README.md", "docs/pytorch.md", "docs/wrappers.md"))


def test_c(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "main.c").write_text(blocks("docs/c.md", "c")[0])
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    commands = ["bash", "-ec", "\n".join(blocks("docs/c.md", "sh"))]
    printed = subprocess.run(commands, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert [printed] == blocks("docs/c.md", "text")
