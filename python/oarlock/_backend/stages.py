"""The steps from the frontend's TTIR to our binary."""

import re
from typing import Any

import triton
from triton._C.libtriton import ir, passes

from .. import CompileError
from . import binary, cache, counts
from .names import TEXT_ONLY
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
    # Unrolling that the kernel asks for is done, unless it would keep us from merging the iterations of a dot's loop.
    if "tt.dot" not in module.str_nodebug():
        passes.ttir.add_loop_unroll(manager)
    manager.run(module, "simplify")
    return module


def make_binary(module: Any, metadata: dict[str, Any], options: Options) -> bytes:
    metadata["name"] = module.get_entry_func_name()
    # Host code divides by this.
    metadata["shared"] = 1
    ttir = generic_form(module)
    is_text = options.arch == TEXT_ONLY
    built = ttir.encode() if is_text else build(binary.CompileInput(ttir, options.arch, options.enable_fp_fusion))
    metadata["takes_int64_address"] = counts.takes_int64_address(ttir)
    cache.keep_binary(metadata["hash"], built)
    return built


def build(inputs: binary.CompileInput) -> bytes:
    try:
        return binary.build(inputs)
    except CompileError as error:
        raise CompileError(_at_source(str(error), inputs.ttir) + _versions()) from None


def _at_source(message: str, ttir: str) -> str:
    """An error with no line of the user's gets the text's first location, which is the kernel's definition."""
    place, _, problem = message.partition(": ")
    first = re.search(r'loc\("([^"]*)":(\d+):', ttir)
    return (
        f"{first[1]}:{first[2]}: {problem}" if first and place.startswith(("<ttir>", "unknown location")) else message
    )


def _versions() -> str:
    known = ".".join(map(str, NEWEST_KNOWN_TRITON))
    is_newer = TRITON > NEWEST_KNOWN_TRITON
    return f" (this is Triton {triton.__version__}; Oarlock knows up to {known})" if is_newer else ""


def generic_form(module: Any) -> str:
    """MLIR prints a module that fails verification in one grammar for all ops. This spoils the module."""
    module.set_attr("force_generic", ir.builder(module.context).get_bool_attr(True))
    text: str = module.str()
    if '"builtin.module"' not in text:
        raise CompileError("Triton did not print the kernel in MLIR's generic form" + _versions())
    return text
