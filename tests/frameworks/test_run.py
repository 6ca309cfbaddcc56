"""`oarlock run`: programs that were written for CUDA, on the CPU."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent


def run(*words, path=HERE.parent, **variables):
    search = os.pathsep.join(filter(None, [str(path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "oarlock", "run", *map(str, words)]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": search} | variables, capture_output=True, text=True)


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_code_for_a_gpu(framework):
    done = run("-m", "pytest", "-q", "--tb=short", HERE / f"emulated/in_{framework}.py")
    assert done.returncode == 0, done.stdout + done.stderr


def test_nothing_is_patched_outside_it():
    assert not torch.overrides._get_current_function_mode_stack()
    assert torch.cuda.is_available.__module__ == "torch.cuda"


def test_the_program_runs_as_under_python(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    script = tmp_path / "a script.py"
    script.write_text("import sys\nprint(__name__, sys.argv[1:], 'triton' in sys.modules)\nsys.exit(3)")
    words = ["-m", "--target", "a b", "--", "-h"]
    for start in [script], ["--", script], ["-m", "a script"], ["-c", script.read_text()]:
        done = run(*start, *words, path=tmp_path)
        assert (done.returncode, done.stdout) == (3, "customized\n" * 2 + f"__main__ {words} False\n"), done.stderr


def test_a_child_process_sees_the_chosen_target_and_is_checked(tmp_path):
    (tmp_path / "child.py").write_text(
        "import numpy as np, triton\n"
        "from small_kernels import add\n"
        "print(triton.runtime.driver.active.get_current_target())\n"
        "add[(1,)](*[np.ones(8, np.float32) for _ in range(3)], 9, BLOCK=16)\n"
    )
    code = f"import subprocess, sys; subprocess.run([sys.executable, {str(tmp_path / 'child.py')!r}])"
    done = run("--target", "cuda:90", "-c", code, OARLOCK_CHECK="1")
    assert "backend='cuda', arch=90" in done.stdout and "KernelError" in done.stderr


def test_a_cuda_extension_may_be_imported_but_not_given_work(tmp_path):
    (tmp_path / "native.c").write_text("""
        #include <Python.h>
        __attribute__((used, section(".nv_fatbin"))) static const char code[] = "for a GPU";
        static PyObject *echo(PyObject *self, PyObject *value) { return Py_NewRef(value); }
        static PyMethodDef methods[] = {{"echo", echo, METH_O}, {0}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", 0, -1, methods};
        PyObject *PyInit_native(void) { return PyModule_Create(&module); }
    """)
    include = f"-I{sysconfig.get_path('include')}"
    subprocess.run(["cc", "-shared", "-fPIC", include, "native.c", "-o", "native.so"], cwd=tmp_path, check=True)
    done = run("-c", "import native, torch; print(native.echo(7)); native.echo(torch.ones(1).cuda())", path=tmp_path)
    assert done.stdout == "7\n" and "cannot emulate native.echo, which belongs to a CUDA extension" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a script or a module"),
        (["-m"], "name a script or a module"),
        (["missing.py"], "there is no file missing.py"),
        (["python3", "a.py"], "leave it out"),
        (["pytest"], "write -m pytest"),
        (["--target", "sm_90", "a.py"], "such as cuda:90"),
    ],
)
def test_a_wrong_command_is_explained(words, message):
    done = run(*words)
    assert done.returncode == 2 and message in done.stderr
