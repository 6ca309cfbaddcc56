"""Launches a kernel under qemu-user instead of on the host."""

import json
import struct
import subprocess
from pathlib import Path

import pytest
import torch
import triton
from oarlock import _native

CROSS_COMPILER = "aarch64-linux-gnu-gcc"


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    path = tmp_path_factory.mktemp("aarch64") / "launcher.o"
    subprocess.run([CROSS_COMPILER, "-O1", "-c", Path(__file__).with_name("launcher.c"), "-o", path], check=True)
    return path


def as_bytes(tensor):
    return tensor.view(-1).view(torch.uint8).numpy()


def encode(argument):
    if isinstance(argument, torch.Tensor):
        return struct.pack("<Q", argument.nbytes) + as_bytes(argument).tobytes()
    return struct.pack("<Qf4x" if isinstance(argument, float) else "<Qq", 0, argument)


@pytest.fixture
def launch(launcher, tmp_path, monkeypatch):
    """Compiles for NEON, runs on the oldest ARMv8 core, and writes the results back into the tensors."""
    builds, compile = [], _native.compile

    def compile_for_neon(ttir, **options):
        builds.append(compile(ttir, **options | {"level": "neon"}))
        return builds[-1]

    monkeypatch.setattr(_native, "compile", compile_for_neon)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")

    def run(kernel, grid, *positional, **constants):
        triton.jit(kernel.fn).warmup(*positional, grid=grid, **constants)
        code, info = builds.pop()
        info = json.loads(info)
        (tmp_path / "kernel.o").write_bytes(code)
        link = [CROSS_COMPILER, "-static", "-pthread", launcher, "kernel.o", "-lm", "-o", "launch"]
        subprocess.run(link, cwd=tmp_path, check=True)

        by_name = dict(zip(kernel.arg_names, positional, strict=False))
        arguments = [by_name[param["name"]] for param in info["params"]]
        header = struct.pack("<5Q", *(*grid, 1, 1)[:3], info["scratch_bytes"], len(arguments))
        request = header + b"".join(map(encode, arguments))
        emulate = ["qemu-aarch64", "-cpu", "cortex-a53", "launch"]
        reply = subprocess.run(emulate, cwd=tmp_path, input=request, stdout=subprocess.PIPE, check=True, timeout=120)
        rest = memoryview(reply.stdout)
        for tensor in (argument for argument in arguments if isinstance(argument, torch.Tensor)):
            as_bytes(tensor)[:], rest = rest[: tensor.nbytes], rest[tensor.nbytes :]

    torch.manual_seed(0)
    return run
