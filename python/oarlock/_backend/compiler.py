"""The backend class that Triton compiles through."""

import sys
from types import ModuleType
from typing import Any

from triton.backends.compiler import BaseBackend, GPUTarget

from .. import CompileError
from . import hooks
from .names import BINARY_EXT, TEXT_ONLY


class CpuBackend(BaseBackend):
    binary_ext = BINARY_EXT

    def __init__(self, target: GPUTarget) -> None:
        from .. import _native

        super().__init__(target)
        # PyTorch makes targets of its own, so the level cannot come from `target.arch`.
        self._level = TEXT_ONLY if target.arch == TEXT_ONLY else _native.selected_level()
        hooks.extend_compiler()

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target.backend == "cpu")

    def hash(self) -> str:
        from .version import build_id

        return f"oarlock-{build_id()}-{self._level}"

    def parse_options(self, options: dict[str, Any]) -> object:
        from .options import parse

        # That tool has C templates for GPUs only, and no hook for a backend to decline.
        if sys._getframe(1).f_code.co_filename.endswith("triton/tools/compile.py"):
            raise CompileError(
                "triton.tools.compile writes C for GPUs only. For a CPU, make an op of the kernel with @oarlock.op, "
                "save it with oarlock.export, and call it through oarlock.h"
            )
        return parse(options, self._level)

    def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
        from . import stages as ours

        ours.check_language(language)
        stages["ttir"] = lambda module, metadata: ours.simplify(module)
        stages[self.binary_ext] = lambda module, metadata: ours.make_binary(module, metadata, options)

    def pack_metadata(self, metadata: object) -> tuple[()]:
        return ()

    def load_dialects(self, context: object) -> None:
        pass

    def get_codegen_implementation(self, options: object) -> dict[str, Any]:
        from .fp8e4b15 import convert

        return {"min_dot_size": lambda lhs, rhs: (1, 1, 1), "convert_custom_types": convert}

    def get_module_map(self) -> dict[str, ModuleType]:
        # Both spellings of libdevice then arrive as `__nv_*` symbols.
        from triton.language.extra.cuda import libdevice

        return {"triton.language.extra.libdevice": libdevice}
