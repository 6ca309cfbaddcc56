"""Builds and drives the stand-in drivers. They know a kernel from the compiler's own text and metadata."""

import contextlib
import ctypes
import json
import re
import struct
import subprocess
import traceback
import types
import zipfile
from pathlib import Path

import msgpack
import numpy as np
import triton
from oarlock._gpu.compiler import _without_debug_info
from triton.compiler import ASTSource

HERE = Path(__file__).parent
FILES = {"cuda": "libcuda.so.1", "hip": "libamdhip64.so.7"}
# Each device's architecture, shared memory, whether it has stream-ordered memory, and its processors.
DEVICES = {
    "STAND_IN_CUDA_DEVICES": "80 166912 1 108  80 166912 1 60  86 101376 0 82  90 232448 1 132",
    "STAND_IN_HIP_DEVICES": "gfx942 65536 1 304  gfx942 65536 1 240  gfx942 32768 0 38  gfx90a 65536 1 104",
}


def build(folder):
    """Returns the environment in which Oarlock finds them."""
    backends = Path(triton.__file__).parent / "backends"
    flags = ["-std=c++17", "-shared", "-fPIC", f"-I{backends}/nvidia/include", f"-I{backends}/amd/include"]
    builds = [
        subprocess.Popen(["g++", *flags, HERE / f"{name}.cc", "-o", folder / file]) for name, file in FILES.items()
    ]
    assert [build.wait() for build in builds] == [0, 0]
    return DEVICES | dict.fromkeys(["STAND_INS", "FLAGS_cuda_dir", "FLAGS_rocm_dir"], str(folder))


