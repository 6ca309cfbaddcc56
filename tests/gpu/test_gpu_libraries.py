"""The search for vendors' libraries, and `oarlock doctor`."""

import json
import os
import shutil
import subprocess
import sys

import pytest

RCCL = """
int ncclGetVersion(int *version) { *version = VERSION; return 0; }
"""
LOOK = """
import ctypes, json, os, sys
from oarlock import _native
for path in sys.argv[2:]:
    ctypes.CDLL(path)
library = next(library for library in _native.vendor_libraries() if library.name == sys.argv[1])
try:
    print(json.dumps([library.path(), library.version()]))
except OSError as error:
    print(json.dumps(str(error)))
"""


def compile_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", path, *flags], input=source, text=True, check=True)
    return path


@pytest.fixture(scope="module")
def rccl(tmp_path_factory):
    """Puts a library that has only a version at a path."""
    built = compile_library(tmp_path_factory.mktemp("rccl") / "built.so", RCCL, "-DVERSION=22103")

    def place(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(built, path))

    return place


def environment(variables):
    unset = ("FLAGS_", "ROCM_", "HIP_", "CUDA_", "CONDA_", "LD_LIBRARY", "TRITON_PTXAS")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    return clean | {name: str(value) for name, value in variables.items()}


def look(name, *loaded, **variables):
    done = subprocess.run(
        [sys.executable, "-c", LOOK, name, *loaded], env=environment(variables), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_each_place_yields_to_those_before_it(rccl, tmp_path):
    (tmp_path / "conda/conda-meta").mkdir(parents=True)
    places = [
        ("LD_LIBRARY_PATH", "loader", "librccl.so.1"),
        ("CONDA_PREFIX", "conda", "lib/librccl.so.1"),
        ("VIRTUAL_ENV", "venv", "lib/python3.12/site-packages/_rocm_sdk_libraries/lib/librccl.so.1"),
        ("ROCM_PATH", "home", "lib64/librccl.so"),
        ("FLAGS_rocm_dir", "rocm", "lib/librccl.so.1.0.60403"),
        ("FLAGS_rccl_dir", "own", "librccl.so.1"),
    ]
    variables = {}
    for variable, folder, file in places:
        variables[variable], path = tmp_path / folder, rccl(tmp_path / folder / file)
        assert look("RCCL", **variables) == ([path, "2.21.3"], "")
    renamed = rccl(tmp_path / "wheel/librccl-0a1b2c3d.so.1")
    assert look("RCCL", rccl(tmp_path / "librccl-net.so"), renamed, **variables)[0][0] == renamed


def test_the_newest_copy_in_a_folder_wins(rccl, tmp_path):
    paths = [rccl(tmp_path / f"libnccl.so{version}") for version in ("", ".2", ".10", ".1")]
    assert look("NCCL", FLAGS_nccl_dir=tmp_path)[0][0] == paths[2]


def test_a_failure_lists_each_path_with_its_reason(tmp_path):
    (tmp_path / "librccl.so.1").write_text("no library")
    (tmp_path / "empty").mkdir()
    message, _ = look("RCCL", FLAGS_rccl_dir=tmp_path, FLAGS_rocm_dir=tmp_path / "gone", ROCM_PATH=tmp_path / "empty")
    assert message.startswith("cannot load AMD's RCCL. Install it, or set FLAGS_rccl_dir to its folder.")
    assert f"{tmp_path}/librccl.so.1 (FLAGS_rccl_dir): file too short" in message
    assert f"{tmp_path}/gone (FLAGS_rocm_dir): No such file or directory" in message
    assert f"{tmp_path}/empty (ROCM_PATH): it has no librccl.so" in message
    assert "librccl.so.1 (the loader's path): cannot open shared object file" in message
    assert "/opt/rocm (the usual place)" in message


@pytest.mark.parametrize(
    ("folder", "problem"), [("gone", "is no folder"), ("empty", "has no RCCL"), ("broken", "does not load")]
)
def test_a_flag_that_points_nowhere_is_reported(rccl, tmp_path, folder, problem):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/librccl.so").touch()
    path = rccl(tmp_path / "librccl.so.1")
    found, warning = look("RCCL", FLAGS_rccl_dir=tmp_path / folder, ROCM_PATH=tmp_path)
    assert found[0] == path
    assert "FLAGS_rccl_dir" in warning and f"which {problem}" in warning and f"using {path}" in warning


def test_a_missing_function_fails_only_its_own_call(tmp_path, script):
    source = "int hipRuntimeGetVersion(int *version) { *version = 50221153; return 0; }"
    path = compile_library(tmp_path / "libamdhip64.so.5", source)
    check = f"""
        import pytest
        from oarlock import _native
        hip = next(library for library in _native.vendor_libraries() if library.name == "HIP")
        with pytest.raises(OSError, match="{path} has no function hipInit; set FLAGS_rocm_dir to a newer HIP"):
            _native.gpus("hip")
        print(hip.version())
    """
    assert script(check, FLAGS_rocm_dir=str(tmp_path)) == "5.2\n"


def doctor(*flags, **variables):
    command = [sys.executable, "-m", "oarlock", "doctor", *flags]
    done = subprocess.run(command, env=environment(variables), stdout=subprocess.PIPE, text=True)
    return done.returncode, done.stdout


def test_doctor_passes_a_healthy_machine():
    status, text = doctor()
    assert status == 0, text
    assert "compiled and ran a kernel" in text and text.endswith("No problem found.\n")
    # PyTorch brings this one.
    assert "compiled a kernel for cuda:80" in text or "a kernel that it compiled" in text


def test_doctor_reports_every_problem_and_outlives_a_crash(stand_ins, tmp_path):
    compile_library(tmp_path / "libMIOpen.so.1", 'int miopenGetVersion() { puts("noise"); __builtin_trap(); }', "-w")
    flags = {"FLAGS_miopen_dir": tmp_path, "FLAGS_rccl_dir": tmp_path / "gone", "STAND_IN_CUDA_VERSION": 11080}
    status, text = doctor("--json", **stand_ins | flags | {"STAND_IN_CUDA_DEVICES": ""})
    report = json.loads(text)
    libraries = {library["name"]: library for library in report["libraries"]}
    assert status == 1 and len(libraries) == 14 and report["cpu"]["status"] == "ok"
    assert libraries["MIOpen"]["path"] == str(tmp_path / "libMIOpen.so.1")
    assert [libraries["HIP"][key] for key in ("status", "detail", "missing_functions")] == ["ok", "ran a copy", []]
    assert [libraries["CUDA driver"][key] for key in ("status", "version")] == ["untested", "11.8"]
    assert [device["target"] for device in report["devices"]] == ["hip:gfx942"] * 3 + ["hip:gfx90a"]
    stray, crash, ptxas = report["problems"]
    assert stray == f"FLAGS_rccl_dir is {tmp_path}/gone, which is no folder"
    assert crash.startswith("MIOpen: it crashed")
    assert "needs a driver for CUDA 12.0 or later, but the driver supports 11.8" in ptxas
