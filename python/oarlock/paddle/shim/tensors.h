// Makes, copies and casts Paddle's tensors, and describes them as DLPack's.
#pragma once

#include <algorithm>
#include <string_view>

#include "host.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/api.h"
#include "paddle/phi/core/kernel_factory.h"

namespace shim {

struct Dtype {
    phi::DataType paddle;
    std::string_view name;
    uint8_t code, bits;
};

// Older dlpack.h files lack these names.
constexpr uint8_t BOOL = 6, FLOAT8_E4M3FN = 10, FLOAT8_E5M2 = 12;

constexpr Dtype DTYPES[] = {
    {phi::DataType::FLOAT32, "float32", kDLFloat, 32},
    {phi::DataType::FLOAT16, "float16", kDLFloat, 16},
    {phi::DataType::BFLOAT16, "bfloat16", kDLBfloat, 16},
    {phi::DataType::FLOAT64, "float64", kDLFloat, 64},
    {phi::DataType::INT8, "int8", kDLInt, 8},
    {phi::DataType::INT16, "int16", kDLInt, 16},
    {phi::DataType::INT32, "int32", kDLInt, 32},
    {phi::DataType::INT64, "int64", kDLInt, 64},
    {phi::DataType::UINT8, "uint8", kDLUInt, 8},
    {phi::DataType::UINT16, "uint16", kDLUInt, 16},
    {phi::DataType::UINT32, "uint32", kDLUInt, 32},
    {phi::DataType::UINT64, "uint64", kDLUInt, 64},
    {phi::DataType::BOOL, "bool", BOOL, 8},
    {phi::DataType::FLOAT8_E4M3FN, "float8_e4m3fn", FLOAT8_E4M3FN, 8},
    {phi::DataType::FLOAT8_E5M2, "float8_e5m2", FLOAT8_E5M2, 8},
};

template <typename Matches>
const Dtype &find_dtype(Matches matches) {
    for (const Dtype &dtype : DTYPES)
        if (matches(dtype)) return dtype;
    fail(OARLOCK_BAD_ARGUMENT, "a tensor has a dtype that Oarlock and Paddle do not share");
}

inline phi::DataType paddle_dtype(DLDataType type) {
    return find_dtype([&](const Dtype &d) { return d.code == type.code && d.bits == type.bits; }).paddle;
}

inline phi::DataType paddle_dtype(std::string_view name) {
    return find_dtype([&](const Dtype &d) { return d.name == name; }).paddle;
}

// The predictor hands over what a oneDNN kernel wrote, in oneDNN's order, and calls it contiguous.
inline bool in_onednn_order(const paddle::Tensor &tensor) { return tensor.layout() == phi::DataLayout::ONEDNN; }

// Paddle's predictor takes a strided view as it is, and its kernels then misread it. A write would land elsewhere.
inline void require_contiguous(const paddle::Tensor &written) {
    if (written.numel() && !written.is_contiguous())
        fail(OARLOCK_BAD_ARGUMENT, "an Oarlock op writes to an input that is a strided view; pass a clone() of it");
}

inline bool is_empty(const int64_t *shape, int rank) { return rank > 0 && std::count(shape, shape + rank, 0); }

// `TensorBase` is the first base of `DenseTensor`.
inline phi::DenseTensor *dense(const paddle::Tensor &of) {
    return reinterpret_cast<phi::DenseTensor *>(of.impl().get());
}

// A graph holds on to its outputs' values, so they are filled in, not replaced. Paddle's `AssignTensorImpl` would skip
// a tensor that has no elements.
inline void assign(const paddle::Tensor &from, paddle::Tensor &to) {
    if (!to.defined())
        to = from;
    else if (from.defined())
        *dense(to) = *dense(from);
}

// Gives `tensor` new memory, and a value of its own if it has none.
inline void allocate(paddle::Tensor &tensor, const common::DDim &dims, phi::DataType dtype, const phi::Place &place) {
    // Dygraph's outputs are blank, and filling one in spares a dispatch that takes a third of a small call.
    bool is_blank = tensor.defined() && tensor.is_dense_tensor() && !tensor.has_allocation() &&
                    tensor.dims().size() == 1 && tensor.numel() == 0;
    paddle::Tensor made = is_blank ? tensor : paddle::experimental::empty({0}, dtype, phi::CPUPlace());
    dense(made)->Resize(dims);
    // Paddle 3.0 refuses an output with no memory, even if it has no elements.
    context_of(place).Alloc(made.impl().get(), dtype, made.numel() == 0, false, false);
    if (!is_blank) assign(made, tensor);
}

// `to` has the size and dtype of `from`, and keeps its shape. A copy to or from a GPU is queued on that one's stream.
inline void copy_into(const paddle::Tensor &from, const paddle::Tensor &to) {
    if (!from.numel()) return;
    common::DDim dims = to.dims();
    phi::Copy(context_of(is_gpu(to.place()) ? to.place() : from.place()), *dense(from), to.place(),
              !is_gpu(to.place()), dense(to));
    dense(to)->Resize(dims);
}

inline paddle::Tensor copy_on(const phi::Place &place, const paddle::Tensor &from) {
    paddle::Tensor copy;
    allocate(copy, from.dims(), from.dtype(), place);
    copy_into(from, copy);
    return copy;
}

// `Arguments` must be the kernel's own parameter types, after its context.
template <typename... Arguments>
void run_kernel(const char *name, const phi::Place &place, phi::DataType dtype, Arguments... arguments) {
    phi::KernelKey key(is_gpu(place) ? phi::Backend::GPU : phi::Backend::CPU, phi::DataLayout::ALL_LAYOUT, dtype);
    const phi::Kernel &kernel = phi::KernelFactory::Instance().SelectKernel(name, key);
    if (!kernel.IsValid())
        fail(OARLOCK_BAD_ARGUMENT, std::string("Paddle has no `") + name + "` for " + phi::DataTypeToString(dtype));
    CurrentDevice current(place);
    const phi::DeviceContext &context = context_of(is_gpu(place) ? place : phi::CPUPlace());
    kernel.GetVariadicKernelFn<void (*)(const phi::DeviceContext &, Arguments...)>()(context, arguments...);
}

inline paddle::Tensor cast(const paddle::Tensor &from, phi::DataType dtype) {
    paddle::Tensor to;
    allocate(to, from.dims(), dtype, is_gpu(from.place()) ? from.place() : phi::CPUPlace());
    if (from.numel())
        run_kernel<const phi::DenseTensor &>("cast", from.place(), from.dtype(), *dense(from), dtype, dense(to));
    return to;
}

inline paddle::Tensor full(const common::DDim &dims, double value, phi::DataType dtype, const phi::Place &place) {
    paddle::Tensor to;
    allocate(to, dims, dtype, place);
    if (to.numel())
        run_kernel<const phi::IntArray &, const phi::Scalar &>("full", place, dtype, to.shape(), value, dtype,
                                                               dense(to));
    return to;
}

inline paddle::Tensor in_plain_order(const paddle::Tensor &tensor) {
    paddle::Tensor plain = paddle::experimental::empty({0}, tensor.dtype(), tensor.place());
    auto layout = phi::OneDNNContextThreadLocals::fetch().get_cur_paddle_data_layout();
    phi::funcs::TransDataLayoutFromOneDNN(phi::DataLayout::ONEDNN, layout, *dense(tensor), dense(plain), tensor.place(),
                                          false);
    return plain;
}

// Paddle makes a custom operator's inputs row-major. The result borrows from the tensor.
inline DLTensor describe(const paddle::Tensor &from, DLDevice device) {
    const Dtype &dtype = find_dtype([type = from.dtype()](const Dtype &d) { return d.paddle == type; });
    const common::DDim &dims = from.dims();
    DLTensor to{};
    to.ndim = dims.size();
    to.shape = const_cast<int64_t *>(dims.Get());
    to.data = is_empty(to.shape, to.ndim) ? nullptr : const_cast<void *>(from.data());
    to.device = device;
    to.dtype = {dtype.code, dtype.bits, 1};
    return to;
}

}  // namespace shim
