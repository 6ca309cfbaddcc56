"""Runs an op's backward op for autograd. A gradient that cannot be had is an error when it is asked for."""

from typing import Any

import torch

from .._op import Op
from . import _shapes


# `torch.compile` traces backward passes that may never run, so the error must wait for real tensors.
@torch.library.custom_op("oarlock::missing_gradient", mutates_args=())
def _missing(grad: torch.Tensor, problem: str, unless_zero: bool) -> torch.Tensor:
    if unless_zero and grad.is_cuda:
        # Reading the answer would wait for the device, which a graph that is being captured cannot do.
        torch._assert_async(~grad.any(), problem)
    elif not unless_zero or grad.any():
        raise RuntimeError(problem)
    return grad.new_zeros(())


_missing.register_fake(lambda grad, problem, unless_zero: grad.new_empty(()))


class Recorded(torch.autograd.Function):
    """A call that only autograd has an interest in. Its last argument is the op."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Any, ...]:
        ctx.op = op = arguments[-1]
        results = op._native.call_torch(arguments[:-1])
        _keep(op, ctx, arguments, results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        new_grads = (grad for grad, like in zip(grads, ctx.like_results, strict=True) if like)
        return *backward(ctx.op, ctx, *new_grads), None


def remember(op: Op, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """For a call through the dispatcher, whose `output` has only the new tensors."""
    new = iter(output if isinstance(output, tuple) else [output])
    _keep(op, ctx, inputs, [next(new) if result else None for result in op._infer(_shapes.hints(inputs))])


def _keep(op: Op, ctx: Any, inputs: tuple[Any, ...], results: list[Any]) -> None:
    """Plain loops, since each comprehension is a call, and this runs at every step of training."""
    ctx.set_materialize_grads(False)
    ctx.like_inputs = like_inputs = {}
    ctx.like_results = like_results = []
    needs_gradient = ctx.needs_input_grad
    for at in op._tensors:
        if needs_gradient[at]:
            like_inputs[at] = inputs[at].shape, inputs[at].dtype
    for result in results:
        like_results.append(None if result is None else (result.shape, result.dtype))
    ctx.backward_op, ctx.sources = op._backward, op._backward_sources
    ctx.attributes = attributes = {}
    tensors: list[Any] = []
    for source, at in op._backward_sources:
        if source != "argument":
            if at >= len(results) and not ctx.backward_op._parameters[len(tensors)].optional:
                raise TypeError(f"{ctx.backward_op.name} takes {source}{at}, but {op.name} has no such result")
            tensors.append(results[at] if source == "out" and at < len(results) else None)
        elif at in op._tensors:
            tensors.append(inputs[at])
        else:
            attributes[at] = list(inputs[at]) if type(inputs[at]) is list else inputs[at]
            tensors.append(None)
    ctx.save_for_backward(*tensors)


def _zeros(like: tuple[torch.Size, torch.dtype], device: torch.device) -> torch.Tensor:
    return torch.zeros(like[0], dtype=like[1], device=device)


def backward(op: Op, ctx: Any, *new_grads: Any) -> tuple[Any, ...]:
    given = iter(new_grads)
    grads = [like and next(given) for like in ctx.like_results]
    gradients: list[Any] = [None] * len(op._parameters)
    some_grad = next((grad for grad in grads if grad is not None), None)
    if some_grad is None:
        return tuple(gradients)
    if ctx.backward_op:
        for index, gradient in zip(op._tensors, _run_backward(op, ctx, grads, some_grad.device), strict=True):
            gradients[index] = gradient
    ignored = [
        _missing(
            grad, f"{ctx.backward_op.name} takes no grad{index}, but that result of {op.name} has a gradient", True
        )
        for index, grad in enumerate(grads)
        if ctx.backward_op and grad is not None and ("grad", index) not in ctx.sources
    ]
    for index in op._tensors:
        if not ctx.needs_input_grad[index]:
            gradients[index] = None
        elif gradients[index] is None:
            problem = f"{op.name} has no backward op, so no gradient can pass it; attach one with @{op.name}.backward"
            if ctx.backward_op:
                problem = (
                    f"{ctx.backward_op.name} returns None for {op._parameters[index].name}, which needs a gradient"
                )
            shape, dtype = ctx.like_inputs[index]
            gradients[index] = _missing(some_grad, problem, False).to(dtype).expand(shape)
        else:
            # Using the checks' zeros keeps a compiler from dropping them.
            gradients[index] = sum((zero.to(gradients[index].dtype) for zero in ignored), gradients[index])
    return tuple(gradients)


def _run_backward(op: Op, ctx: Any, grads: list[Any], device: torch.device) -> list[Any]:
    from ._call import call

    arguments = []
    for (source, index), tensor in zip(ctx.sources, ctx.saved_tensors, strict=True):
        if source == "grad" and index < len(grads) and (like := ctx.like_results[index]):
            arguments.append(_zeros(like, device) if grads[index] is None else grads[index])
        else:
            arguments.append(ctx.attributes.get(index, tensor) if source == "argument" else tensor)
    results = call(ctx.backward_op, tuple(arguments))
    if len(results) != len(op._tensors):
        names = ", ".join(op._parameters[index].name for index in op._tensors)
        raise TypeError(
            f"{ctx.backward_op.name} must return a gradient or None for each of {names}, not {len(results)} items"
        )
    return results
