"""`oarlock doctor`. Whatever runs native code does so in a child process, which may crash or hang by itself."""

import concurrent.futures
import importlib.metadata
import json
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from .. import CompileError, _native
from . import ptxas

_Part = dict[str, Any]

_SECONDS_FOR_A_CHILD = 180
_FRAMEWORKS = ("numpy", "torch", "paddlepaddle", "paddlepaddle-gpu", "paddlepaddle-dcu", "paddlepaddle-rocm")
_BACKENDS = {"CUDA driver": "cuda", "HIP": "hip"}


def doctor(as_json: bool) -> int:
    """Prints the report, and returns the exit status."""
    report = _examine()
    print(json.dumps(report, indent=2) if as_json else _text(report))
    return 1 if report["problems"] else 0


def _examine() -> _Part:
    known = _native.vendor_libraries()
    with concurrent.futures.ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:
        cpu, *found = pool.map(_in_child, ["cpu", *(library.name for library in known)])
    libraries, devices, problems = [], [], []
    for library, facts in zip(known, found, strict=True):
        devices += facts.pop("devices", [])
        problems += facts.pop("warnings", [])
        unknown: _Part = {"path": None, "version": None, "missing_functions": []}
        libraries.append({"name": library.name, "vendor": library.vendor, "flag": library.flag} | unknown | facts)
    driver = next(library["version"] for library in libraries if library["name"] == "CUDA driver")
    assemblers = [_assembler(target, driver) for target in _cuda_targets(devices)]
    for name, part in [("CPU", cpu), *((it["name"], it) for it in libraries), *(("ptxas", it) for it in assemblers)]:
        if part["status"] == "failed":
            problems.append(f"{name}: {part['detail']}")
    return {
        "oarlock": _installed("oarlock"),
        "python": platform.python_version(),
        "triton": _installed("triton"),
        "frameworks": {name: version for name in _FRAMEWORKS if (version := _installed(name))},
        "cpu": {"level": None, "threads": None} | cpu,
        "devices": devices,
        "ptxas": assemblers,
        "libraries": libraries,
        "problems": list(dict.fromkeys(problems)),
    }


def _installed(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _cuda_targets(devices: list[_Part]) -> list[str]:
    return sorted({it["target"] for it in devices if it["target"].startswith("cuda:")}) or ["cuda:80", "cuda:90"]


def _assembler(target: str, driver: str | None) -> _Part:
    try:
        chosen = ptxas.choose(int(target.removeprefix("cuda:")))
    except CompileError as error:
        # Some builds of Triton come with none, which matters only beside a driver or a variable that names one.
        status = "failed" if driver or str(error).startswith("TRITON_") else "absent"
        return {"target": target, "path": None, "version": None, "status": status, "detail": str(error)}
    needed = int(chosen.version.split(".")[0])
    status, detail = "ok", f"its code needs a driver for CUDA {needed}.0 or later"
    if driver is None:
        status = "untested"
    elif int(driver.split(".")[0]) < needed:
        status = "failed"
        detail += f", but the driver supports {driver}; update it, or set TRITON_PTXAS_PATH to a ptxas of CUDA {driver}"
    return {"target": target, "path": chosen.path, "version": chosen.version, "status": status, "detail": detail}


def _in_child(subject: str) -> _Part:
    """Joins what the child said before it ended."""
    command = [sys.executable, "-m", __name__, subject]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace") as child:
        try:
            said, complaints = child.communicate(timeout=_SECONDS_FOR_A_CHILD)
            code = child.returncode
            ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        except subprocess.TimeoutExpired:
            child.kill()
            said, complaints = child.communicate()
            ending = f"gave no answer in {_SECONDS_FOR_A_CHILD} s"
    facts: _Part = {}
    for line in said.splitlines():
        facts |= json.loads(line)
    if "status" not in facts:
        facts |= {"status": "failed", "detail": "\n".join([f"it {ending}", *complaints.strip().splitlines()[-5:]])}
    return facts


def _examine_library(name: str, tell: Callable[..., None]) -> None:
    library = next(library for library in _native.vendor_libraries() if library.name == name)
    try:
        tell(path=library.path())
    except FileNotFoundError as error:
        return tell(status="absent", detail=str(error))
    finally:
        tell(warnings=library.warnings())
    tell(missing_functions=library.missing_functions())
    tell(version=library.version())
    if backend := _BACKENDS.get(name):
        found = enumerate(_native.gpus(backend))
        tell(devices=[{"index": index, "name": model, "target": target} for index, (model, target) in found])
    ran, detail = library.self_test()
    tell(status="ok" if ran else "untested", detail=detail)


def _examine_cpu(tell: Callable[..., None]) -> None:
    tell(level=_native.selected_level())
    tell(threads=_native.num_threads())
    from .cpu_check import run_a_kernel

    run_a_kernel()
    tell(status="ok", detail="compiled and ran a kernel")


def _child(subject: str) -> None:
    # Libraries print, so the answers get the only copy of the pipe.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def tell(**facts: object) -> None:
        print(json.dumps(facts), file=answers, flush=True)

    try:
        _examine_cpu(tell) if subject == "cpu" else _examine_library(subject, tell)
    except Exception as error:
        tell(status="failed", detail=str(error))
    # The answer is in, and some libraries take long to shut down.
    os._exit(0)


def _text(report: _Part) -> str:
    cpu = report["cpu"]
    versions = {"Oarlock": report["oarlock"], "Python": report["python"], "Triton": report["triton"]}
    rows = [("CPU", f"{cpu['level']}, {cpu['threads']} threads", cpu["status"], cpu["detail"], None)]
    rows += [(f"GPU {it['index']}", it["target"], "found", it["name"], None) for it in report["devices"]]
    for part in report["ptxas"] + report["libraries"]:
        detail = (
            f"{part['flag']} can name its folder" if "flag" in part and part["status"] == "absent" else part["detail"]
        )
        if missing := part.get("missing_functions"):
            detail = f"{detail}; it lacks {', '.join(missing)}"
        name = part.get("name") or f"ptxas {part['target']}"
        rows.append((name, part["version"] or "", part["status"], detail, part["path"]))
    lines = [", ".join(f"{name} {version}" for name, version in (versions | report["frameworks"]).items()), ""]
    for name, version, status, detail, path in rows:
        lines.append(f"{name:<15}{version:<21} {status:<10}{detail.splitlines()[0] if detail else ''}")
        if path:
            lines.append(f"{'':<15}{path}")
    problems = [f"Problem: {problem}" for problem in report["problems"]]
    return "\n".join([*lines, "", *(problems or ["No problem found."])])


if __name__ == "__main__":
    _child(sys.argv[1])
