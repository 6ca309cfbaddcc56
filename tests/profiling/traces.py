"""Runs programs under `oarlock profile`, and reads their traces."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import oarlock

PACKAGE = Path(oarlock.__file__).parent
LIBRARY = PACKAGE / "lib" / "liboarlock.so"
OARLOCK = [sys.executable, "-m", "oarlock"]
AWKWARD_NAMES = [
    "前向 шаг مرحبا 🚣",
    "say \"hi\" \\ 'x'",
    "</script><img src=x onerror=alert(1)>",
    "<!--<script>",
    "{a}%s",
]


def environment(**variables):
    return {name: value for name, value in os.environ.items() if name != "NVTX"} | variables


def run(*command, **variables):
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=300)


def python(folder, source):
    """The command that runs this source, with `nvtx` as `oarlock.nvtx`."""
    path = folder / "program.py"
    path.write_text("import os, sys, oarlock\nfrom oarlock import nvtx\n" + textwrap.dedent(source))
    return [sys.executable, path]


def record(folder, command, *options, status=0, **variables):
    """`command` is Python source, or a list of words."""
    command = python(folder, command) if isinstance(command, str) else command
    result = run(*OARLOCK, "profile", "-o", folder / "run.json", *options, "--", *command, **variables)
    assert result.returncode == status, result.stderr
    assert not list(folder.glob("run.json.*"))
    return Trace(folder / "run.json", result)


def compile_c(folder, source, *flags):
    """Against NVIDIA's own NVTX headers, which PyTorch brings, and AMD's in Triton."""
    site = next(Path(entry) for entry in sys.path if (Path(entry) / "triton").is_dir())
    headers = next(site.glob("nvidia/*/include/nvtx3")).parent
    includes = [headers, site / "triton/backends/amd/include", PACKAGE / "include"]
    output = folder / Path(source).stem
    flags = [*(f"-I{include}" for include in includes), *flags, "-ldl", "-pthread"]
    subprocess.run(["gcc", "-Wall", "-Werror", Path(__file__).parent / source, "-o", output, *flags], check=True)
    return output


class Trace:
    def __init__(self, path, result=None):
        content = json.loads(path.read_text())
        self.path, self.events, self.other = path, content["traceEvents"], content["otherData"]
        self.output, self.table = (result.stdout, result.stderr) if result else ("", "")
        self.ranges = self.of_phase("X")

    def of_phase(self, phase):
        return [event for event in self.events if event["ph"] == phase]

    def named(self, name):
        return [event for event in self.ranges if event["name"] == name]

    def paths(self, without=("work",)):
        """Each nested range's name behind those of the ranges around it, by thread and then by time."""
        paths, stack = [], []
        for event in sorted(self.ranges, key=lambda event: (event["pid"], event["tid"], event["ts"], -event["dur"])):
            thread, start = (event["pid"], event["tid"]), round(event["ts"] * 1000)
            end = start + round(event["dur"] * 1000)
            while stack and (stack[-1][0] != thread or stack[-1][1] <= start):
                stack.pop()
            assert not stack or end <= stack[-1][1], f"{event} crosses the end of the range around it"
            if event["cat"] not in without:
                stack.append((thread, end, event["name"]))
                paths.append(" > ".join(name for *_, name in stack))
        return paths
