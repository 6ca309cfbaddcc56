"""What the machine can do, and how much of that a case needs."""

import subprocess
import tempfile
from pathlib import Path

import oarlock
import torch
import triton
import triton.language as tl
from case import Case, Op


def fma_peak() -> float:
    """Operations a second in f32, with every thread's core busy at once."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("fma_peak.cc"), Path(folder) / "fma_peak"
        subprocess.run(["g++", "-O2", "-march=native", "-ffp-contract=fast", source, "-o", program], check=True)
        cores = [subprocess.Popen([program], stdout=subprocess.PIPE) for _ in range(oarlock.get_num_threads())]
        return sum(float(core.communicate()[0]) for core in cores)


@triton.jit
def copy_kernel(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n), i < n)


def copies(moved: int) -> dict[str, Op]:
    """Ways to move that many bytes, half read and half written. The size matters, because of the caches."""
    x, out = torch.ones(moved // 8), torch.ones(moved // 8)
    grid = (triton.cdiv(x.numel(), 1024),)
    return {"copy_": lambda *_: out.copy_(x), "copy kernel": lambda *_: copy_kernel[grid](x, out, x.numel(), 1024)}


def bytes_moved(case: Case, inputs: tuple[torch.Tensor, ...]) -> int:
    """Each input read once and the output written once. Of a table, only the rows that are looked up count."""
    out = case.triton(*inputs)
    return 2 * out.nbytes if "embedding" in case.name else out.nbytes + sum(tensor.nbytes for tensor in inputs)


def operations(case: Case) -> int | None:
    """The multiplications and additions of a case that they limit; `None` if memory does."""
    if "attention" in case.name:
        batch, heads, seq, dim = case.shape
        return (2 if "causal" in case.name else 4) * batch * heads * seq * seq * dim
    if case.family == "dots" and case.shape[0] > 1:
        return 2 * case.shape[0] * case.shape[1] * case.shape[2]
    return None
