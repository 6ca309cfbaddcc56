"""The build backend: maturin's, which builds one library, after a step that builds liboarlock and the recorder.

As a script it takes a Cargo profile, and does only that step.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import maturin

ROOT = Path(__file__).parents[1]


def build_library(profile: str) -> None:
    packages = ["--package=oarlock-capi", "--package=oarlock-recorder"]
    command = ["cargo", "build", "--locked", *packages, "--profile", profile]
    built = subprocess.run(
        [*command, "--message-format=json-render-diagnostics"], cwd=ROOT, check=True, stdout=subprocess.PIPE
    )
    files = [name for line in built.stdout.splitlines() for name in json.loads(line).get("filenames", [])]
    folder = ROOT / "python/oarlock/lib"
    folder.mkdir(exist_ok=True)
    for library in folder / "liboarlock.so", folder / "liboarlock_recorder.so":
        # Writing over it would crash the processes that have it mapped.
        library.unlink(missing_ok=True)
        shutil.copy(next(name for name in files if Path(name).name == library.name), library)


def build_wheel(*args: Any, **kwargs: Any) -> str:
    build_library("release")
    return str(maturin.build_wheel(*args, **kwargs))


def build_editable(*args: Any, **kwargs: Any) -> str:
    build_library("release")
    return str(maturin.build_editable(*args, **kwargs))


def __getattr__(hook: str) -> Any:
    return getattr(maturin, hook)


if __name__ == "__main__":
    build_library(sys.argv[1])
