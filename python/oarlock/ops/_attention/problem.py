"""The checked arguments of an attention call."""

from typing import Any

import oarlock

from .._checks import Tensor, require_axes, require_choice, require_dtype, require_float, require_shape, show

LARGEST_DIM = 512
# With no more rows than this, as in a step of decoding, reading the keys takes all the time.
FEW_ROWS = 16


class Problem:
    """`q`, `k` and `v` are seen as [batch, heads, tokens, dim]."""

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        tensor_layout: str,
        is_causal: bool,
        sm_scale: float | None,
        attn_mask: Tensor = None,
    ) -> None:
        require_choice("tensor_layout", tensor_layout, ("HND", "NHD"))
        self.heads_first = tensor_layout == "HND"
        require_float(q=q)
        require_dtype(q.dtype, k=k, v=v)
        require_axes("batch, heads, tokens, dim" if self.heads_first else "batch, tokens, heads, dim", q=q, k=k)
        require_shape([q.shape[0], *k.shape[1:3], q.shape[3]], k=k, v=v)
        self.q, self.k, self.v = (self.by_head(x) for x in (q, k, v))
        self.batch, heads, queries, dim = self.q.shape
        key_heads, keys = self.k.shape[1:3]
        oarlock.require((dim > 0) & (dim <= LARGEST_DIM), f"the last axis of q must be 1 to {LARGEST_DIM}, not {dim}")
        oarlock.require(
            (key_heads > 0) & (keys > 0), f"k must not be empty, but has {key_heads} heads of {keys} tokens"
        )
        oarlock.require(heads % key_heads == 0, f"the {key_heads} heads of k must divide the {heads} of q")
        if is_causal:
            oarlock.require(queries <= keys, f"with is_causal, q must not have more tokens ({queries}) than k ({keys})")
        self.heads, self.key_heads, self.queries, self.keys, self.dim = heads, key_heads, queries, keys, dim
        self.sharing = heads // key_heads
        # The query heads that share a head of keys, laid out token by token. One program serves them with one read.
        self.rows = self.sharing * queries
        self.is_causal, self.scale = is_causal, dim**-0.5 if sm_scale is None else sm_scale
        self.out_strides = (queries * dim, dim) if self.heads_first else (dim, heads * dim)
        self.mask = attn_mask
        self.mask_strides = (0, 0, 0, 0) if attn_mask is None else self._broadcast_strides(attn_mask)

    def by_head(self, x: Tensor) -> Tensor:
        return x if self.heads_first else x.permute(0, 2, 1, 3)

    def padded_dim(self) -> int:
        return next(size for size in (64, 128, 256, LARGEST_DIM) if self.dim <= size)

    def is_expanded(self) -> Any:
        """Whether `q`, `k` or `v` has a stride of 0, which TMA does not promise to take. It adds no guard."""
        expanded: Any = False
        for x in self.q, self.k, self.v:
            for size, stride in zip(x.shape, x.stride(), strict=True):
                expanded |= (size > 1) & (stride == 0)
        return expanded

    def key_block(self) -> int:
        """How many int8 keys may share a scale."""
        return min(128, 16384 // self.padded_dim())

    def vector_width(self) -> int:
        """The elements of one access: 16 bytes of them if every row of `q`, `k` and `v` allows it, or else one."""
        width: int = 16 // self.q.element_size()
        aligned = self.dim % width == 0
        for x in self.q, self.k, self.v:
            aligned &= (x.data_ptr() % 16 == 0) & (x.stride(3) == 1)
            for size, stride in zip(x.shape[:3], x.stride(), strict=False):
                aligned &= (size == 1) | ((stride % width == 0) & (stride >= 0))
        return width if aligned else 1

    def _broadcast_strides(self, mask: Tensor) -> tuple[int, ...]:
        is_known = mask.dtype in ("bool", "float32", "float16", "bfloat16")
        oarlock.require(is_known, f"attn_mask must be bool, float32, float16 or bfloat16, not {mask.dtype}")
        scores = self.batch, self.heads, self.queries, self.keys
        message = f"attn_mask must broadcast to [batch, heads, queries, keys], {show(scores)}, not {show(mask.shape)}"
        oarlock.require(mask.ndim <= len(scores), message)
        strides = [0] * (len(scores) - mask.ndim)
        for size, stride, wanted in zip(mask.shape, mask.stride(), scores[len(strides) :], strict=True):
            oarlock.require((size == 1) | (size == wanted), message)
            strides.append(stride * (size > 1))
        return tuple(strides)


def strides_in(vector: int, x: Tensor) -> tuple[int, ...]:
    """A GPU kernel takes strides in units of its vectors, which tells the compiler all that it needs about them."""
    return *(stride // vector for stride in x.stride()[:3]), x.stride(3)