def layout(compiled):
    """The bytes of each parameter, whether it is a pointer, and the threads of a block."""
    if "ptx" in compiled.asm:
        parameters, rest = compiled.asm["ptx"].split(".visible .entry")[1].split(")", 1)
        found = re.findall(r"\.param (?:\.align \d+ )?\.[a-z](\d+) (\.ptr)?.*?(?:\[(\d+)\])?,?$", parameters, re.M)
        assert len(found) == parameters.count(".param ")
        sizes = [(int(bits) // 8 * int(count or 1), bool(pointer)) for bits, pointer, count in found]
        return sizes, int(re.search(r"\.(?:reqntid|maxntid) (\d+)", rest)[1])
    # The note's length comes before its type, 32, and its name.
    at = compiled.kernel.index(b"\x20\0\0\0AMDGPU\0\0")
    (length,) = struct.unpack_from("<I", compiled.kernel, at - 4)
    (kernel,) = msgpack.unpackb(compiled.kernel[at + 12 : at + 12 + length])["amdhsa.kernels"]
    given = [it for it in kernel[".args"] if not it[".value_kind"].startswith("hidden_")]
    return [(it[".size"], it[".value_kind"] == "global_buffer") for it in given], kernel[".max_flat_workgroup_size"]


def _parameters(operand, info):
    if "descriptor" not in operand:
        return [
            (8, True) if "pointer" in operand else (max(int(re.search(r"\d+", operand["scalar"][0])[0]) // 8, 1), False)
        ]
    rank, words = len(operand["descriptor"]["shape"]), info["descriptors"][0].get("words")
    head = (
        [(8, True), *[(8, False)] * 2 * rank, *[(1, False)] * (1 + words["has_tf32_flag"])] if words else [(128, False)]
    )
    return head + [(4, False)] * rank + [(8, False)] * rank


def check_layouts(bundle, kernels):
    """Holds what the bundle's plans would pass against each image's own list. Returns the targets that it saw."""
    by_image, seen = {kernel.kernel: kernel for kernel in kernels}, set()
    with zipfile.ZipFile(bundle) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        steps = [step for op in manifest["ops"] for plan in op["variants"] for step in plan["steps"]]
        for config in (config for step in steps if "launch" in step for config in step["launch"]["configs"]):
            for target, builds in manifest["kernels"][config["kernel"]]["targets"].items():
                for build in builds:
                    kept = [it for bit, it in enumerate(config["operands"]) if not build["assumes"]["ones"] >> bit & 1]
                    passed = [parameter for it in kept for parameter in _parameters(it, build["info"])]
                    expected = [*passed, (8, True), (8, True)], build["info"]["threads"]
                    assert layout(by_image[archive.read(build["object"])]) == expected
                    seen.add(target)
    return seen


@contextlib.contextmanager
def recording():
    """Collects what Triton compiles for GPUs."""
    stock, kernels = triton.compile, []

    def compile(source, target=None, options=None):
        compiled = stock(source, target=target, options=options)
        if compiled.metadata.target.backend != "cpu":
            kernels.append(compiled)
        return compiled

    triton.compile = compile
    try:
        yield kernels
    finally:
        triton.compile = stock


class Description(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 256),
        *((name, ctypes.c_int) for name in ("id", "threads", "shared_bytes", "cluster", "cooperative", "count")),
        ("sizes", ctypes.c_int * 256),
        ("is_pointer", ctypes.c_int * 256),
    )


_DESCRIBE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(Description))
_EXECUTE = ctypes.CFUNCTYPE(
    ctypes.c_double, ctypes.c_int, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_uint64)
)


def _descriptor(kind, words, is_tensor_map):
    """Checks the parts that a GPU would read against those that the CPU will."""
    element, block = re.match(r"tensordesc<(\w+)(\[.*?])", kind).groups()
    rank, has_tf32_flag = len(json.loads(block)), triton.__version__ >= "3.7"
    head = [next(words) for _ in range(16 if is_tensor_map else 2 * rank + 2 + has_tf32_flag)]
    shape, strides = ([next(words) for _ in range(rank)] for _ in range(2))
    if is_tensor_map:
        element_bytes = int(re.search(r"\d+", element)[0]) // 8
        assert head[2 : 2 + rank] == shape[::-1] and head[7 : 6 + rank] == [
            it * element_bytes for it in strides[-2::-1]
        ]
        assert all(size % box == 0 for size, box in zip(json.loads(block)[::-1], head[11:], strict=False))
    else:
        assert head[1 : 1 + 2 * rank] == shape + strides
    return types.SimpleNamespace(base=head[0], shape=shape, strides=strides, padding="zero", round_f32_to_tf32=False)


def _argument(source, path, kind, words):
    """Takes the words of one of the kernel's Python parameters."""
    if isinstance(kind, tuple):
        return tuple(_argument(source, (*path, index), item, words) for index, item in enumerate(kind))
    if kind == "constexpr":
        return None
    if kind.startswith("tensordesc"):
        return _descriptor(kind, words, source.has_tensor_maps)
    word = next(words)
    assert word % 16 == 0 or ["tt.divisibility", 16] not in source.attrs.get(path, ()), (
        "a GPU would fault on a misaligned address"
    )
    return float(np.uint64([word]).view(f"float{kind[2:]}")[0]) if kind.startswith("fp") else word


class Driver:
    """Its `stand_in_*` functions are attributes. `cost(kernel)` gives the milliseconds that a launch seems to take."""

    def __init__(self, backend, folder, kernels):
        self.backend, self.kernels, self.launches, self.cost = backend, kernels, [], lambda kernel: 1
        self.library = ctypes.CDLL(str(Path(folder) / FILES[backend]))
        self.library.stand_in_stream.restype = type("Stream", (ctypes.c_void_p,), {})
        self.library.stand_in_reason.restype = ctypes.c_char_p
        self._on_cpu = {}
        self._callbacks = _DESCRIBE(self._describe), _EXECUTE(self._execute)
        self.connect(*self._callbacks)

    def __getattr__(self, name):
        return getattr(self.library, f"stand_in_{name}")

    def _describe(self, image, architecture, into):
        # Builds that assume different things can come out the same.
        for index, kernel in sorted(enumerate(self.kernels), key=lambda it: len(str(it[1].src.attrs))):
            built, wanted = str(kernel.metadata.target.arch), architecture.decode()
            suits = built == wanted or (built[0] == wanted[0] == "8" and built < wanted)
            # The header comes first, since it ends in the offsets that tell the length.
            is_it = suits and all(ctypes.string_at(image, n) == kernel.kernel[:n] for n in (64, len(kernel.kernel)))
            if ctypes.string_at(image, 8) == b".version" and built[0] == "8" and built < wanted:
                is_it = ctypes.string_at(image) == _without_debug_info(kernel.asm["ptx"])
            if is_it:
                (parameters, threads), made = layout(kernel), kernel.metadata
                facts = index, threads, made.shared, made.num_ctas, made.launch_cooperative_grid, len(parameters)
                into[0] = Description(kernel.name.encode(), *facts, *zip(*parameters, strict=True))
                return 1
        return 0

    def _execute(self, index, grid, words):
        try:
            kernel = self.kernels[index]
            passed = iter(words[: sum(-(-size // 8) for size, _ in layout(kernel)[0])])
            kernel.src.has_tensor_maps = bool(getattr(kernel.metadata, "tensordesc_meta", None))
            arguments = _argument(kernel.src, (), tuple(kernel.src.signature.values()), passed)
            scratch, profiler_scratch = passed
            assert bool(scratch) == bool(getattr(kernel.metadata, "global_scratch_size", 0)) and not profiler_scratch
            self.run(kernel, tuple(grid[:3]), arguments)
            self.launches.append(kernel)
            return self.cost(kernel)
        except BaseException:
            traceback.print_exc()
            return -1

    def run(self, kernel, grid, arguments):
        if kernel.hash not in self._on_cpu:
            source = kernel.src
            self._on_cpu[kernel.hash] = triton.compile(ASTSource(source.fn, source.signature, source.constants))
        self._on_cpu[kernel.hash][grid](*arguments)
