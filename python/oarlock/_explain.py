"""`oarlock explain`: runs a script, then says how each kernel that it launched was scheduled, and what is slow."""

import dataclasses
import linecache
import runpy
import sys
from pathlib import Path

from . import _native
from ._backend import binary

# The file, the line and the schedule.
Decision = tuple[str, int, str]


@dataclasses.dataclass(frozen=True, order=True)
class Note:
    file: str
    line: int
    problem: str
    remedy: str


def explain(script: Path, arguments: list[str], dump: Path | None) -> None:
    """The script's own exception or exit status passes through, after the report."""
    launched: list[binary.CompileInput] = []
    binary.on_variant = launched.append
    _native.watch_guards()
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script.absolute()), run_name="__main__")
    finally:
        # The tuner's trial runs are not watched.
        _report([inputs for inputs in dict.fromkeys(launched) if inputs.watch != "nothing"], dump)


def _report(all_inputs: list[binary.CompileInput], dump: Path | None) -> None:
    failed = set(_native.failed_guards())
    kernels: dict[str, list[set[Note]]] = {}
    schedules: dict[str, list[Decision]] = {}
    for inputs in all_inputs:
        name, notes, decisions, stages = _native.explain(
            inputs.ttir, inputs.level, inputs.assume_disjoint, inputs.contract, dump is not None
        )
        builds = kernels.setdefault(name, [])
        builds.append({Note(*note) for note, is_guard in notes if not is_guard or (name, *note[:2]) in failed})
        schedules[name if len(builds) == 1 else f"{name}, build {len(builds)}"] = decisions
        if dump is not None:
            for extension, text in [("ttir", inputs.ttir), *stages]:
                (dump / f"{name}-{len(builds)}.{extension}").write_text(text)
    for title, decisions in schedules.items():
        _print_schedules(title, decisions)
    for name, builds in kernels.items():
        _print_kernel(name, builds)
    if not kernels:
        print("The script launched no kernel on the CPU.")
    elif dump is not None:
        print(f"\nEach stage of each build is in {dump}")


def _print_schedules(title: str, decisions: list[Decision]) -> None:
    if decisions:
        print(f"\nSchedules of {title}")
    for file, line, text in decisions:
        print(f"  {Path(file).name}:{line}  {text}")


def _print_kernel(name: str, builds: list[set[Note]]) -> None:
    notes = sorted(set().union(*builds))
    title = name if len(builds) == 1 else f"{name} ({len(builds)} builds)"
    print(f"\n{title}" if notes else f"\n{title}: all on the fast path")
    for note in notes:
        count = sum(note in build for build in builds)
        share = "" if count == len(builds) else f" (in {count} of the builds)"
        print(f"  {note.file}:{note.line}: {linecache.getline(note.file, note.line).strip()}")
        print(f"    {note.problem}{share}\n    to mend it: {note.remedy}")
