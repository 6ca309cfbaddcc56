"""What warp groups say to each other and among themselves, in PTX, since Gluon has no named barriers."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.constexpr_function
def first_barrier(use: str, C: gl.constexpr) -> int:
    """A program has 16 named barriers. Triton takes two, and one for each partition but the first."""
    counts = {"triton": 2 + C.groups, "k": C.k_stages, "v": C.v_stages, "turn": C.groups, "vote": C.groups}
    assert sum(counts.values()) <= 16
    return sum(list(counts.values())[: list(counts).index(use)])


@gluon.jit
def instruction(TEXT: gl.constexpr, operand: gl.tensor) -> gl.tensor:
    return gl.inline_asm_elementwise(TEXT, "=r,r", [gl.to_tensor(operand)], gl.int32, is_pure=False, pack=1)


@gluon.jit
def wait_for_turn(GROUP: gl.constexpr, C: gl.constexpr) -> None:
    """The groups start their products in turn, so that one's softmax runs during another's products."""
    instruction("bar.sync $1, 256;", first_barrier("turn", C) + GROUP)


@gluon.jit
def pass_turn(GROUP: gl.constexpr, C: gl.constexpr) -> None:
    instruction("bar.arrive $1, 256;", first_barrier("turn", C) + (GROUP + 1) % C.groups)


@gluon.jit
def declare_vote() -> None:
    """Once, at the start of the kernel. This register carries a thread's vote from a tensor to a scalar."""
    instruction(".reg .pred thread_vote;", 0)


@gluon.jit
def any_above(x: gl.tensor, limit: gl.tensor, GROUP: gl.constexpr, C: gl.constexpr) -> gl.tensor:
    """Whether any thread's four floats add up to NaN or more than `limit`. It takes no shared memory."""
    gl.static_assert(x.numel == 4 * 128)
    gl.inline_asm_elementwise(
        "add.f32 $0, $4, $5; add.f32 $1, $6, $7; add.f32 $0, $0, $1; setp.gtu.f32 thread_vote, $0, $8;",
        "=&f,=&f,=f,=f,f,f,f,f,f,f,f,f",
        [x, gl.full(x.shape, limit, gl.float32, x.type.layout)],
        gl.float32,
        is_pure=False,
        pack=4,
    )
    text: gl.constexpr = "bar.red.or.pred thread_vote, $1, 128, thread_vote; selp.b32 $0, 1, 0, thread_vote;"
    return instruction(text, first_barrier("vote", C) + GROUP) != 0


@gluon.jit
def as_uniform(answer: gl.tensor) -> gl.tensor:
    """Shows ptxas that a warp's threads agree, so that a loop which ends on the answer keeps its uniform registers."""
    text: gl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $1, 0; vote.sync.any.pred p, p, -1; selp.b32 $0, 1, 0, p; }"
    return instruction(text, answer.to(gl.int32)) != 0
