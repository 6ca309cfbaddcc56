// Paddle's tensors as DLPack's.
#pragma once

#include <string_view>

#include "host.h"
#include "paddle/common/ddim.h"
#include "paddle/phi/api/include/api.h"

// Declared here because their headers need oneDNN's, and in a GPU build those of every vendor library. They are weak,
// as some builds have no oneDNN.
namespace phi {
class DenseTensor;
class OneDNNContextThreadLocals {
public:
    struct Body {
        __attribute__((weak, visibility("default"))) DataLayout get_cur_paddle_data_layout();
    };
    __attribute__((weak, visibility("default"))) static Body &fetch();
};
namespace funcs {
__attribute__((weak, visibility("default"))) void TransDataLayoutFromOneDNN(DataLayout from, DataLayout to,
                                                                            const DenseTensor &in, DenseTensor *out,
                                                                            Place place, bool always_copy);
}
}  // namespace phi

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

// The predictor hands over what a oneDNN kernel wrote, in oneDNN's order, and calls it contiguous.
inline bool in_onednn_order(const paddle::Tensor &tensor) { return tensor.layout() == phi::DataLayout::ONEDNN; }

inline paddle::Tensor in_plain_order(const paddle::Tensor &tensor) {
    // `TensorBase` is the first base of `DenseTensor`.
    auto dense = [](const paddle::Tensor &of) { return reinterpret_cast<phi::DenseTensor *>(of.impl().get()); };
    paddle::Tensor plain = paddle::experimental::empty({0}, tensor.dtype(), tensor.place());
    auto layout = phi::OneDNNContextThreadLocals::fetch().get_cur_paddle_data_layout();
    phi::funcs::TransDataLayoutFromOneDNN(phi::DataLayout::ONEDNN, layout, *dense(tensor), dense(plain), tensor.place(),
                                          false);
    return plain;
}

// Paddle makes a custom operator's inputs row-major. The result borrows from the tensor.
inline DLTensor describe(const paddle::Tensor &from) {
    if (!from.is_dense_tensor()) fail(OARLOCK_BAD_ARGUMENT, "Oarlock's ops take dense tensors only");
    const Dtype &dtype = find_dtype([&](const Dtype &d) { return d.paddle == from.dtype(); });
    DLTensor to{};
    to.data = from.numel() ? const_cast<void *>(from.data()) : nullptr;
    to.device = from.has_allocation() ? device_of(from.place()) : DLDevice{kDLCPU, 0};
    to.ndim = from.dims().size();
    to.dtype = {dtype.code, dtype.bits, 1};
    to.shape = const_cast<int64_t *>(from.dims().Get());
    return to;
}

}  // namespace shim
