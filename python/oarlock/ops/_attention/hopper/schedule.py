"""Deals tiles of queries to programs that stay on their processors, in an order that keeps the keys in the cache."""

from typing import NamedTuple

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import oarlock

from ..problem import Problem

# Causal tiles of at least this many heads are dealt one by one, to even out the programs' ends.
_LAST_HEADS = 16


class Sizes(NamedTuple):
    all_heads: gl.tensor
    heads: gl.tensor
    sharing: gl.tensor
    queries: gl.tensor
    keys: gl.tensor
    steps: gl.tensor
    paired_heads: gl.tensor
    paired_steps: gl.tensor


def deal(p: Problem, rows: int) -> tuple[int, Sizes]:
    """The number of programs, and what `locate` needs, for tiles of so many `rows`."""
    all_heads, tiles = p.batch * p.heads, triton.cdiv(p.queries, rows)
    programs = oarlock.minimum(oarlock.maximum(all_heads * tiles, 1), oarlock.device().processors)
    paired_heads = paired_steps = 0
    if p.is_causal:
        pairs = triton.cdiv(tiles, 2)
        last_heads = oarlock.maximum(triton.cdiv(programs, pairs), _LAST_HEADS)
        rounds = oarlock.maximum(all_heads - last_heads, 0) * pairs // programs
        paired_heads, paired_steps = rounds * programs // pairs, 2 * rounds
    steps = paired_steps + triton.cdiv((all_heads - paired_heads) * tiles, programs)
    return programs, Sizes(all_heads, p.heads, p.sharing, p.queries, p.keys, steps, paired_heads, paired_steps)


@gluon.jit
def locate(step: gl.tensor, sizes: Sizes, C: gl.constexpr, CAUSAL: gl.constexpr) -> gl.tuple:
    """This program's tile at a step: its sample, head, first query and blocks of keys. With no blocks, it has none."""
    all_heads, heads, _, queries, keys, _, paired_heads, paired_steps = sizes
    ROWS: gl.constexpr = 64 * C.groups
    program, programs, tiles = gl.program_id(0), gl.num_programs(0), gl.cdiv(queries, ROWS)
    if CAUSAL:
        # A long tile and a short one of the same head make equal work. The last heads go longest tile first, dealt back
        # and forth, so that all programs end together.
        is_paired, is_odd = step < paired_steps, step % 2 == 1
        item = gl.where(is_paired, step // 2, step - paired_steps) * programs
        item += gl.where(is_odd & ~is_paired, programs - 1 - program, program)
        width = gl.where(is_paired, gl.cdiv(tiles, 2), all_heads - paired_heads)
        outer = item // width
        inner = item - outer * width
        head = gl.where(is_paired, outer, paired_heads + inner)
        tile = gl.where(is_paired, gl.where(is_odd, inner, tiles - 1 - inner), tiles - 1 - outer)
        exists = gl.where(is_paired, (head < paired_heads) & ~(is_odd & (2 * inner + 1 == tiles)), tile >= 0)
        keys = gl.minimum(keys, keys - queries + (tile + 1) * ROWS)
    else:
        item = step * programs + program
        head, tile = item // tiles, item % tiles
        exists = head < all_heads
    return head // heads, head % heads, tile * ROWS, gl.where(exists, gl.cdiv(keys, C.keys), 0)
