"""liboarlock, from programs that have no Python."""

import importlib.metadata
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import oarlock
import pytest
from operators import ROOT


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build(compiler, source, program):
    flags = shlex.split(run(sys.executable, "-m", "oarlock", "config", "--cflags", "--libs"))
    run(*compiler, "-O1", "-Wall", "-Wextra", "-pedantic", "-Werror", source, *flags, "-lm", "-pthread", "-o", program)
    return program


def test_the_example(tmp_path):
    run(sys.executable, ROOT / "examples/c/export.py", tmp_path / "norm.oar")
    program = build(["gcc", "-std=c99"], ROOT / "examples/c/norm.c", tmp_path / "norm")
    assert run(program, tmp_path / "norm.oar").count("largest error") == 3 * 5


@pytest.mark.parametrize(("compiler", "calls"), [(["gcc", "-std=c11"], 1_000_000), (["g++", "-std=c++11"], 1000)])
def test_refusals_hooks_and_memory(tmp_path, compiler, calls):
    program = build(compiler, ROOT / "tests/frameworks/c_abi.c", tmp_path / "c_abi")
    bundle = shutil.copy(ROOT / "tests/stored/format-1.oar", tmp_path)
    assert run(program, bundle, str(calls)) == f"passed with {importlib.metadata.version('oarlock')}\n"


def test_the_library_needs_only_the_c_runtime():
    listing = run("readelf", "--dynamic", Path(oarlock.__file__).parent / "lib/liboarlock.so")
    needed = {line.split("[")[1].split(".so")[0] for line in listing.splitlines() if "(NEEDED)" in line}
    assert "libc" in needed and needed <= {"libc", "libm", "libdl", "libpthread", "libgcc_s", "ld-linux-x86-64"}
