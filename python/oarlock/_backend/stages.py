"""The steps from the frontend's TTIR to our binary."""

from typing import Any

import triton
from triton._C.libtriton import ir, passes

from .. import CompileError
from . import binary
from .options import Options
from .version import NEWEST_KNOWN_TRITON, TRITON


def check_language(language: Any) -> None:
    if language.name != "TRITON":
        raise CompileError(f"{language.name.title()} kernels are written for one GPU's layouts and cannot run on a CPU")


def simplify(module: Any) -> Any:
    """Runs the stock passes that leave fewer kinds of op."""
    manager = ir.pass_manager(module.context)
    manager.enable_debug()
    passes.common.add_inliner(manager)
    if hasattr(passes.ttir, "add_rewrite_tensor_pointer"):
        passes.ttir.add_rewrite_tensor_pointer(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.ttir.add_combine(manager)
    passes.common.add_cse(manager)
    passes.common.add_symbol_dce(manager)
    # Unrolling that the kernel asks for is done, unless it would keep us from merging the turns of a dot's loop.
    if "tt.dot" not in module.str_nodebug():
        passes.ttir.add_loop_unroll(manager)
    manager.run(module, "simplify")
    return module


def make_binary(module: Any, metadata: dict[str, Any], options: Options) -> bytes:
    metadata["name"] = module.get_entry_func_name()
    # Host code divides by this.
    metadata["shared"] = 1
    try:
        return binary.build(binary.Recipe(_generic_form(module), options.arch, options.enable_fp_fusion))
    except CompileError as error:
        if TRITON <= NEWEST_KNOWN_TRITON:
            raise
        known = ".".join(map(str, NEWEST_KNOWN_TRITON))
        raise CompileError(f"{error} (this is Triton {triton.__version__}; Oarlock knows up to {known})") from None


def _generic_form(module: Any) -> str:
    """MLIR prints a module that fails verification in one grammar for all ops. This spoils the module."""
    module.set_attr("force_generic", ir.builder(module.context).get_bool_attr(True))
    text: str = module.str()
    if '"builtin.module"' not in text:
        raise CompileError("Triton did not print the kernel in MLIR's generic form")
    return text
