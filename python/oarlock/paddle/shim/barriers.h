// The operators that `_writes.py` puts around writes in a graph; `_barriers.py` describes them. Paddle's passes know
// nothing of them, so they can neither remove nor reorder them. Only `commit` reads its second input.
#pragma once

#include "run.h"

namespace shim {

// Paddle's mixed precision casts nothing for a barrier, and leaves its declared dtype alone.
inline paddle::Tensor as_dtype(const paddle::Tensor &tensor, phi::DataType dtype) {
    paddle::Tensor plain = in_onednn_order(tensor) ? in_plain_order(tensor) : tensor;
    return plain.dtype() == dtype ? plain : cast(plain, dtype);
}

inline paddle::Tensor as_declared(const paddle::Tensor &tensor, const Context &context) {
    return as_dtype(tensor, Call(attribute_of(context.Attrs())).outputs.at(0).dtype);
}

inline void share(Context *context) {
    assign(as_declared(context->InputAt(0), *context), *context->MutableOutputAt(0));
}

inline void duplicate(Context *context) {
    paddle::Tensor from = as_declared(context->InputAt(0), *context);
    assign(from.has_allocation() ? copy_on(from.place(), from) : from, *context->MutableOutputAt(0));
}

inline void commit(Context *context) {
    const paddle::Tensor &to = context->InputAt(1), from = as_dtype(context->InputAt(0), to.dtype());
    require_contiguous(to);
    if (from.numel() != to.numel())
        fail(OARLOCK_BAD_ARGUMENT, "a graph has resized a tensor that an Oarlock op writes in place");
    if (from.numel() && from.data() != to.data()) copy_into(from, to);
    assign(as_declared(to, *context), *context->MutableOutputAt(0));
}

// The gradient of the output is the last input. A barrier that has a string refuses, and that says why.
inline void barrier_backward(Context *context) {
    Call call(attribute_of(context->Attrs()));
    if (!call.arguments.empty()) fail(OARLOCK_INTERNAL, call.arguments[0].string);
    const paddle::Tensor &gradient = context->InputAt(context->InputRange().size() - 1);
    assign(gradient.has_allocation() ? copy_on(gradient.place(), gradient) : gradient, *context->MutableOutputAt(0));
}

}  // namespace shim
