"""Runs programs under `oarlock profile`, and reads their traces."""

import gzip
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import oarlock

PACKAGE = Path(oarlock.__file__).parent
LIBRARY = PACKAGE / "lib" / "liboarlock.so"
OARLOCK = [sys.executable, "-m", "oarlock"]
# The first has made-up times. `make profile-gpu` records the others on a real GPU.
STORED = Path(__file__).parents[1] / "stored"
GPU_TRACES = [STORED / "trace-2.json", *sorted(STORED.glob("gpu-*.json.gz"))]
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


def unpacked(stored, folder):
    content = stored.read_bytes()
    (folder / "stored.json").write_bytes(gzip.decompress(content) if stored.suffix == ".gz" else content)
    return Trace(folder / "stored.json")


def include_flags():
    """NVIDIA's own headers, which PyTorch brings, and the rest of both vendors' in Triton."""
    site = next(Path(entry) for entry in sys.path if (Path(entry) / "triton").is_dir())
    nvidias = [next(site.glob(f"nvidia/*/include/{name}")).parent for name in ("nvtx3", "cupti.h")]
    tritons = [site / "triton/backends" / vendor / "include" for vendor in ("amd", "nvidia")]
    return [f"-I{folder}" for folder in [*nvidias, *tritons, PACKAGE / "include"]]


def tracing_stand_ins(drivers, folder):
    """Builds those of CUPTI and rocprofiler-sdk. Returns `drivers`' variables, with those that lead to them."""
    tests = Path(__file__).parents[1]
    command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-D__HIP_PLATFORM_AMD__", *include_flags()]
    files = {"cupti": "libcupti.so.13", "rocprofiler": "librocprofiler-sdk.so.1"}
    builds = [subprocess.Popen([*command, tests / f"gpu/{it}.cc", "-o", folder / files[it]]) for it in files]
    assert [build.wait() for build in builds] == [0, 0]
    return drivers | {
        **dict.fromkeys(["FLAGS_cupti_dir", "ROCM_PATH"], str(folder)),
        "LD_LIBRARY_PATH": f"{drivers['STAND_INS']}:{folder}",
        "PYTHONPATH": f"{tests}:{tests / 'profiling'}",
        "TRITON_DEFAULT_BACKEND": "cpu",
    }


def compile_c(folder, source, *flags):
    output = folder / Path(source).stem
    flags = [*include_flags(), *flags, "-ldl", "-pthread"]
    subprocess.run(["gcc", "-Wall", "-Werror", Path(__file__).parent / source, "-o", output, *flags], check=True)
    return output


class Trace:
    def __init__(self, path, result=None):
        content = json.loads(path.read_text())
        self.path, self.events, self.other = path, content["traceEvents"], content["otherData"]
        self.output, self.table = (result.stdout, result.stderr) if result else ("", "")
        self.ranges = [event for event in self.of_phase("X") if not event.get("cat", "").startswith("gpu_")]

    def of_phase(self, phase):
        return [event for event in self.events if event["ph"] == phase]

    def named(self, name):
        return [event for event in self.ranges if event["name"] == name]

    def paths(self, without=("work",)):
        """Each nested range's name behind those of the ranges around it, by thread and then by time."""
        return [path for path, _ in self._walk(without)]

    def launches(self):
        """Each kernel and copy of a GPU, in order of launch, between the path of its launch and its lane's name."""
        calls = {event["bind_id"]: (path, event) for path, event in self._walk(()) if "bind_id" in event}
        lanes = {(it["pid"], it["tid"]): it["args"]["name"] for it in self.of_phase("M") if "tid" in it}
        found = []
        for work in (event for event in self.of_phase("X") if event["cat"].startswith("gpu_")):
            path, call = calls.get(work.get("bind_id"), ("", work))
            found.append((call["ts"], work["ts"], len(found), path, work, lanes[work["pid"], work["tid"]]))
        return [it[3:] for it in sorted(found)]

    def least_delay(self):
        """Microseconds from a launch to the start of its work, which shows whether both are on one clock."""
        calls = {event["bind_id"]: event["ts"] for event in self.of_phase("X") if event.get("flow_out")}
        return min(event["ts"] - calls[event["bind_id"]] for event in self.of_phase("X") if event.get("flow_in"))

    def rows(self):
        """Those of the table, by its headings. Names must be one column wide for each character."""
        heading, *lines = self.table[re.search("^range  ", self.table, re.M).start() :].splitlines()
        lines = lines[: next(at for at, line in enumerate(lines) if "  " not in line)]
        filled = "".join(
            " " if set(column) == {" "} else "x"
            for column in zip(*(it.ljust(400) for it in [heading, *lines]), strict=True)
        )
        columns = [slice(*it.span()) for it in re.finditer(r"x+(?: x+)*", filled)]
        return [{heading[at].strip(): line[at].strip() for at in columns} for line in lines]

    def _walk(self, without):
        paths, stack = [], []
        for event in sorted(self.ranges, key=lambda event: (event["pid"], event["tid"], event["ts"], -event["dur"])):
            thread, start = (event["pid"], event["tid"]), round(event["ts"] * 1000)
            end = start + round(event["dur"] * 1000)
            while stack and (stack[-1][0] != thread or stack[-1][1] <= start):
                stack.pop()
            assert not stack or end <= stack[-1][1], f"{event} crosses the end of the range around it"
            if event["cat"] not in without:
                stack.append((thread, end, event["name"]))
                paths.append((" > ".join(name for *_, name in stack), event))
        return paths
